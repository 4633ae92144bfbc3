"""Density targets: one unit of mass per head. Points are (n, 2) arrays of x, y in pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtr

from cpnet.maps.grid import STRIDE
from cpnet.media.pictures import Floats

NEIGHBOURS = 3
SPACING_TO_SIGMA = SIZE_TO_SIGMA = 0.3
MIN_SIGMA_PX = 1.0
ALL = slice(None)


@dataclass(frozen=True)
class Kernel:
    """The Gaussian that each head is drawn as."""

    sigma_px: float = 15.0
    """The Gaussian's width; for an adaptive kernel, its upper limit."""
    adaptive: bool = True
    """Narrow each head's Gaussian to 0.3 of the mean distance to its three nearest neighbours."""

    def sigmas(self, points_xy: Floats, chosen: NDArray[np.bool_] | slice = ALL) -> Floats:
        """Return the width in pixels of each `chosen` head's Gaussian."""
        neighbours = min(NEIGHBOURS, len(points_xy) - 1)
        if not self.adaptive or neighbours < 1:
            return np.full(len(points_xy[chosen]), self.sigma_px, np.float32)
        distances, _ = KDTree(points_xy, balanced_tree=False).query(points_xy[chosen], neighbours + 1)
        sigmas = np.clip(SPACING_TO_SIGMA * distances[:, 1:].mean(axis=1), MIN_SIGMA_PX, self.sigma_px)
        return np.asarray(sigmas, np.float32)


def inside(points_xy: Floats, width: float, height: float) -> NDArray[np.bool_]:
    """Tell, for each (x, y), whether it lies in an image of that size or on its edge."""
    x, y = points_xy.T
    return np.asarray((x >= 0) & (x <= width) & (y >= 0) & (y <= height))


def density_map(
    points_xy: Floats, width: int, height: int, kernel: Kernel, stride: int = STRIDE, head_px: Floats | None = None
) -> Floats:
    """(ceil(height / stride), ceil(width / stride)) people per cell, summing to the heads inside the image.

    Heads outside add no mass but still count as neighbours, so a crop's kernels are the whole image's. Where boxes
    tell the heads' sizes, a large head gets a wide Gaussian, as nothing marks its middle.
    """
    kept = inside(points_xy, width, height)
    (x, y), sigmas = points_xy[kept].T, kernel.sigmas(points_xy, kept)
    if head_px is not None:
        sigmas = np.maximum(sigmas, SIZE_TO_SIGMA * head_px[kept])
    # A Gaussian is separable, so all heads are drawn by one matrix product.
    return (_axis_mass(y, sigmas, height, stride).T @ _axis_mass(x, sigmas, width, stride)).astype(np.float32)


def _axis_mass(centres: Floats, sigmas: Floats, length: int, stride: int) -> NDArray[np.float64]:
    """(heads, cells): each head's share per cell, renormalised so that none is lost over the border."""
    edges = np.append(np.arange(0, length, stride), length).astype(np.float64)
    # Cutting the tails at six sigma keeps denormal numbers, which are slow, out of the product.
    mass = np.diff(ndtr(np.clip((edges - centres[:, None]) / sigmas[:, None], -6, 6)), axis=1)
    return np.asarray(mass / mass.sum(axis=1, keepdims=True))
