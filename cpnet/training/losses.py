"""Training losses. Maps are (batch, rows, columns) in people per cell; each loss is a mean over the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpnet.maps.metrics import ssim
from cpnet.network.model import DENSITY_SCALE

SSIM_WEIGHT = 0.001
POISSON_BLOCKS = (1, 4, 16, 64)
CROWDING_CELLS, CROWDED_HEADS = 16, 2.0
CONSISTENCY_BLOCKS, CONSISTENCY_WEIGHT, CONSISTENCY_FLOOR_HEADS = (16, 64), 2.0, 0.05
# Past this logarithm of a ratio the loss is linear, or one hallucinated crowd would outweigh a hundred batches.
CONSISTENCY_HUBER_DELTA = 0.2


def euclidean_ssim(predicted: Tensor, target: Tensor) -> Tensor:
    """The paper's loss, on densities times 100: mean squared error per cell + 0.001 (1 - SSIM)."""
    predicted, target = predicted * DENSITY_SCALE, target * DENSITY_SCALE
    return F.mse_loss(predicted, target) + SSIM_WEIGHT * (1 - ssim(predicted, target))


def poisson(predicted: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of the counts in blocks of 4 to 256 pixels, weighted down in dense crowds.

    Dense crowds hold most heads and would drown out thin ones and empty ground. The weights come from the
    prediction, as weights from the labels would teach undercounting. The largest blocks, which hold the count to
    account, are not weighted.
    """
    crowding = F.avg_pool2d(predicted.detach()[:, None], CROWDING_CELLS, ceil_mode=True) * CROWDING_CELLS**2
    weights = F.interpolate(torch.rsqrt(1 + crowding / CROWDED_HEADS), predicted.shape[1:])
    maps = torch.stack([predicted, target], dim=1)
    total = predicted.new_zeros(())
    for cells in POISSON_BLOCKS:
        rate, count = F.avg_pool2d(maps, cells, ceil_mode=True, divisor_override=1).unbind(dim=1)
        deviance = rate - count + torch.xlogy(count, count) - count * torch.log(rate + 1e-10)
        weight = F.avg_pool2d(weights, cells, ceil_mode=True)[:, 0] if cells <= CROWDING_CELLS else 1
        total = total + (deviance * weight).sum()
    return total * DENSITY_SCALE / predicted.numel() / len(POISSON_BLOCKS)


def consistency_loss(predicted: Tensor) -> Tensor:
    """How far the counts in blocks of a batch's first half are from those of their mirrored views in its second.

    Labels are too noisy to show a drift of a few per cent; a second view shows it at once. Only the ratio of two counts
    has a gradient, as their difference would be made smaller by undercounting both.
    """
    crops, views = predicted.chunk(2)
    maps = torch.stack([crops, views.flip(-1)], dim=1)
    total = predicted.new_zeros(())
    for cells in CONSISTENCY_BLOCKS:
        counts = F.avg_pool2d(maps, cells, ceil_mode=True, divisor_override=1) + CONSISTENCY_FLOOR_HEADS
        own, mirrored = counts.log().unbind(dim=1)
        gaps = F.huber_loss(own, mirrored, reduction="none", delta=CONSISTENCY_HUBER_DELTA)
        total = total + (counts.detach().mean(dim=1) * gaps).sum()
    return total * CONSISTENCY_WEIGHT * DENSITY_SCALE / predicted.numel()


LOSSES = {"euclidean-ssim": euclidean_ssim, "poisson": poisson}
