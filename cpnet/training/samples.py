"""The endless, numbered sequence of training crops."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import Dataset

from cpnet.density import density_map
from cpnet.examples import Example
from cpnet.images import Floats, Pixels
from cpnet.training import augment
from cpnet.training.recipes import Recipe

BLANK_SHARE = 0.02


class Samples(Dataset[tuple[Pixels, Floats]]):
    """Sample n depends on the seed and n alone, so neither resuming nor the number of workers changes it."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe) -> None:
        self.examples = examples
        self.recipe = recipe

    def __getitem__(self, index: int) -> tuple[Pixels, Floats]:
        recipe = self.recipe
        epoch, place = divmod(index, len(self.examples))
        order = np.random.default_rng([recipe.seed, 0, epoch]).permutation(len(self.examples))
        rng = np.random.default_rng([recipe.seed, 1, index])
        height, width = recipe.crop_hw
        if recipe.vary_footage and rng.random() < BLANK_SHARE:
            image, points_xy = augment.blank_frame((width, height), rng), np.zeros((0, 2), np.float32)
        else:
            image, points_xy = self._cut(self.examples[order[place]], rng)
        # Targets are drawn before padding, so that no head's mass falls on the padding.
        target = density_map(points_xy, image.width, image.height, recipe.kernel)
        grid = density_map(points_xy[:0], width, height, recipe.kernel)
        grid[: target.shape[0], : target.shape[1]] = target
        return np.array(image.crop((0, 0, width, height))), grid

    def _cut(self, example: Example, rng: np.random.Generator) -> tuple[Image.Image, Floats]:
        """A random window of the example, no larger than the crop, and all its heads in that window's pixels."""
        scale = augment.random_scale(rng) if self.recipe.vary_footage else 1.0
        pixels, heads_xy = example.seen()
        full = np.array(pixels.shape[1::-1])
        size = np.clip(np.floor(full * scale), 1, self.recipe.crop_hw[::-1]).astype(int)
        window = np.minimum(np.rint(size / scale), full).astype(int)
        corner = rng.integers(full - window + 1)
        box = (*corner.tolist(), *(corner + window).tolist())
        image = Image.fromarray(pixels).crop(box).resize(size.tolist(), Image.Resampling.BICUBIC)
        points_xy = ((heads_xy - corner) * size / window).astype(np.float32)
        if rng.random() < 0.5:
            image = ImageOps.mirror(image)
            points_xy[:, 0] = image.width - points_xy[:, 0]
        return augment.degrade(image, rng) if self.recipe.vary_footage else image, points_xy
