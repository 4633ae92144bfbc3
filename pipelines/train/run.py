"""A training run from the driver's side: check, start or resume, watch, register."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.errors import CpnetError, UsageError
from cpnet.examples import fingerprint, select_split
from cpnet.training.loop import Step, check_training, fresh_network
from cpnet.training.product import weights_file
from cpnet.training.recipes import adjusted, find_recipe
from cpnet.training.state import read_best
from cpnet.weights import SUFFIX, parse_weights
from pipelines import registry, storage, tracking
from pipelines.cluster import Cluster, ray_cluster
from pipelines.environment import cpnet_home, ray_address
from pipelines.prepare import load_labelled
from pipelines.prepared import stored_files
from pipelines.progress import progress, say
from pipelines.sharing import require_shared
from pipelines.train.launch import fit
from pipelines.train.log import TrainingLog
from pipelines.train.sizing import size_training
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
    checkpoints: str | None = None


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
    with ray_cluster() if ray_address() else nullcontext() as cluster:
        if cluster:
            _check_cluster(cluster, request)
        return _train(request)


def _check_cluster(cluster: Cluster, request: Request) -> None:
    if request.workers:
        size_training(cluster, request.workers, request.workers)
    if (store := tracking.tracking_uri()).startswith("sqlite:"):
        require_shared(writes=[store.removeprefix("sqlite:///")], remedy="set MLFLOW_TRACKING_URI to an MLflow server")
    require_shared(writes=[_checkpoints(request)], remedy="give --checkpoints s3://..., or set CPNET_CHECKPOINTS")
    require_shared(writes=[request.out])


def _checkpoints(request: Request) -> str:
    return storage.canonical(request.checkpoints or str(cpnet_home() / "training"))


def _train(request: Request) -> Trained:
    initial = registry.resolve(request.init) if request.init else None
    data = load_labelled(request.data, request.cameras)
    training, validation = (select_split(data.examples, split, request.fold) for split in ("train", "val"))
    recipe = find_recipe(request.recipe, {example.dataset for example in training})
    recipe = adjusted(recipe, request.overrides, initial.architecture if initial else None, data.max_side)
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
    require_shared(stored_files(training + validation))
    with _run_folder(repr((recipe, origin, request.register)), request) as folder, _tracked(folder) as log:
        log.parameters(recipe, origin)
        with tempfile.NamedTemporaryFile() as checkpoint:
            storage.filesystem(folder).get_file(_fit_in_view(task, request.workers, folder, log), checkpoint.name)
            best_weights, best_step, best_mae = read_best(Path(checkpoint.name))
        validation_mae = best_mae if held_out else None
        history = origin | {"steps": best_step, "val_mae": validation_mae}
        splits = (training, validation)
        weights = weights_file(best_weights, recipe.architecture, data.max_side, history, splits, initial)
        if request.out:
            storage.write(storage.canonical(request.out), weights)
        log.metrics({"best_val_mae": best_mae}, best_step)
        log.sample_maps(Counter(parse_weights(weights, "the trained model")), validation, recipe)
        reference = registry.register(weights, request.register, log.run_id)
    _warn_if_no_better_than_a_guess(task, best_mae)
    return Trained(reference, log.run_id, validation_mae, data.failures)


def _fit_in_view(task: Task, workers: int | None, folder: str, log: TrainingLog) -> str:
    with progress("Training") as update:

        def show(step: Step) -> None:
            log.step(step)
            update(step.done, f"step {step.number:,}, loss {step.loss:.3g}")
            if scores := step.validation:
                parts = [f"{name} {part['mae']:.1f}" for name, part in scores.get("datasets", {}).items()]
                say(f"Step {step.number:,}: validation MAE {', '.join([format(scores['mae'], '.1f'), *parts])}")

        return fit(task, workers, folder, show)


@contextmanager
def _run_folder(identity: str, request: Request) -> Iterator[str]:
    """The same request gets the same folder, and so resumes. The folder goes when the run has succeeded."""
    name = hashlib.sha256(identity.encode()).hexdigest()[:16]
    folder = f"{_checkpoints(request)}/{name}"

    def clear() -> None:
        with suppress(FileNotFoundError):
            storage.filesystem(folder).rm(folder, recursive=True)

    try:
        lock = FileLock(cpnet_home() / "training" / f"{name}.lock").acquire(timeout=0)
    except Timeout:
        raise CpnetError("the same training is already running") from None
    with lock:
        if request.fresh:
            clear()
        yield folder
        clear()


@contextmanager
def _tracked(folder: str) -> Iterator[TrainingLog]:
    note = f"{folder}/run-{hashlib.sha256(tracking.tracking_uri().encode()).hexdigest()[:8]}"
    if storage.filesystem(note).exists(note):
        say("Resuming an unfinished run of the same training; --fresh would start over.")
        tracking.client().update_run(run_id := storage.read(note).decode(), "RUNNING")
    else:
        storage.write(note, (run_id := tracking.start_run(EXPERIMENT)).encode())
    try:
        yield TrainingLog(run_id)
    except BaseException as error:
        with suppress(Exception):
            tracking.client().set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def _warn_if_no_better_than_a_guess(task: Task, mae: float) -> None:
    guess = sum(example.count for example in task.training) / len(task.training)
    guess_mae = sum(abs(example.count - guess) for example in task.validation) / len(task.validation)
    if mae >= guess_mae:
        say(f"Warning: always answering {guess:.0f} scores as well (validation MAE {guess_mae:.1f}). Train for longer.")
