"""A training run from the driver's side: check, start or resume, watch, register."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.errors import CpnetError, UsageError
from cpnet.training.loop import Step, check_training
from cpnet.training.recipes import find_recipe
from cpnet.training.setup import Method, Setup
from cpnet.training.state import read_best
from cpnet.weights import SUFFIX, parse_weights
from pipelines import storage
from pipelines.cluster.connection import given_cluster
from pipelines.cluster.environment import cpnet_home
from pipelines.cluster.nodes import Cluster
from pipelines.cluster.sharing import require_shared
from pipelines.cluster.sizing import size_training
from pipelines.datasets.parquet import stored_files
from pipelines.datasets.preparation import load_labelled
from pipelines.models import registry, tracking
from pipelines.progress import progress
from pipelines.train.launch import fit
from pipelines.train.record import TrainingRecord
from pipelines.train.worker import Task

log = logging.getLogger(__name__)
EXPERIMENT = "cpnet-train"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to train on, how, and where the model goes."""

    data: Sequence[str]
    method: Method = field(default_factory=Method)
    init: str | None = None
    cameras: Cameras | None = None
    register: str = "cpnet"
    out: str | None = None
    workers: int | None = None
    checkpoints: str | None = None
    fresh: bool = False


@dataclass(frozen=True)
class Trained:
    """A finished training's registered model and MLflow run."""

    reference: str
    run_id: str
    validation_mae: float | None
    unusable_inputs: int


def train(request: Request) -> Trained:
    """Train a model on Ray and register it, resuming an unfinished run of the same request."""
    registry.check_name(request.register)
    if request.out and not request.out.endswith(SUFFIX):
        raise UsageError(f"--out {request.out} must end in {SUFFIX}")
    find_recipe(request.method.recipe)
    with given_cluster() as cluster:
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
    setup = Setup(request.method, data.examples, data.max_side, initial)
    recipe, training, validation = setup.recipe, setup.training, setup.validation
    check_training(recipe, training, validation, request.workers or 1)
    task = Task(setup.network(), recipe, training, validation, request.method.minutes)
    log.info(
        "Training on %d images with the %s recipe; %d validate.", len(training), request.method.recipe, setup.held_out
    )
    require_shared(stored_files(training + validation))
    with _run_folder(f"({setup.identity}, {request.register!r})", request) as folder, _tracked(folder) as record:
        record.parameters(recipe, setup.origin)
        with tempfile.NamedTemporaryFile() as checkpoint:
            storage.filesystem(folder).get_file(_fit_in_view(task, request.workers, folder, record), checkpoint.name)
            best_weights, best_step, best_mae = read_best(Path(checkpoint.name))
        weights = setup.weights_file(best_weights, best_step, best_mae)
        if request.out:
            storage.write(storage.canonical(request.out), weights)
        record.metrics({"best_val_mae": best_mae}, best_step)
        record.sample_maps(Counter(parse_weights(weights, "the trained model")), validation, recipe)
        reference = registry.register(weights, request.register, record.run_id)
    _warn_if_no_better_than_a_guess(task, best_mae)
    return Trained(reference, record.run_id, best_mae if setup.held_out else None, data.failures)


def _fit_in_view(task: Task, workers: int | None, folder: str, record: TrainingRecord) -> str:
    with progress("Training") as update:

        def show(step: Step) -> None:
            record.step(step)
            update(step.done, f"step {step.number:,}, loss {step.loss:.3g}")
            if scores := step.validation:
                parts = [f"{name} {part['mae']:.1f}" for name, part in scores.get("datasets", {}).items()]
                log.info(f"Step {step.number:,}: validation MAE {', '.join([format(scores['mae'], '.1f'), *parts])}")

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
def _tracked(folder: str) -> Iterator[TrainingRecord]:
    note = f"{folder}/run-{hashlib.sha256(tracking.tracking_uri().encode()).hexdigest()[:8]}"
    if run_id := (storage.read_if_there(note) or b"").decode():
        log.info("Resuming an unfinished run of the same training; --fresh would start over.")
    if not (run_id and _reopened(run_id)):
        storage.write(note, (run_id := tracking.start_run(EXPERIMENT)).encode())
    try:
        yield TrainingRecord(run_id)
    except BaseException as error:
        with suppress(Exception):
            tracking.client().set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def _reopened(run_id: str) -> bool:
    """Someone may have tidied the unfinished run away. Its checkpoint is no worse for that."""
    from mlflow.exceptions import MlflowException

    try:
        tracking.client().update_run(run_id, "RUNNING")
    except MlflowException as error:
        if error.error_code not in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST"):
            raise
        return False
    return True


def _warn_if_no_better_than_a_guess(task: Task, mae: float) -> None:
    guess = sum(example.count for example in task.training) / len(task.training)
    guess_mae = sum(abs(example.count - guess) for example in task.validation) / len(task.validation)
    if mae >= guess_mae:
        log.warning(
            f"Warning: always answering {guess:.0f} scores as well (validation MAE {guess_mae:.1f}). Train for longer."
        )
