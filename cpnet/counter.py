"""The one Counter, behind the Python API, `count`, `evaluate` and registered models."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image

from cpnet import DEFAULT_MODEL
from cpnet.errors import CpnetError, UsageError
from cpnet.files import Location
from cpnet.maps.doubts import doubts
from cpnet.maps.grid import STRIDE, Grid
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, ImageLike, Picture, load_picture
from cpnet.media.quality import frame_flags
from cpnet.runtime.backends import choose_backend
from cpnet.runtime.enlarging import with_enlarging
from cpnet.runtime.hardware import cores
from cpnet.threads import map_in_threads
from cpnet.weights import Weights, read_weights

# Each stream holds its own feature maps, so a large machine runs a few wide ones.
MAX_STREAMS = 8


def stream_count(threads: int | None = None) -> int:
    """Return how many images are counted at once on so many threads, or on all cores."""
    return min(threads or cores(), MAX_STREAMS)


@dataclass(frozen=True)
class Result:
    """One image's count, density map and flags."""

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
        from cpnet.maps.points import locate_heads

        points_xy = locate_heads(self.density) * self.cell_px
        return np.minimum(points_xy, [self.width - 0.5, self.height - 0.5]).astype(np.float32)


class Counter:
    """Counts the people in images, with one model. Several threads may share one."""

    def __init__(
        self,
        weights: Weights,
        *,
        exact: bool = False,
        device: str | None = None,
        max_side: int | None = None,
        threads: int | None = None,
    ) -> None:
        if max_side is not None and max_side < 1:
            raise UsageError(f"max_side must be a positive number of pixels, not {max_side}")
        self.name = weights.name
        self.max_side = max_side or weights.max_side
        self.streams = stream_count(threads)
        """How many threads keep it busy through `in_streams`."""
        self._enlargement = weights.architecture.enlargement
        self._backend = choose_backend(weights, exact, device, threads)
        self._hardware = (exact, device, threads)

    def __call__(self, image: ImageLike, region: Region | None = None) -> Result:
        """Count a path, a URL, a file's bytes, a PIL image or a (height, width, 3) uint8 RGB array."""
        return self.count_pictures([load_picture(image, self.max_side)], [region])[0]

    def map(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        """Count many images, in order. It is faster than a loop, as each core decodes and counts its own."""
        if isinstance(images, str | bytes | os.PathLike):
            raise UsageError(
                "map takes a list of images; call the counter itself for one, or `cpnet count` for a video"
            )
        streams = self.in_streams

        def count(image: ImageLike | Picture) -> Result:
            return streams.count_pictures([image], [None])[0] if isinstance(image, Picture) else streams(image)

        # An iterator may refill one array, or move one PIL image on a page, before a thread gets to it.
        settled = (self._snapshot(i) if isinstance(i, np.ndarray | Image.Image) else i for i in images)
        return map_in_threads(count, settled, self.streams)

    def _snapshot(self, image: ImageLike) -> Picture:
        return load_picture(image.copy() if isinstance(image, np.ndarray) else image, self.max_side)

    @cached_property
    def in_streams(self) -> "Counter":
        """The same counter, tuned for `streams` threads that call it at once."""
        shared = copy(self)
        shared._backend = self._backend.in_streams(self.streams)
        return shared

    def with_weights(self, weights: Weights) -> "Counter":
        """Load another model on the same hardware, for as many threads at once."""
        exact, device, threads = self._hardware
        return Counter(weights, exact=exact, device=device, threads=threads).in_streams

    def count_pictures(
        self, pictures: Sequence[Picture], regions: Sequence[Region | None], scales: Sequence[float] | None = None
    ) -> list[Result]:
        """Count each picture within its region, resized by its scale on the way."""
        pairs = list(zip(pictures, regions, strict=True))
        seen = [region.cut(p.pixels) if region else p.pixels for p, region in pairs]
        factors = [self.enlargement(p) * scale for p, scale in zip(pictures, scales or [1] * len(pairs), strict=True)]
        densities = with_enlarging(self._backend, seen, factors)
        return [self._result(*pair, density) for pair, density in zip(pairs, densities, strict=True)]

    def enlargement(self, picture: Picture) -> int:
        """Return the factor by which the model enlarges a picture."""
        return self._enlargement(picture.width, picture.height, shrunk=len(picture.pixels) < picture.height)

    def _result(self, picture: Picture, region: Region | None, density: Floats) -> Result:
        height, width, _ = picture.pixels.shape
        density = region.paste(density, width, height) if region else density
        count = float(density.sum(dtype=np.float64))
        if not math.isfinite(count):
            raise CpnetError(f"the model {self.name} overflowed and gave no count; try --exact")
        flags = frame_flags(picture.pixels) or doubts(picture.pixels, density)
        return Result(count, density, picture.width, picture.height, Grid(width, height), flags)


def load(
    model: Location = DEFAULT_MODEL,
    *,
    exact: bool = False,
    device: str | None = None,
    max_side: int | None = None,
) -> Counter:
    """Load a Counter, for a bundled name or a .safetensors file. `exact` is plain float32, the reference."""
    return Counter(read_weights(model), exact=exact, device=device, max_side=max_side)
