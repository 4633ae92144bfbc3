"""From the public data to a bundled model's weights. Each stage's outcome is kept, so the same call resumes."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from cpnet.errors import UsageError
from cpnet.examples import Example, select_split
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.network.architecture import LITE, Architecture
from cpnet.network.model import CPNet
from cpnet.runtime.hardware import best_device, cores, keep_freed_memory
from cpnet.runtime.quantisation import FLOAT32
from cpnet.training.crops import Crops
from cpnet.training.encoded import Decoder, EncodedCrops
from cpnet.training.loop import Trainer
from cpnet.training.recipes import find_recipe
from cpnet.training.setup import Method, Setup
from cpnet.training.state import CHECKPOINT_FILE
from cpnet.weights import Weights, encode_weights, parse_weights
from pipelines.bundle.composites import composites, read_cut_outs
from pipelines.bundle.corpus import SOURCES, examples_of, is_mislabelled
from pipelines.datasets.parquet import is_prepared, read_prepared, write_prepared
from pipelines.datasets.teacher import with_teacher

log = logging.getLogger(__name__)
CHECKPOINT_EVERY_S = 60.0
ENCODED_CROPS = 3600
# One validation image in so many is scored. On a GPU each new size is slow, and on a CPU VGG and DINOv2 are.
VALIDATION_STEP, SLOW_VALIDATION_STEP = 5, 40
# The clock ends the run. Validation MAE is mostly a few dense crowds' luck, so it does not pick the checkpoint.
ENDLESS = {"epochs": 10**6, "validate_every": 10**6}


@dataclass(frozen=True)
class Bundled:
    """How a bundled model is trained."""

    recipe: str
    on_gpu: dict[str, Any]
    on_cpu: dict[str, Any] = field(default_factory=dict)
    """What replaces the recipe's values on each."""


class Mix(NamedTuple):
    """A share of another model of the same line, to be mixed into the one that training starts from."""

    other: Weights
    share: float


WIDE_BATCH = {"normalisation_steps": 10**9}
FOR_CAMERAS = {"stray_weight": 2.0, "miscount_weight": 1.0, "clutter_share": 0.6}
MODELS = {
    "cpnet-large": Bundled(
        "large",
        FOR_CAMERAS | {"batch_size": 32, "learning_rate": 6e-4, "normalisation_steps": 500},
        {"batch_size": 16, "learning_rate": 4e-3, "weight_decay": 0.1, "train_front": False},
    ),
    "cpnet-lite": Bundled(
        "lite",
        WIDE_BATCH | FOR_CAMERAS | {"batch_size": 32, "crop_hw": (576, 576), "learning_rate": 4e-4, "hint_weight": 2.0},
        FOR_CAMERAS
        | {
            "batch_size": 8,
            "crop_hw": (448, 448),
            "learning_rate": 1.2e-4,
            "max_crop_norm": 24.0,
            "max_gradient_norm": 20.0,
            # Its gradients would take a sixth of each step.
            "frozen": ("front.blocks.0",),
        },
    ),
    "cpnet": Bundled(
        "general",
        WIDE_BATCH
        | FOR_CAMERAS
        | {"batch_size": 24, "learning_rate": 5e-4, "crop_hw": (384, 384), "train_front": True, "front_rate": 0.25},
        FOR_CAMERAS | {"learning_rate": 3e-4, "max_crop_norm": 8.0},
    ),
}


def corpus(data: str, work: Path, teacher: Weights | None) -> list[Example]:
    """Prepare each source under `work`, unless it is there already, and add the teacher's maps."""
    examples: list[Example] = []
    for name, source in SOURCES.items():
        own = _prepared(name, data, work)
        if teacher and source.is_taught:
            own = _kept(work / teacher.name / name, partial(with_teacher, own, teacher))
        # Without a teacher, these have nothing to learn from.
        examples += [example for example in own if example.taught or not example.is_unlabelled]
    return examples


def _prepared(name: str, data: str, work: Path) -> list[Example]:
    source = SOURCES[name]

    def make() -> Iterator[Example]:
        if not source.pasted_on:
            return examples_of(name, data)
        grounds = select_split(_prepared(source.pasted_on, data, work), "train")
        return composites(read_cut_outs(Path(data, source.folder)), grounds)

    return _kept(work / "prepared" / name, make)


def _kept(folder: Path, make: Callable[[], Iterator[Example]]) -> list[Example]:
    if not is_prepared(str(folder)):
        log.info(f"Preparing {folder}")
        write_prepared(str(folder), make(), DEFAULT_MAX_SIDE)
    return read_prepared(str(folder))[0]


