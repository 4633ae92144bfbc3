"""Head positions from a density map."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def locate_heads(density: NDArray[np.float32]) -> NDArray[np.float64]:
    """(round(density.sum()), 2) x, y in cells. Each peak gets heads in proportion to the mass nearest to it."""
    heads = round(float(density.sum(dtype=np.float64)))
    if heads == 0:
        return np.zeros((0, 2))
    peaks = (density == ndimage.maximum_filter(density, 3)) & (density >= density.mean() / 10)
    labels, _ = ndimage.label(peaks, np.ones((3, 3)))
    nearest = ndimage.distance_transform_edt(~peaks, return_distances=False, return_indices=True)
    basins = labels[tuple(nearest)] - 1
    shares = _apportion(np.bincount(basins.ravel(), density.ravel()).astype(np.float64), heads)
    points = []
    for basin, (rows, columns) in ndimage.value_indices(basins).items():
        if shares[basin]:
            cells_xy = np.stack([columns, rows], axis=1) + 0.5
            # Squaring keeps a thin background from pulling a head off its peak.
            points += _spread(cells_xy, density[rows, columns].astype(np.float64) ** 2, shares[basin])
    return np.array(points)


def _apportion(masses: NDArray[np.floating], heads: int) -> NDArray[np.int64]:
    """Whole shares that add up to `heads`, by largest remainder."""
    quotas = masses * heads / masses.sum()
    shares: NDArray[np.int64] = np.floor(quotas).astype(np.int64)
    shares[np.argsort(shares - quotas)[: heads - shares.sum()]] += 1
    return shares


def _spread(cells_xy: NDArray[np.float64], weights: NDArray[np.float64], heads: int) -> list[NDArray[np.float64]]:
    """Halve the weight along its longer axis until each part holds one head, and take the parts' centres."""
    centre = np.average(cells_xy, axis=0, weights=weights)
    if heads == 1:
        return [centre]
    axis = np.average((cells_xy - centre) ** 2, axis=0, weights=weights).argmax()
    order = np.argsort(cells_xy[:, axis], kind="stable")
    cells_xy, weights = cells_xy[order], weights[order]
    fewer = heads // 2
    first = np.clip(weights.sum() * fewer / heads - (np.cumsum(weights) - weights), 0, weights)
    return _spread(cells_xy, first, fewer) + _spread(cells_xy, weights - first, heads - fewer)
