"""The one Counter, behind the Python API, `count`, `evaluate` and registered models."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from cpnet.architecture import STRIDE
from cpnet.errors import CpnetError, UsageError
from cpnet.flags import frame_flags
from cpnet.images import Floats, ImageLike, Picture, load_picture
from cpnet.regions import Grid, Region
from cpnet.weights import DEFAULT_MODEL, Weights, read_weights

GPU_BATCH_PIXELS = 16 * 1024 * 768


@dataclass(frozen=True)
class Result:
    count: float
    density: Floats = field(repr=False)
    """(rows, columns) people per cell, over the whole upright image. It sums to `count`."""
    width: int
    height: int
    """The upright image's size in pixels."""
    grid: Grid
    """The density's cells, on the image as it was counted."""
    flags: tuple[str, ...]
    """Reasons to distrust the count."""

    @property
    def cell_px(self) -> tuple[float, float]:
        """A density cell's width and height in the upright image's pixels: 4, or more if the image was shrunk."""
        return STRIDE * self.width / self.grid.width, STRIDE * self.height / self.grid.height

    def points(self) -> Floats:
        """(round(count), 2) likely head positions: x, y in the upright image's pixels."""
        from cpnet.points import locate_heads

        points_xy = locate_heads(self.density) * self.cell_px
        return np.minimum(points_xy, [self.width - 0.5, self.height - 0.5]).astype(np.float32)


class Counter:
    def __init__(
        self, weights: Weights, *, exact: bool = False, device: str | None = None, max_side: int | None = None
    ) -> None:
        from cpnet.backend import TorchBackend

        if max_side is not None and max_side < 1:
            raise UsageError(f"max_side must be a positive number of pixels, not {max_side}")
        self.name = weights.name
        self.max_side = max_side or weights.max_side
        self._backend = TorchBackend(weights, exact, device)

    def __call__(self, image: ImageLike, region: Region | None = None) -> Result:
        """Count a path, a URL, a file's bytes, a PIL image or a (height, width, 3) uint8 RGB array."""
        return self.count_pictures([load_picture(image, self.max_side)], [region])[0]

    def count_pictures(self, pictures: Sequence[Picture], regions: Sequence[Region | None]) -> list[Result]:
        """Count each picture within its region. A GPU takes those of one size together; padding would change counts."""
        pairs = list(zip(pictures, regions, strict=True))
        seen = [region.cut(picture.pixels) if region else picture.pixels for picture, region in pairs]
        by_shape = defaultdict(list)
        for index, pixels in enumerate(seen):
            by_shape[pixels.shape].append(index)
        densities: dict[int, Floats] = {}
        for (height, width, _), indices in by_shape.items():
            size = 1 if self._backend.device.type == "cpu" else max(1, GPU_BATCH_PIXELS // (height * width))
            waiting = iter(indices)
            while batch := list(islice(waiting, size)):
                densities.update(zip(batch, self._backend(np.stack([seen[i] for i in batch])), strict=True))
        return [self._result(*pair, densities[index]) for index, pair in enumerate(pairs)]

    def _result(self, picture: Picture, region: Region | None, density: Floats) -> Result:
        height, width, _ = picture.pixels.shape
        density = region.paste(density, width, height) if region else density
        count = float(density.sum(dtype=np.float64))
        if not math.isfinite(count):
            raise CpnetError(f"the model {self.name} overflowed and gave no count; try --exact")
        return Result(count, density, picture.width, picture.height, Grid(width, height), frame_flags(picture.pixels))


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    exact: bool = False,
    device: str | None = None,
    max_side: int | None = None,
) -> Counter:
    """A Counter for a bundled name or a .safetensors file. `exact` is plain float32, the reference."""
    return Counter(read_weights(model), exact=exact, device=device, max_side=max_side)
