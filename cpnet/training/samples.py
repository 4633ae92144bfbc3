"""The endless, numbered sequence of training crops."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import KDTree

from cpnet.architecture import STRIDE
from cpnet.density import density_map
from cpnet.examples import Example
from cpnet.images import Floats, Pixels
from cpnet.training import augment
from cpnet.training.recipes import Recipe

BLANK_SHARE = 0.02
SPLICED_SHARE = 0.4
AIMED_SHARE = 0.5
CACHE_BYTES = 2 * 2**30
BLOCK_IMAGES, WINDOW_BLOCKS = 32, 24
Batch = tuple[Pixels, Floats]


class Decoded(NamedTuple):
    pixels: Pixels
    heads_xy: Floats
    spacing_px: float
    """The median distance from a head to the nearest one."""


class Samples:
    """Sample n depends on the seed and n alone, so neither resuming nor the number of workers changes it."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, cache_bytes: int = CACHE_BYTES) -> None:
        self.examples = examples
        self.recipe = recipe
        self._cache: dict[int, Decoded] = {}
        self._spare_bytes = cache_bytes

    def batch(self, indices: Sequence[int]) -> Batch:
        pixels, targets = zip(*(self[index] for index in indices), strict=True)
        return np.stack(pixels), np.stack(targets)

    def __getitem__(self, index: int) -> tuple[Pixels, Floats]:
        recipe = self.recipe
        epoch, place = divmod(index, len(self.examples))
        order = _order(recipe.seed, epoch, len(self.examples))
        rng = np.random.default_rng([recipe.seed, 1, index])
        height, width = recipe.crop_hw
        pixels = np.zeros((height, width, 3), np.uint8)
        target = np.zeros((math.ceil(height / STRIDE), math.ceil(width / STRIDE)), np.float32)
        edges = [0, width]
        if recipe.vary_footage and rng.random() < SPLICED_SHARE:
            # Two scenes in one crop keep the gates, which see all of it, from deciding what is a head.
            edges.insert(1, round(rng.uniform(0.3, 0.7) * width / STRIDE) * STRIDE)
        for part, (left, right) in enumerate(pairwise(edges)):
            if recipe.vary_footage and rng.random() < BLANK_SHARE:
                pixels[:, left:right] = np.asarray(augment.blank_frame((right - left, height), rng))
                continue
            image, points_xy = self._cut(self._decoded(int(order[place - part])), (right - left, height), rng)
            # Targets are drawn before padding, so that no head's mass falls on the padding.
            density = density_map(points_xy, image.width, image.height, recipe.kernel)
            pixels[: image.height, left : left + image.width] = np.asarray(image)
            target[: len(density), left // STRIDE : left // STRIDE + density.shape[1]] = density
        return pixels, target

    def _decoded(self, index: int) -> Decoded:
        if index in self._cache:
            return self._cache[index]
        pixels, heads_xy = self.examples[index].seen()
        spacing_px = np.median(KDTree(heads_xy).query(heads_xy, [2])[0]) if len(heads_xy) else math.inf
        decoded = Decoded(pixels, heads_xy, max(float(spacing_px), 1.0))
        if pixels.nbytes <= self._spare_bytes:
            self._cache[index] = decoded
            self._spare_bytes -= pixels.nbytes
        return decoded

    def _cut(self, decoded: Decoded, limit: tuple[int, int], rng: np.random.Generator) -> tuple[Image.Image, Floats]:
        """A random window, no larger than `limit` once scaled, and all of the image's heads in its pixels."""
        pixels, heads_xy, spacing_px = decoded
        varied = self.recipe.vary_footage
        scale = augment.random_scale(spacing_px, rng) if varied else 1.0
        full = np.array(pixels.shape[1::-1])
        size = np.clip(np.floor(full * scale), 1, limit).astype(int)
        window = np.clip(np.rint(size / scale), 1, full).astype(int)
        # Overshooting and clipping lets the borders, where the far crowd is, be seen as often as the middle.
        overshoot = window // 3 if varied else np.zeros(2, int)
        corner = rng.integers(-overshoot, full - window + overshoot + 1)
        if scale > 1.4 and len(heads_xy) and rng.random() < AIMED_SHARE:
            # Most small windows of a thin crowd hold nobody.
            corner = (rng.choice(heads_xy) - rng.random(2) * window).astype(int)
        (left, top), (columns, rows) = (corner := np.clip(corner, 0, full - window)), window
        image = Image.fromarray(pixels[top : top + rows, left : left + columns])
        image = image.resize(size.tolist(), Image.Resampling.BICUBIC)
        points_xy = ((heads_xy - corner) * size / window).astype(np.float32)
        if rng.random() < 0.5:
            image = ImageOps.mirror(image)
            points_xy[:, 0] = image.width - points_xy[:, 0]
        return augment.degrade(image, rng) if varied else image, points_xy


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> list[int]:
    """Blocks of neighbours are shuffled, and then the images within a window of blocks.

    Neighbours are stored together, so a set that is larger than memory is read once an epoch, in large pieces.
    """
    rng = np.random.default_rng([seed, 0, epoch])
    blocks = np.array_split(np.arange(images), math.ceil(images / BLOCK_IMAGES))
    windows = np.array_split(rng.permutation(len(blocks)), math.ceil(len(blocks) / WINDOW_BLOCKS))
    return [int(index) for window in windows for index in rng.permutation(np.concatenate([blocks[b] for b in window]))]
