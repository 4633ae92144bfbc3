"""From the public data to a bundled model's weights. Each stage's outcome is kept, so the same call resumes."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpnet.examples import Example
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.runtime.hardware import best_device, cores, keep_freed_memory
from cpnet.training.loop import Trainer
from cpnet.training.setup import Method, Setup
from cpnet.training.state import CHECKPOINT_FILE
from cpnet.weights import Weights
from pipelines.bundle.corpus import SOURCES, examples_of
from pipelines.datasets.parquet import is_prepared, read_prepared, write_prepared
from pipelines.datasets.teacher import with_teacher

log = logging.getLogger(__name__)
CHECKPOINT_EVERY_S = 60.0
# The clock ends the run. Validation MAE is mostly a few dense crowds' luck, so it does not pick the checkpoint.
ENDLESS = {"epochs": 10**6, "validate_every": 10**6}


@dataclass(frozen=True)
class Bundled:
    """How a bundled model is trained."""

    recipe: str
    on_gpu: dict[str, Any]
    """What replaces the recipe's values there."""


WIDE_BATCH = {"normalisation_steps": 10**9}
MODELS = {
    "cpnet-large": Bundled("large", {"batch_size": 16, "learning_rate": 4e-4, "normalisation_steps": 500}),
    "cpnet-lite": Bundled("lite", WIDE_BATCH | {"batch_size": 48, "learning_rate": 1e-3}),
    "cpnet": Bundled(
        "general",
        WIDE_BATCH
        | {"batch_size": 24, "learning_rate": 8e-4, "crop_hw": (384, 384), "train_front": True, "front_rate": 0.25},
    ),
}


def corpus(data: str, work: Path, teacher: Weights | None) -> list[Example]:
    """Prepare each source under `work`, unless it is there already, and add the teacher's maps."""
    examples = []
    for name, source in SOURCES.items():
        own = _kept(work / "prepared" / name, lambda: examples_of(name, data))  # noqa: B023 (called at once)
        if teacher and source.is_taught:
            own = _kept(work / teacher.name / name, lambda: with_teacher(own, teacher))  # noqa: B023
        # Without a teacher, these have nothing to learn from.
        examples += [example for example in own if example.taught or not example.is_unlabelled]
    return examples


def _kept(folder: Path, make: Callable[[], Iterator[Example]]) -> list[Example]:
    if not is_prepared(str(folder)):
        log.info(f"Preparing {folder}")
        write_prepared(str(folder), make(), DEFAULT_MAX_SIDE)
    return read_prepared(str(folder))[0]


def plan(model: str, examples: list[Example], minutes: float, initial: Weights | None) -> Setup:
    """Fit a bundled model's recipe to this machine and this time."""
    bundled = MODELS[model]
    overrides = ENDLESS | {"shares": {name: source.share for name, source in SOURCES.items()}}
    overrides |= bundled.on_gpu if best_device().type == "cuda" and not initial else {}
    return Setup(Method(bundled.recipe, overrides, minutes), examples, DEFAULT_MAX_SIDE, initial)


def train(setup: Setup, minutes: float, work: Path) -> Trainer:
    """Train to the end, from the checkpoint of the same training if there is one."""
    keep_freed_memory()
    folder = work / "checkpoints" / hashlib.sha256(setup.identity.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(
        setup.network(),
        setup.recipe,
        setup.training,
        setup.validation,
        minutes=minutes,
        loader_processes=cores() - 1 if best_device().type == "cuda" else 0,
        resume_from=folder if (folder / CHECKPOINT_FILE).exists() else None,
    )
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
