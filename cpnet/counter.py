"""The one Counter, behind the Python API, `count`, `evaluate` and registered models."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from cpnet.architecture import STRIDE
from cpnet.errors import CpnetError, UsageError
from cpnet.flags import frame_flags
from cpnet.images import ImageLike, Picture, load_picture
from cpnet.weights import DEFAULT_MODEL, Weights, read_weights

GPU_BATCH_PIXELS = 16 * 1024 * 768


@dataclass(frozen=True)
class Result:
    count: float
    density: NDArray[np.float32] = field(repr=False)
    """(rows, columns) people per cell, over the whole upright image. It sums to `count`."""
    width: int
    height: int
    """The upright image's size in pixels."""
    cell_px: tuple[float, float]
    """A density cell's width and height in those pixels: 4, or more if the image was shrunk."""
    flags: tuple[str, ...]
    """Reasons to distrust the count."""

    def points(self) -> NDArray[np.float32]:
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

    def __call__(self, image: ImageLike) -> Result:
        """Count a path, a URL, a file's bytes, a PIL image or a (height, width, 3) uint8 RGB array."""
        return self.count_pictures([load_picture(image, self.max_side)])[0]

    def count_pictures(self, pictures: Sequence[Picture]) -> list[Result]:
        """Count decoded pictures. A GPU takes those of one size together; padding would change their counts."""
        by_shape = defaultdict(list)
        for index, picture in enumerate(pictures):
            by_shape[picture.pixels.shape].append(index)
        densities: dict[int, NDArray[np.float32]] = {}
        for (height, width, _), indices in by_shape.items():
            size = 1 if self._backend.device.type == "cpu" else max(1, GPU_BATCH_PIXELS // (height * width))
            waiting = iter(indices)
            while batch := list(islice(waiting, size)):
                densities.update(zip(batch, self._backend(np.stack([pictures[i].pixels for i in batch])), strict=True))
        return [self._result(picture, densities[index]) for index, picture in enumerate(pictures)]

    def _result(self, picture: Picture, density: NDArray[np.float32]) -> Result:
        count = float(density.sum(dtype=np.float64))
        if not math.isfinite(count):
            raise CpnetError(f"the model {self.name} overflowed and gave no count; try --exact")
        height, width, _ = picture.pixels.shape
        cell_px = (STRIDE * picture.width / width, STRIDE * picture.height / height)
        return Result(count, density, picture.width, picture.height, cell_px, frame_flags(picture.pixels))


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    exact: bool = False,
    device: str | None = None,
    max_side: int | None = None,
) -> Counter:
    """A Counter for a bundled name or a .safetensors file. `exact` is plain float32, the reference."""
    return Counter(read_weights(model), exact=exact, device=device, max_side=max_side)