def plan(model: str, examples: list[Example], minutes: float, initial: Weights | None, mix: Mix | None = None) -> Setup:
    """Fit a bundled model's recipe to this machine and this time."""
    bundled = MODELS[model]
    overrides: dict[str, Any] = ENDLESS | {"shares": {name: source.share for name, source in SOURCES.items()}}
    overrides |= bundled.on_cpu if best_device().type == "cpu" else bundled.on_gpu
    if initial:
        # Its normalisation stays frozen: the weights have been trained to those statistics.
        overrides["normalisation_steps"] = 0
        initial = _start(find_recipe(bundled.recipe).architecture, initial, mix)
        overrides["seed"] = initial.training["steps"]  # Or it would be shown the same crops again.
    if mix:
        # A mixed front end is steadier on new cameras, but overcounts dense crowds until the rest is trained to it.
        overrides["frozen"] = ("front",)
    setup = Setup(Method(bundled.recipe, overrides, minutes), examples, DEFAULT_MAX_SIDE, initial)
    # Left out after the split, which so stays the one that `cpnet train` makes.
    setup.training = [example for example in setup.training if not is_mislabelled(example)]
    return setup


def _start(architecture: Architecture, initial: Weights, mix: Mix | None) -> Weights:
    """The weights to start from, without the int8 ranges, which the corpus's crowds will set anew."""
    tensors, history, name = _cut_to(architecture, initial), initial.training, initial.name
    if mix:
        others = _cut_to(architecture, mix.other)
        tensors |= {key: own.lerp(others[key], mix.share) for key, own in tensors.items() if own.is_floating_point()}
        history = history | {"seen_images": sorted(initial.seen_images | mix.other.seen_images)}
        name = f"{name} with {mix.share:g} of {mix.other.name}"
    return parse_weights(encode_weights(tensors, architecture, initial.max_side, history, FLOAT32), name)


def _cut_to(architecture: Architecture, weights: Weights) -> dict[str, Tensor]:
    """Drop the layers that the architecture lacks."""
    tensors, wanted = weights.network().state_dict(), CPNet(architecture).state_dict()
    if any(name not in tensors or tensors[name].shape != tensor.shape for name, tensor in wanted.items()):
        raise UsageError(
            f"{weights.name} is another network than the one to be trained, so training cannot start from it"
        )
    return {name: tensors[name] for name in wanted}


def train(setup: Setup, minutes: float, work: Path, crops: int, teacher: Weights | None) -> Trainer:
    """Train to the end, from the checkpoint of the same training if there is one.

    Behind a frozen DINOv2, so many `crops` are encoded first, and the minutes go to the rest of the network.
    """
    keep_freed_memory()
    network, recipe = setup.network(), setup.recipe
    encoded = None
    if recipe.architecture.front == "dinov2" and not recipe.train_front:
        drawn_from = (setup.origin["data_fingerprint"], setup.origin["init"], recipe.shares, recipe.seed)
        encoded = EncodedCrops(work / "encoded" / _digest(repr(drawn_from)), crops)
        encoded.fill(network, Crops(setup.training, recipe, cache_bytes=0))
        setup.origin["crops"] = crops
    folder = work / "checkpoints" / _digest(setup.identity)
    folder.mkdir(parents=True, exist_ok=True)
    on_gpu = best_device().type == "cuda"
    is_slow = not on_gpu and recipe.architecture.front != LITE.front
    gives_hints = recipe.hint_weight and teacher and teacher.architecture.front == "dinov2"
    trainer = Trainer(
        network,
        recipe,
        setup.training,
        setup.validation[:: SLOW_VALIDATION_STEP if is_slow else VALIDATION_STEP],
        minutes=minutes,
        loader_processes=cores() - 1 if on_gpu else 0,
        feed=encoded.feed if encoded else None,
        resume_from=folder if (folder / CHECKPOINT_FILE).exists() else None,
        teacher=teacher.network() if teacher and gives_hints else None,
    )
    if encoded:
        trainer.model = Decoder(network)
    saved_at_s, losses = trainer.state.elapsed_s, []
    for step in trainer.run():
        losses.append(step.loss)
        if step.validation or trainer.state.elapsed_s - saved_at_s >= CHECKPOINT_EVERY_S:
            trainer.state.save(folder)
            log.info(f"Step {step.number:,}, {step.done:.0%} done: loss {sum(losses) / len(losses):.4f}")
            saved_at_s, losses = trainer.state.elapsed_s, []
        for name, scores in (step.validation or {}).get("datasets", {}).items():
            log.info(f"Validation on {name}: MAE {scores['mae']:.2f}, bias {scores['bias']:+.2f}")
    return trainer


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
