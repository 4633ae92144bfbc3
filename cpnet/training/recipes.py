"""Named ways to train."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cpnet.errors import UsageError
from cpnet.maps.density import Kernel
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.network.architecture import ABLATIONS, LARGE, LITE, Architecture


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides how a network is trained. The defaults are the paper's."""

    architecture: Architecture = field(default_factory=Architecture)
    imagenet_front: bool = True
    train_front: bool = True
    """Otherwise only its last convolution is trained, which takes no gradient through the others."""
    frozen: tuple[str, ...] = ()
    """The names of further modules that are not trained."""
    crop_hw: tuple[int, int] = (256, 256)
    vary_footage: bool = False
    """Beyond crops and flips: other scales, colours, blur, compression, and blank frames."""
    distant_share: float = 0.0
    """Of varied crops, those that are a mosaic of pictures as if seen from far away."""
    clutter_share: float = 0.0
    """Of varied pictures, those that get drawn street furniture."""
    shares: Mapping[str, float] | None = None
    """By data set, how often a crop draws on it. Without these, each image has its turn."""
    kernel: Kernel = field(default_factory=Kernel)
    loss: Literal["euclidean-ssim", "poisson"] = "euclidean-ssim"
    stray_weight: float = 0.0
    """How much more a person costs who is predicted far from any head."""
    miscount_weight: float = 0.0
    """Of the counts' absolute error, beside the loss."""
    hint_weight: float = 0.0
    """Of the features of a teacher, where the training is given one."""
    batch_size: int = 4
    """Crops per optimiser step, over all workers."""
    epochs: int = 500
    """An epoch is one crop of each training image."""
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: float = 1e-4
    front_rate: float = 1.0
    """The front end's learning rate, as a share of the rest's."""
    schedule: Literal["exponential", "cosine"] = "exponential"
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    max_crop_norm: float | None = None
    """The same for each crop's own gradient, in one process on a CPU. Small batches need it against rare, huge ones."""
    normalisation_steps: int = 200
    """Batch normalisation is frozen after this many steps, or after 30% of a shorter run."""
    validate_every: int = 5
    """Epochs between validations, each of which is also a checkpoint."""
    mixed_precision: bool = True
    seed: int = 0


PAPER = Recipe()
GENERAL = Recipe(
    architecture=Architecture(doubles_up_to_px=512),
    train_front=False,
    vary_footage=True,
    distant_share=0.13,
    kernel=Kernel(sigma_px=8.0),
    loss="poisson",
    batch_size=8,
    epochs=80,
    optimiser="muon",
    learning_rate=4e-4,
    schedule="cosine",
    weight_decay=0.05,
    # Only against blow-ups. The largest gradients come from missed crowds, so tighter clipping undercounts.
    max_gradient_norm=10.0,
    validate_every=16,
)
# MobileNet sees far. Trained on smaller crops, it overcounts dense crowds once it has a whole image's context.
FOR_MOBILENET: dict[str, Any] = {"train_front": True, "crop_hw": (512, 512), "batch_size": 6}
# Its statistics are ImageNet's, which are better than those of a few crops.
LIGHT = replace(GENERAL, **FOR_MOBILENET, architecture=LITE, learning_rate=2.5e-4, epochs=100, normalisation_steps=0)
# A crop is one tile.
FOR_DINO: dict[str, Any] = {"train_front": True, "crop_hw": (432, 432), "batch_size": 4}
TEACHER = replace(GENERAL, **FOR_DINO, architecture=LARGE, learning_rate=2e-4, stray_weight=3.0)
BY_FRONT = {LITE.front: FOR_MOBILENET, LARGE.front: FOR_DINO}
TINY = replace(
    GENERAL,
    architecture=Architecture(front_width_divisor=8, branch_width=8, regression_widths=(16, 16)),
    imagenet_front=False,
    train_front=True,
    vary_footage=False,
    crop_hw=(96, 96),
    kernel=Kernel(sigma_px=3.0, adaptive=False),
    epochs=40,
    optimiser="adam",
    learning_rate=5e-3,
)
FINE_TUNE = replace(GENERAL, distant_share=0.0, epochs=150, learning_rate=2e-4, validate_every=50)
RECIPES = {
    "general": GENERAL,
    "lite": LIGHT,
    "large": TEACHER,
    "fine-tune": FINE_TUNE,
    "paper": PAPER,
    "tiny": TINY,
}

PAPER_BY_DATASET = {
    "shanghaitech-b": replace(PAPER, crop_hw=(512, 512), kernel=Kernel(adaptive=False)),
    "worldexpo": replace(PAPER, crop_hw=(512, 672), batch_size=8, kernel=Kernel(sigma_px=3.0, adaptive=False)),
}


def find_recipe(name: str, datasets: Collection[str] = ()) -> Recipe:
    """Look up a recipe by name. The paper's has a crop and batch size for each data set."""
    paper = PAPER_BY_DATASET.get(next(iter(datasets)), PAPER) if len(datasets) == 1 else PAPER
    recipes = RECIPES | {"paper": paper} | {key: replace(paper, architecture=own) for key, own in ABLATIONS.items()}
    if name not in recipes:
        raise UsageError(f"no recipe is called {name!r}; choose from {', '.join(recipes)}")
    return recipes[name]


def adjusted(
    recipe: Recipe, overrides: Mapping[str, Any], initial: Architecture | None = None, max_side: int = DEFAULT_MAX_SIDE
) -> Recipe:
    """Apply a user's changes to a recipe, and fit it to the model that it starts from and to the data's size cap."""
    if initial:
        own = {} if recipe.train_front else BY_FRONT.get(initial.front, {})
        # Statistics learnt from a whole data set are better than those of a few new frames.
        recipe = replace(recipe, **own, architecture=initial, normalisation_steps=0)
    recipe = replace(recipe, architecture=recipe.architecture.under_cap(max_side))
    if "batch_size" in overrides:
        # The square root keeps the noise of a step's update the same under Adam and Muon.
        growth = math.sqrt(overrides["batch_size"] / recipe.batch_size)
        recipe = replace(recipe, learning_rate=recipe.learning_rate * growth)
    return replace(recipe, **overrides)
