"""Training losses. Maps are (batch, rows, columns) in people per cell; each loss is a mean over the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpnet.maps.metrics import ssim
from cpnet.network.model import DENSITY_SCALE

SSIM_WEIGHT = 0.001
# By their side in cells: the side of the block around them, and the heads in that at which they begin to weigh less.
POISSON_BLOCKS = {1: (32, 4.0), 4: (32, 4.0), 16: (32, 4.0), 64: (64, 24.0)}
STRAY_CELLS, NOBODY = 4, 0.002
MISCOUNT_CELLS, FEW_PEOPLE = (16, 64), 2.0


def euclidean_ssim(predicted: Tensor, target: Tensor) -> Tensor:
    """The paper's loss, on densities times 100: mean squared error per cell + 0.001 (1 - SSIM)."""
    predicted, target = predicted * DENSITY_SCALE, target * DENSITY_SCALE
    return F.mse_loss(predicted, target) + SSIM_WEIGHT * (1 - ssim(predicted, target))


def poisson(predicted: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of the counts in blocks of 4 to 256 pixels, weighted down in dense crowds.

    Dense crowds hold most heads and would drown out thin ones and empty ground. The weights come from the
    prediction, as weights from the labels would teach undercounting.
    """
    maps = torch.stack([predicted, target], dim=1)
    total = predicted.new_zeros(())
    for cells, (around, crowded) in POISSON_BLOCKS.items():
        rate, count = _block_sums(maps, cells).unbind(dim=1)
        deviance = rate - count + torch.xlogy(count, count) - count * torch.log(rate + 1e-10)
        weights = torch.rsqrt(1 + _block_sums(predicted.detach()[:, None], around) / crowded)
        weights = F.interpolate(weights, scale_factor=around // cells)[:, 0, : rate.shape[1], : rate.shape[2]]
        total = total + (deviance * weights).sum()
    return total * DENSITY_SCALE / predicted.numel() / len(POISSON_BLOCKS)


def stray(predicted: Tensor, target: Tensor) -> Tensor:
    """The people that are predicted some 40 pixels or more from any head, in the units of the Poisson loss.

    Training pictures are far fuller than most cameras' views, so that loss alone takes clutter for part of a person.
    """
    rate, count = _block_sums(torch.stack([predicted, target], dim=1), STRAY_CELLS).unbind(dim=1)
    is_far = F.max_pool2d(count, 3, stride=1, padding=1) < NOBODY
    return (rate * is_far).sum() * DENSITY_SCALE / predicted.numel()


def miscount(predicted: Tensor, target: Tensor) -> Tensor:
    """The absolute error of the counts in blocks of 64 and 256 pixels, in the units of the Poisson loss.

    That loss alone counts a doubtful thing as a fraction of a person. This one makes it nobody, or somebody.
    """
    maps = torch.stack([predicted, target], dim=1)
    total = predicted.new_zeros(())
    for cells in MISCOUNT_CELLS:
        rate, count = _block_sums(maps, cells).unbind(dim=1)
        total = total + ((rate - count).abs() * torch.rsqrt(1 + rate.detach() / FEW_PEOPLE)).sum()
    return total * DENSITY_SCALE / predicted.numel() / len(MISCOUNT_CELLS)


def _block_sums(maps: Tensor, cells: int) -> Tensor:
    whole = F.pad(maps, (0, -maps.shape[3] % cells, 0, -maps.shape[2] % cells))
    return torch.sum(whole.unflatten(3, (-1, cells)).unflatten(2, (-1, cells)), (3, 5))


LOSSES = {"euclidean-ssim": euclidean_ssim, "poisson": poisson}
