"""The network's answer for a very large image, from bands of rows, so that its widest maps never exist whole."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cpnet.network.blocks import ChannelGate
from cpnet.network.model import CPNet, trimmed

BAND_PIXELS = 2**20
# Upsampling the coarsest branch reaches 4 rows, the MRFF 3 more and the regression 2.
FUSION_REACH = 12


def forward_in_strips(network: CPNet, pixels: Tensor, band_pixels: int = BAND_PIXELS) -> Tensor:
    """Compute `network(pixels)` in bands. The narrow cascade, whose gates see the whole image, runs in one piece."""
    stride, gate = network.front.stride, network.mrff.gate
    band_rows = band_pixels // pixels.shape[2]

    def extract(top: int, bottom: int) -> Tensor:
        features: Tensor = network.reduce(network.encode(pixels[:, top:bottom]))
        return features

    branches = network.cascade(_joined(_bands(extract, pixels.shape[1], band_rows, network.front.reach_px, 1 / stride)))
    rows, columns = branches[0].shape[2:]

    def join(top: int, bottom: int) -> Tensor:
        return network.mrff.join([b[:, :, top >> level : bottom >> level] for level, b in enumerate(branches)])

    sums = [band.sum((2, 3), dtype=torch.float32) for band in _bands(join, rows, band_rows // stride, FUSION_REACH, 1)]
    means = torch.stack(sums).sum(0) / (rows * columns)

    def regress(top: int, bottom: int) -> Tensor:
        joined = join(top, bottom)
        return network.regress(gate.scale(joined, means) if isinstance(gate, ChannelGate) else joined)

    return trimmed(_joined(_bands(regress, rows, band_rows // stride, FUSION_REACH, network.cells)), like=pixels)


def _bands(compute: Callable[[int, int], Tensor], rows: int, step: int, reach: int, scale: float) -> Iterator[Tensor]:
    """`compute(top, bottom)` gives `scale` rows for each of its input's, and looks no further than `reach` rows."""
    step = max(2, step // reach) * reach
    for top in range(0, rows, step):
        above = min(top, reach)
        yield compute(top - above, top + step + reach)[:, :, round(above * scale) : round((above + step) * scale)]


def _joined(bands: Iterator[Tensor]) -> Tensor:
    return torch.cat(list(bands), dim=2).contiguous(memory_format=torch.channels_last)
