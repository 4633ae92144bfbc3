"""The endless, numbered sequence of training crops."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import KDTree
from threadpoolctl import ThreadpoolController

from cpnet.examples import Example
from cpnet.maps.density import density_map
from cpnet.maps.grid import STRIDE
from cpnet.media.pictures import Floats, Pixels
from cpnet.training import augment
from cpnet.training.recipes import Recipe

# Resampling and damage soften a picture. A network that never sees one as it is overcounts sharp crowds.
UNCHANGED_SHARE = 0.3
BLANK_SHARE = 0.03
DISTANT_TILE_HW = (96, 128)
SPLICED_SHARE, INSET_SHARE = 0.3, 0.4
AIMED_SHARE, AIMED_BELOW_PX = 0.5, 180
CACHE_BYTES = 2 * 2**30
BLOCK_IMAGES, WINDOW_BLOCKS = 32, 24
Batch = tuple[Pixels, Floats]
# Once woken, its threads spin for a while, on the cores that train.
_BLAS = ThreadpoolController().select(user_api="blas")


class Decoded(NamedTuple):
    """A training image, ready to be cropped."""

    pixels: Pixels
    heads_xy: Floats
    spacing_px: float
    """The median distance from a head to the nearest one."""
    scale: int
    """At which it would be counted."""


class Crops:
    """The training crops with their targets. Crop n depends on the seed and n alone, not on resuming or workers."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, cache_bytes: int = CACHE_BYTES) -> None:
        self.examples = examples
        self.recipe = recipe
        self._cache: dict[int, Decoded] = {}
        self._spare_bytes = cache_bytes

    def batch(self, indices: Sequence[int]) -> Batch:
        """These crops and then, if the recipe asks for them, a second view of each."""
        crops = [self[index] for index in indices]
        if self.recipe.consistency:
            crops += [self._second_view(index, *crop) for index, crop in zip(indices, crops, strict=True)]
        pixels, targets = zip(*crops, strict=True)
        return np.stack(pixels), np.stack(targets)

    __getitems__ = batch  # What torch's DataLoader calls.

    def _second_view(self, index: int, pixels: Pixels, target: Floats) -> tuple[Pixels, Floats]:
        rng = np.random.default_rng([self.recipe.seed, 2, index])
        return np.asarray(augment.second_view(Image.fromarray(pixels), rng)), target[:, ::-1]

    def __getitem__(self, index: int) -> tuple[Pixels, Floats]:
        recipe = self.recipe
        epoch, place = divmod(index, len(self.examples))
        order = _order(recipe.seed, epoch, len(self.examples))
        rng = np.random.default_rng([recipe.seed, 1, index])
        height, width = recipe.crop_hw
        pixels = np.zeros((height, width, 3), np.uint8)
        target = np.zeros((math.ceil(height / STRIDE), math.ceil(width / STRIDE)), np.float32)
        varied = recipe.vary_footage and rng.random() > UNCHANGED_SHARE
        distant = varied and rng.random() < recipe.distant_share
        for part, (left, top, columns, rows) in enumerate(self._layout(varied, distant, rng)):
            if varied and rng.random() < BLANK_SHARE:
                image, points_xy = augment.blank_frame((columns, rows), rng), np.zeros((0, 2), np.float32)
            else:
                decoded = self._decoded(order[(place - part) % len(order)])
                image, points_xy = self._cut(decoded, (columns, rows), varied, distant, rng)
            # Targets are drawn before padding, so that no head's mass falls on the padding.
            with _BLAS.limit(limits=1):
                density = density_map(points_xy, image.width, image.height, recipe.kernel)
            pixels[top:, left:][: image.height, : image.width] = np.asarray(image)
            target[top // STRIDE :, left // STRIDE :][: len(density), : density.shape[1]] = density
        return pixels, target

    def _layout(self, varied: bool, distant: bool, rng: np.random.Generator) -> list[list[int]]:
        """The left, top, width and height of each scene in a crop, from the back to the front.

        Mixing scenes keeps the gates, which see all of a crop, from deciding what is a head, and shows people alone.
        """
        height, width = self.recipe.crop_hw
        shares = [[0.0, 0.0, 1.0, 1.0]]
        if distant:
            # Shrunk so far, one picture would not fill the crop.
            rows, columns = np.ceil(np.divide(self.recipe.crop_hw, DISTANT_TILE_HW)).astype(int)
            shares = [[x / columns, y / rows, (x + 1) / columns, (y + 1) / rows] for y, x in np.ndindex(rows, columns)]
        elif varied and rng.random() < SPLICED_SHARE:
            seam = rng.uniform(0.3, 0.7)
            shares = [[0, 0, seam, 1], [seam, 0, 1, 1]]
        elif varied and rng.random() < INSET_SHARE:
            size = rng.uniform(0.2, 0.45, 2)
            corner = rng.uniform(0, 1 - size)
            shares.append([*corner, *(corner + size)])
        whole = np.array([width, height, width, height])
        boxes = np.minimum(np.ceil(np.array(shares) * whole / STRIDE) * STRIDE, whole).astype(int)
        boxes[:, 2:] -= boxes[:, :2]
        return boxes.tolist()  # type: ignore[no-any-return]

    def _decoded(self, index: int) -> Decoded:
        if index in self._cache:
            return self._cache[index]
        example = self.examples[index]
        pixels, heads_xy = example.seen()
        spacing_px = np.median(KDTree(heads_xy).query(heads_xy, [2])[0]) if len(heads_xy) else math.inf
        scale = self.recipe.architecture.enlargement(example.width, example.height)
        decoded = Decoded(pixels, heads_xy, max(float(spacing_px), 1.0), scale)
        if pixels.nbytes <= self._spare_bytes:
            self._cache[index] = decoded
            self._spare_bytes -= pixels.nbytes
        return decoded

    def _cut(
        self, decoded: Decoded, limit: tuple[int, int], varied: bool, distant: bool, rng: np.random.Generator
    ) -> tuple[Image.Image, Floats]:
        """A random window, no larger than `limit` once scaled, and all of the image's heads in its pixels."""
        pixels, heads_xy, spacing_px, usual = decoded
        full = np.array(pixels.shape[1::-1])
        if distant:
            scale = augment.distant_scale(usual, spacing_px, (limit / full).max(), rng)
        else:
            scale = augment.random_scale(usual, spacing_px, rng) if varied else usual
        scale_xy = scale * augment.random_stretch(rng) if varied else scale
        size = np.clip(np.floor(full * scale_xy), 1, limit).astype(int)
        window = np.clip(np.rint(size / scale_xy), 1, full).astype(int)
        # Overshooting and clipping lets the borders, where the far crowd is, be seen as often as the middle.
        overshoot = window // 3 if self.recipe.vary_footage else np.zeros(2, int)
        corner = rng.integers(-overshoot, full - window + overshoot + 1)
        if varied and window.prod() < AIMED_BELOW_PX**2 and len(heads_xy) and rng.random() < AIMED_SHARE:
            # Most small windows of a thin crowd hold nobody.
            corner = (rng.choice(heads_xy) - rng.random(2) * window).astype(int)
        (left, top), (columns, rows) = (corner := np.clip(corner, 0, full - window)), window
        image = Image.fromarray(pixels[top : top + rows, left : left + columns])
        resampling = Image.Resampling.BICUBIC if scale < 1 else Image.Resampling.BILINEAR
        image = image.resize(size.tolist(), resampling, reducing_gap=2)
        points_xy = ((heads_xy - corner) * size / window).astype(np.float32)
        if rng.random() < 0.5:
            image = ImageOps.mirror(image)
            points_xy[:, 0] = image.width - points_xy[:, 0]
        if varied:
            # However far apart they stand, distant people have no resolution to spare.
            image = augment.degrade(image, 0 if distant else spacing_px * scale, rng)
            image, points_xy = augment.tilt(image, points_xy, rng)
        return image, points_xy


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> list[int]:
    """Blocks of neighbours are shuffled, and then the images within a window of blocks.

    Neighbours are stored together, so a set that is larger than memory is read once an epoch, in large pieces.
    """
    rng = np.random.default_rng([seed, 0, epoch])
    blocks = np.array_split(np.arange(images), math.ceil(images / BLOCK_IMAGES))
    windows = np.array_split(rng.permutation(len(blocks)), math.ceil(len(blocks) / WINDOW_BLOCKS))
    return [int(index) for window in windows for index in rng.permutation(np.concatenate([blocks[b] for b in window]))]
