"""Training losses. Maps are (batch, rows, columns) in people per cell; each loss is a mean over the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpnet.network.model import DENSITY_SCALE

SSIM_WEIGHT = 0.001
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5
POISSON_BLOCKS = (1, 4, 16, 64)
CROWDING_CELLS, CROWDED_HEADS = 16, 2.0
TWIN_BLOCKS, TWIN_WEIGHT, TWIN_FLOOR_HEADS = (16, 64), 2.0, 0.05
# Past this logarithm of a ratio the loss is linear, or one hallucinated crowd would outweigh a hundred batches.
TWIN_GROSS_GAP = 0.2


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Mean structural similarity (Wang and others, 2004) of maps whose values span about 0 to 1."""
    size = min(SSIM_WINDOW, *first.shape[1:])
    window = torch.exp(-((torch.arange(size).to(first) - (size - 1) / 2) ** 2) / (2 * SSIM_SIGMA**2))
    window = window / window.sum()
    moments = torch.stack([first, second, first * first, second * second, first * second])
    for axis in (2, 3):
        moments = moments.unfold(axis, size, 1) @ window
    mean1, mean2, square1, square2, product = moments
    variances = square1 - mean1**2 + square2 - mean2**2
    covariance = product - mean1 * mean2
    c1, c2 = 0.01**2, 0.03**2
    return torch.mean(
        (2 * mean1 * mean2 + c1) * (2 * covariance + c2) / ((mean1**2 + mean2**2 + c1) * (variances + c2))
    )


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


def twin_disagreement(predicted: Tensor) -> Tensor:
    """How far the counts in blocks of a batch's first half are from those of their mirrored twins in its second.

    Labels are too noisy to show a drift of a few per cent; a twin shows it at once. Only the ratio of two counts
    has a gradient, as their difference would be made smaller by undercounting both.
    """
    crops, twins = predicted.chunk(2)
    maps = torch.stack([crops, twins.flip(-1)], dim=1)
    total = predicted.new_zeros(())
    for cells in TWIN_BLOCKS:
        counts = F.avg_pool2d(maps, cells, ceil_mode=True, divisor_override=1) + TWIN_FLOOR_HEADS
        own, mirrored = counts.log().unbind(dim=1)
        gaps = F.huber_loss(own, mirrored, reduction="none", delta=TWIN_GROSS_GAP)
        total = total + (counts.detach().mean(dim=1) * gaps).sum()
    return total * TWIN_WEIGHT * DENSITY_SCALE / predicted.numel()


LOSSES = {"euclidean-ssim": euclidean_ssim, "poisson": poisson}
