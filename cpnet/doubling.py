"""Low-resolution frames are counted at twice their size, where heads are a few cells wide again."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageOps

from cpnet.images import Floats, Pixels


def with_doubling(
    densities_of: Callable[[Sequence[Pixels]], list[Floats]], images: Sequence[Pixels], doubled: Sequence[bool]
) -> list[Floats]:
    """Each image's density on its own grid, whether or not it was doubled on the way."""
    seen = [enlarged(pixels) if twice else pixels for pixels, twice in zip(images, doubled, strict=True)]
    return [_pooled(density) if twice else density for density, twice in zip(densities_of(seen), doubled, strict=True)]


def enlarged(pixels: Pixels) -> Pixels:
    return np.array(ImageOps.scale(Image.fromarray(pixels), 2, Image.Resampling.BILINEAR))


def _pooled(density: Floats) -> Floats:
    rows, columns = (np.arange(0, side, 2) for side in density.shape)
    return np.asarray(np.add.reduceat(np.add.reduceat(density, rows, axis=0), columns, axis=1))
