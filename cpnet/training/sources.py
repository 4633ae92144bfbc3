"""Training images, decoded, and the order in which they are used."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import psutil
from scipy.spatial import KDTree

from cpnet.examples import Example
from cpnet.maps.grid import STRIDE, Grid
from cpnet.maps.packing import unpack_density
from cpnet.maps.regions import cells_in, coverage
from cpnet.media.pictures import Floats, Pixels
from cpnet.threads import map_in_threads
from cpnet.training.recipes import Recipe

CACHE_BYTES = 2 * 2**30
MEMORY_SHARE = 0.25
BLOCK_IMAGES, WINDOW_BLOCKS = 32, 24


def cache_bytes(workers: int) -> int:
    """Return how much each of so many workers on this machine may keep decoded."""
    return int(MEMORY_SHARE * psutil.virtual_memory().available / workers)


class Decoded(NamedTuple):
    """A training image, ready to be cropped."""

    pixels: Pixels
    heads_xy: Floats
    spacing_px: float
    """The median distance from a head to the nearest one."""
    scale: int
    """At which it would be counted."""
    head_px: Floats | None
    ignored: Floats | None
    """1 in the cells that have no labels."""
    taught: Floats | None


class Sources:
    """The training images. As many as fit in `cache_bytes` stay decoded."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, cache_bytes: int = CACHE_BYTES) -> None:
        self._examples, self._recipe = examples, recipe
        self._cache: dict[int, Decoded] = {}
        self._spare_bytes = cache_bytes
        self._members = defaultdict(list)
        for index, example in enumerate(examples):
            self._members[example.dataset].append(index)

    def pick(self, crop: int, part: int, rng: np.random.Generator) -> Decoded:
        """Choose the image for one part of a crop."""
        if shares := self._recipe.shares:
            weights = np.array([shares[dataset] for dataset in self._members])
            members = list(self._members.values())[rng.choice(len(weights), p=weights / weights.sum())]
            return self._decoded(members[rng.integers(len(members))])
        epoch, place = divmod(crop, len(self._examples))
        order = _order(self._recipe.seed, epoch, len(self._examples))
        return self._decoded(order[(place - part) % len(order)])

    def preload(self, threads: int) -> None:
        """Fill the cache now, so that processes forked from this one share it."""
        sizes = np.cumsum([3 * example.width * example.height for example in self._examples])
        for _ in map_in_threads(self._decoded, range(np.searchsorted(sizes, self._spare_bytes)), threads):
            pass

    def _decoded(self, index: int) -> Decoded:
        if index in self._cache:
            return self._cache[index]
        example = self._examples[index]
        pixels, heads_xy = example.seen()
        spacing_px = np.median(KDTree(heads_xy).query(heads_xy, [2])[0]) if len(heads_xy) else math.inf
        scale = self._recipe.architecture.enlargement(example.width, example.height)
        grid = Grid(example.width, example.height)
        ignored = cells_in(example.ignored, grid).astype(np.float32) if example.ignored else None
        taught = unpack_density(example.taught) if example.taught else None
        head_px = example.boxes.head_px if example.boxes else None
        maps = (_as_seen(example, ignored), _as_seen(example, taught))
        decoded = Decoded(pixels, heads_xy, max(float(spacing_px), 1.0), scale, head_px, *maps)
        if pixels.nbytes <= self._spare_bytes:
            self._cache[index] = decoded
            self._spare_bytes -= pixels.nbytes
        return decoded


def _as_seen(example: Example, cells: Floats | None) -> Floats | None:
    if cells is None or not example.region:
        return cells
    left, top, right, bottom = (-(-edge // STRIDE) for edge in example.region.box(example.width, example.height))
    return (cells * coverage(example.region, Grid(example.width, example.height)))[top:bottom, left:right]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> list[int]:
    """Blocks of neighbours are shuffled, and then the images within a window of blocks.

    Neighbours are stored together, so a set that is larger than memory is read once an epoch, in large pieces.
    """
    rng = np.random.default_rng([seed, 0, epoch])
    blocks = np.array_split(np.arange(images), math.ceil(images / BLOCK_IMAGES))
    windows = np.array_split(rng.permutation(len(blocks)), math.ceil(len(blocks) / WINDOW_BLOCKS))
    return [int(index) for window in windows for index in rng.permutation(np.concatenate([blocks[b] for b in window]))]
