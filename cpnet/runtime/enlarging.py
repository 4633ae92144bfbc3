"""Low-resolution frames are counted at a multiple of their size, where heads are a few cells wide again."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageOps

from cpnet.media.pictures import Floats, Pixels


def with_enlarging(
    densities_of: Callable[[Sequence[Pixels]], list[Floats]], images: Sequence[Pixels], factors: Sequence[int]
) -> list[Floats]:
    """Each image's density on its own grid, however much it was enlarged on the way."""
    densities = densities_of([enlarged(pixels, factor) for pixels, factor in zip(images, factors, strict=True)])
    return [_pooled(density, factor) for density, factor in zip(densities, factors, strict=True)]


def enlarged(pixels: Pixels, factor: int) -> Pixels:
    """Enlarge the pixels bilinearly, by a whole factor."""
    if factor == 1:
        return pixels
    return np.array(ImageOps.scale(Image.fromarray(pixels), factor, Image.Resampling.BILINEAR))


def _pooled(density: Floats, factor: int) -> Floats:
    if factor == 1:
        return density
    rows, columns = (np.arange(0, side, factor) for side in density.shape)
    return np.asarray(np.add.reduceat(np.add.reduceat(density, rows, axis=0), columns, axis=1))
