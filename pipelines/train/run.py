"""A training run from the driver's side: check, start or resume, watch, register."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.errors import CpnetError, UsageError
from cpnet.examples import fingerprint, select_split
from cpnet.training.loop import Step, check_training, fresh_network
from cpnet.training.recipes import find_recipe
from cpnet.training.state import read_best
from cpnet.weights import SUFFIX, encode_weights, parse_weights
from pipelines import registry, storage, tracking
from pipelines.environment import cpnet_home
from pipelines.prepare import load_labelled
from pipelines.progress import progress, say
from pipelines.train.launch import fit
from pipelines.train.log import TrainingLog
from pipelines.train.worker import Task

EXPERIMENT = "cpnet-train"
SELF_CHECK_IMAGES = 8


@dataclass(frozen=True)
class Request:
    data: Sequence[str]
    recipe: str = "general"
    overrides: dict[str, Any] = field(default_factory=dict)
    """Fields of the recipe to replace."""
    init: str | None = None
    minutes: float | None = None
    fold: int | None = None
    workers: int | None = None
    register: str = "cpnet"
    out: str | None = None
    fresh: bool = False
    cameras: Cameras | None = None


@dataclass(frozen=True)
class Trained:
    reference: str
    run_id: str
    validation_mae: float | None
    unusable_inputs: int


def train(request: Request) -> Trained:
    registry.check_name(request.register)
    if request.out and not request.out.endswith(SUFFIX):
        raise UsageError(f"--out {request.out} must end in {SUFFIX}")
    find_recipe(request.recipe)
    initial = registry.resolve(request.init) if request.init else None
    data = load_labelled(request.data, request.cameras)
    training, validation = (select_split(data.examples, split, request.fold) for split in ("train", "val"))
    recipe = replace(find_recipe(request.recipe, {example.dataset for example in training}), **request.overrides)
    if initial:
        # Statistics learnt from a whole data set are better than those of a few new frames.
        recipe = replace(recipe, architecture=initial.architecture, normalisation_steps=0)
    held_out = len(validation)
    if not held_out and len(training) > 1:
        say("All frames are of one clip or camera-day, so none can validate: the last checkpoint is kept.")
        validation, recipe = training[:SELF_CHECK_IMAGES], replace(recipe, validate_every=recipe.epochs)
    check_training(recipe, training, validation, request.workers or 1)
    task = Task(initial.network() if initial else fresh_network(recipe), recipe, training, validation, request.minutes)
    origin = {
        "recipe": request.recipe,
        "data_fingerprint": fingerprint(training + validation),
        "train_images": len(training),
        "val_images": held_out,
        "init": initial.name if initial else None,
        "minutes": request.minutes,
    }
    say(f"Training on {len(training)} images with the {request.recipe} recipe; {held_out} validate.")
    with _run_folder(repr((recipe, origin, request.register)), request.fresh) as folder, _tracked(folder) as log:
        log.parameters(recipe, origin)
        best_weights, best_step, best_mae = read_best(_fit_in_view(task, request.workers, folder, log))
        seen = {example.digest for example in training + validation} | (initial.seen_images if initial else set())
        validation_mae = best_mae if held_out else None
        history = origin | {"steps": best_step, "val_mae": validation_mae, "seen_images": sorted(seen)}
        weights = encode_weights(best_weights, recipe.architecture, data.max_side, history)
        if request.out:
            storage.write(storage.canonical(request.out), weights)
        log.metrics({"best_val_mae": best_mae}, best_step)
        log.sample_maps(Counter(parse_weights(weights, "the trained model")), validation, recipe)
        reference = registry.register(weights, request.register, log.run_id)
    _warn_if_no_better_than_a_guess(task, best_mae)
    return Trained(reference, log.run_id, validation_mae, data.failures)


def _fit_in_view(task: Task, workers: int | None, folder: Path, log: TrainingLog) -> Path:
    with progress("Training") as update:

        def show(step: Step) -> None:
            log.step(step)
            update(step.done, f"step {step.number:,}, loss {step.loss:.3g}")
            if scores := step.validation:
                parts = [f"{name} {part['mae']:.1f}" for name, part in scores.get("datasets", {}).items()]
                say(f"Step {step.number:,}: validation MAE {', '.join([format(scores['mae'], '.1f'), *parts])}")

        return fit(task, workers, folder, show)


@contextmanager
def _run_folder(identity: str, fresh: bool) -> Iterator[Path]:
    """The same request gets the same folder, and so resumes. The folder goes when the run has succeeded."""
    folder = cpnet_home() / "training" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    folder.parent.mkdir(exist_ok=True)
    try:
        lock = FileLock(folder.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise CpnetError("the same training is already running") from None
    with lock:
        if fresh:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        yield folder
        shutil.rmtree(folder)


@contextmanager
def _tracked(folder: Path) -> Iterator[TrainingLog]:
    note = folder / f"run-{hashlib.sha256(tracking.tracking_uri().encode()).hexdigest()[:8]}"
    if note.exists():
        say("Resuming an unfinished run of the same training; --fresh would start over.")
        tracking.client().update_run(note.read_text(), "RUNNING")
    else:
        storage.write(str(note), tracking.start_run(EXPERIMENT).encode())
    try:
        yield TrainingLog(note.read_text())
    except BaseException as error:
        with suppress(Exception):
            tracking.client().set_terminated(note.read_text(), "FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def _warn_if_no_better_than_a_guess(task: Task, mae: float) -> None:
    guess = sum(example.count for example in task.training) / len(task.training)
    guess_mae = sum(abs(example.count - guess) for example in task.validation) / len(task.validation)
    if mae >= guess_mae:
        say(f"Warning: always answering {guess:.0f} scores as well (validation MAE {guess_mae:.1f}). Train for longer.")
