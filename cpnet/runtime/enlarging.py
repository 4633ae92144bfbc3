"""Low-resolution frames are counted at a multiple of their size, where heads are a few cells wide again."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from cpnet.maps.grid import Grid
from cpnet.media.pictures import Floats, Pixels


def with_enlarging(
    densities_of: Callable[[Sequence[Pixels]], list[Floats]], images: Sequence[Pixels], factors: Sequence[float]
) -> list[Floats]:
    """Each image's density on its own grid, however much it was enlarged or shrunk on the way."""
    densities = densities_of([enlarged(pixels, factor) for pixels, factor in zip(images, factors, strict=True)])
    return list(map(_regridded, densities, images, factors))


def enlarged(pixels: Pixels, factor: float) -> Pixels:
    """Resize the pixels bilinearly."""
    if factor == 1:
        return pixels
    size = [math.ceil(side * factor) for side in pixels.shape[1::-1]]
    # The gap lets halving be a plain mean of four pixels, which is several times as quick.
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=1))


def _regridded(density: Floats, pixels: Pixels, factor: float) -> Floats:
    if factor == 1:
        return density
    if factor == int(factor):
        rows, columns = (np.arange(0, side, int(factor)) for side in density.shape)
        return np.asarray(np.add.reduceat(np.add.reduceat(density, rows, axis=0), columns, axis=1))
    size = Grid(pixels.shape[1], len(pixels)).shape[::-1]
    resized = np.asarray(Image.fromarray(density).resize(size, Image.Resampling.BILINEAR))
    return np.asarray(resized * (density.sum() / (resized.sum() or 1)), np.float32)
