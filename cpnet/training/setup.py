"""What a training is made of, from the choice of its images to its weights file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from cpnet.examples import Example, fingerprint, select_split
from cpnet.network.model import CPNet
from cpnet.runtime.quantisation import FLOAT32, choose_quantisation
from cpnet.training.loop import fresh_network
from cpnet.training.recipes import adjusted, find_recipe
from cpnet.weights import Weights, encode_weights, parse_weights

log = logging.getLogger(__name__)
SELF_CHECK_IMAGES = 8


@dataclass(frozen=True)
class Method:
    """How to train: a recipe by name, with a user's changes."""

    recipe: str = "general"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the recipe to replace."""
    minutes: float | None = None
    fold: int | None = None


class Setup:
    """A checked training: its splits, its final recipe and the model that it starts from."""

    def __init__(self, method: Method, examples: Sequence[Example], max_side: int, initial: Weights | None) -> None:
        self._max_side, self._initial = max_side, initial
        self.training, self.validation = (select_split(examples, split, method.fold) for split in ("train", "val"))
        recipe = find_recipe(method.recipe, {example.dataset for example in self.training})
        self.recipe = adjusted(recipe, method.overrides, initial.architecture if initial else None, max_side)
        self.held_out = len(self.validation)
        if not self.held_out and len(self.training) > 1:
            log.warning("All frames are of one clip or camera-day, so none can validate: the last checkpoint is kept.")
            self.validation = self.training[:SELF_CHECK_IMAGES]
            self.recipe = replace(self.recipe, validate_every=self.recipe.epochs)
        self.origin = {
            "recipe": method.recipe,
            "data_fingerprint": fingerprint(self.training + self.validation),
            "train_images": len(self.training),
            "val_images": self.held_out,
            "init": initial.name if initial else None,
            "minutes": method.minutes,
        }

    @property
    def identity(self) -> str:
        """The same for trainings that can resume each other. Checkpoints are stored under its hash."""
        return f"{self.recipe!r}, {self.origin!r}"

    def network(self) -> CPNet:
        """Build the network that training starts from."""
        return self._initial.network() if self._initial else fresh_network(self.recipe)

    def weights_file(self, tensors: Mapping[str, Tensor], step: int, mae: float | None) -> bytes:
        """Encode a checkpoint's weights, with their quantisation and a record of every image that they have seen."""
        initial = self._initial
        seen = {example.digest for example in self.training + self.validation}.union(
            initial.seen_images if initial else ()
        )
        history = self.origin | {"steps": step, "val_mae": mae if self.held_out else None, "seen_images": sorted(seen)}
        described = (tensors, self.recipe.architecture, self._max_side, history)
        trained = parse_weights(encode_weights(*described), "the trained model")
        earlier = initial.quantisation if initial else FLOAT32
        return encode_weights(*described, choose_quantisation(trained, self.validation, self.training, earlier))
