"""The endless, numbered sequence of training crops."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps
from threadpoolctl import ThreadpoolController

from cpnet.examples import Example
from cpnet.maps.density import density_map
from cpnet.maps.grid import STRIDE, Grid
from cpnet.media.pictures import Floats, Pixels
from cpnet.training import augment, clutter, negatives
from cpnet.training.recipes import Recipe
from cpnet.training.sources import CACHE_BYTES, Decoded, Sources

# Resampling and damage soften a picture. A network that never sees one as it is overcounts sharp crowds.
UNCHANGED_SHARE = 0.3
NEGATIVE_SHARE = 0.05
SPLICED_SHARE, INSET_SHARE = 0.3, 0.3
AIMED_SHARE, AIMED_BELOW_PX = 0.5, 180
MIN_PART_PX = 64
TEACHER_SHARE = 0.5
"""Of the target where there are labels too. A teacher's map is steadier than clicks, and labels keep it honest."""
UNKNOWN = -1.0
"""The target of a cell that the loss leaves out."""
Batch = tuple[Pixels, Floats]
# Once woken, its threads spin for a while, on the cores that train.
_BLAS = ThreadpoolController().select(user_api="blas")


class Crops:
    """The training crops with their targets. Crop n depends on the seed and n alone, not on resuming or workers."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, cache_bytes: int = CACHE_BYTES) -> None:
        self.sources = Sources(examples, recipe, cache_bytes)
        self.recipe = recipe

    def batch(self, indices: Sequence[int]) -> Batch:
        """Stack these crops, and their targets."""
        pixels, targets = zip(*(self[index] for index in indices), strict=True)
        return np.stack(pixels), np.stack(targets)

    __getitems__ = batch  # What torch's DataLoader calls.

    def __getitem__(self, index: int) -> tuple[Pixels, Floats]:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, 1, index])
        height, width = recipe.crop_hw
        pixels, target = np.zeros((height, width, 3), np.uint8), np.zeros(Grid(width, height).shape, np.float32)
        varied = recipe.vary_footage and rng.random() > UNCHANGED_SHARE
        distant = varied and rng.random() < recipe.distant_share
        spaces, part = self._layout(varied and not distant, rng), 0
        while spaces:
            left, top, columns, rows = spaces.pop(0)
            if varied and rng.random() < NEGATIVE_SHARE:
                image = augment.degrade(negatives.without_people((columns, rows), rng), np.inf, rng)
                density = np.zeros(Grid(columns, rows).shape, np.float32)
            else:
                image, density = self._cut(self.sources.pick(index, part, rng), (columns, rows), varied, distant, rng)
            pixels[top:, left:][: image.height, : image.width] = np.asarray(image)
            target[top // STRIDE :, left // STRIDE :][: len(density), : density.shape[1]] = density
            if recipe.vary_footage:  # What a small picture leaves free goes to the next.
                down, across = (STRIDE * cells for cells in density.shape)
                free = [[left + across, top, columns - across, down], [left, top + down, columns, rows - down]]
                spaces[:0] = [space for space in free if min(space[2:]) >= MIN_PART_PX]
            part += 1
        return pixels, target

    def _layout(self, mixed: bool, rng: np.random.Generator) -> list[list[int]]:
        """The left, top, width and height of each scene in a crop, from the back to the front.

        Mixing scenes keeps the gates, which see all of a crop, from deciding what is a head, and shows people alone.
        """
        height, width = self.recipe.crop_hw
        shares = [[0.0, 0.0, 1.0, 1.0]]
        if mixed and rng.random() < SPLICED_SHARE:
            seam = rng.uniform(0.3, 0.7)
            shares = [[0, 0, seam, 1], [seam, 0, 1, 1]]
        elif mixed and rng.random() < INSET_SHARE:
            size = rng.uniform(0.2, 0.45, 2)
            corner = rng.uniform(0, 1 - size)
            shares.append([*corner, *(corner + size)])
        whole = np.array([width, height, width, height])
        boxes = np.minimum(np.ceil(np.array(shares) * whole / STRIDE) * STRIDE, whole).astype(int)
        boxes[:, 2:] -= boxes[:, :2]
        return boxes.tolist()  # type: ignore[no-any-return]

    def _cut(
        self, source: Decoded, limit: tuple[int, int], varied: bool, distant: bool, rng: np.random.Generator
    ) -> tuple[Image.Image, Floats]:
        """A random window, no larger than `limit` once scaled, and its target."""
        full = np.array(source.pixels.shape[1::-1])
        scale = augment.random_scale(source, distant, rng) if varied else source.scale
        scale_xy = scale * augment.random_stretch(rng) if varied else scale
        size = np.clip(np.floor(full * scale_xy), 1, limit).astype(int)
        window = np.clip(np.rint(size / scale_xy), 1, full).astype(int)
        # Overshooting and clipping lets the borders, where the far crowd is, be seen as often as the middle.
        overshoot = window // 3 if self.recipe.vary_footage else np.zeros(2, int)
        corner = rng.integers(-overshoot, full - window + overshoot + 1)
        misses = source.head_px is not None or (varied and window.prod() < AIMED_BELOW_PX**2)
        if misses and len(source.heads_xy) and rng.random() < AIMED_SHARE:
            # Most small windows of a thin crowd hold nobody.
            corner = (rng.choice(source.heads_xy) - rng.random(2) * window).astype(int)
        (left, top), (columns, rows) = (corner := np.clip(corner, 0, full - window)), window
        image = Image.fromarray(source.pixels[top : top + rows, left : left + columns])
        resampling = Image.Resampling.BICUBIC if scale < 1 else Image.Resampling.BILINEAR
        image = image.resize(size.tolist(), resampling, reducing_gap=2)
        target = self._target(source, corner, window, size)
        if varied:
            if rng.random() < self.recipe.clutter_share:
                clutter.scatter(image, target, rng)
            # However far apart they stand, distant people have no resolution to spare.
            image = augment.degrade(image, 0 if distant else augment.detail_px(source) * scale, rng)
            image, target = augment.turn(image, target, source.head_px is not None, rng)
        if rng.random() < 0.5:
            # Whole cells are mirrored, so that each stays over its pixels.
            image = ImageOps.mirror(image.crop((0, 0, min(STRIDE * target.shape[1], limit[0]), image.height)))
            target = target[:, ::-1]
        return image, target

    def _target(self, source: Decoded, corner: np.ndarray, window: np.ndarray, size: np.ndarray) -> Floats:
        points_xy, grid = ((source.heads_xy - corner) * size / window).astype(np.float32), Grid(*size.tolist())
        head_px = None if source.head_px is None else source.head_px * (size / window).mean()
        with _BLAS.limit(limits=1):
            labelled = density_map(points_xy, grid.width, grid.height, self.recipe.kernel, head_px=head_px)
        ignored = 0 if source.ignored is None else _resampled(source.ignored, corner, window, grid)
        if source.taught is None:
            return np.where(ignored > 0.5, np.float32(UNKNOWN), labelled)
        taught = _resampled(source.taught, corner, window, grid) * (window.prod() / STRIDE**2 / labelled.size)
        return np.asarray(labelled + (taught - labelled) * np.maximum(ignored, TEACHER_SHARE), np.float32)


def _resampled(cells: Floats, corner: np.ndarray, window: np.ndarray, grid: Grid) -> Floats:
    box = (np.concatenate([corner, corner + window]) / STRIDE).tolist()
    return np.asarray(Image.fromarray(cells).resize(grid.shape[::-1], Image.Resampling.BILINEAR, box))
