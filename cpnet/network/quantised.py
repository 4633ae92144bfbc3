"""8-bit versions of the network's heavy convolutions, in the quantise-dequantise form that ONNX runtimes fuse."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpnet.network.model import CPNet

MIN_CHANNELS = 32
UNSIGNED, SIGNED = (0, 255), (-128, 127)


def heavy_convolutions(network: CPNet) -> dict[str, nn.Conv2d]:
    """Those that gain from 8 bits: the dense 3x3 ones.

    MobileNet's own would lose too much. So would the FEUs' behind VGG, where they are little of the work.
    """
    spared = ("front",) if network.architecture.front == "mobilenetv4" else ("stage",)
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) and layer.weight.shape[1] >= MIN_CHANNELS
        if not name.startswith(spared)
    }


def quantise(network: CPNet, peaks: Mapping[str, float]) -> None:
    """Its normalisation must be folded. `peaks` is a Calibration's."""
    for name, convolution in heavy_convolutions(network).items():
        # Only in an FEU does the input come from no ReLU.
        rounding = _Rounding(peaks[name], SIGNED if ".mix." in name else UNSIGNED)
        network.set_submodule(name, _Quantised(convolution, rounding))
    layers = list(network.front.named_children())
    for (name, layer), (_, following) in pairwise(layers):
        if isinstance(layer, nn.MaxPool2d) and isinstance(following, _Quantised):
            # Rounded first, the largest maps are written and pooled in 8 bits, with the same result.
            network.front.set_submodule(name, nn.Sequential(following.rounding, layer))


class _Rounding(nn.Module):
    def __init__(self, peak: float, levels: tuple[int, int]) -> None:
        super().__init__()
        self.step, self.levels = peak / levels[1], levels

    def forward(self, features: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(features, self.step, 0, *self.levels)


class _Quantised(nn.Module):
    def __init__(self, convolution: nn.Conv2d, rounding: _Rounding) -> None:
        super().__init__()
        self.convolution, self.rounding = convolution, rounding
        self.steps = convolution.weight.detach().abs().amax((1, 2, 3)).clamp_min(1e-12) / SIGNED[1]
        self.zeros = torch.zeros_like(self.steps, dtype=torch.int32)

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = self.convolution.weight, self.convolution.bias
        weight = torch.fake_quantize_per_channel_affine(weight, self.steps, self.zeros, 0, *SIGNED)
        result: Tensor = self.convolution._conv_forward(self.rounding(features), weight, bias)
        return result
