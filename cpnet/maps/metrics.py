"""How alike two density maps are."""

import math

import torch
from torch import Tensor

from cpnet.media.pictures import Floats

SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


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


def map_quality(predicted: Floats, target: Floats) -> tuple[float, float]:
    """PSNR in dB and SSIM, with the target's peak as the range of both maps."""
    first, second = (torch.from_numpy(density / target.max()).double()[None] for density in (predicted, target))
    squared_error = float(((first - second) ** 2).mean())
    return -10 * math.log10(max(squared_error, 1e-12)), float(ssim(first, second))
