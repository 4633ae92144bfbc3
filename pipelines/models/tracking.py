"""The MLflow tracking store: MLFLOW_TRACKING_URI, or SQLite under CPNET_HOME. MLflow is imported on first use."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from filelock import FileLock

from pipelines.cluster.environment import cpnet_home, quieten_libraries

if TYPE_CHECKING:
    from mlflow import MlflowClient


def tracking_uri() -> str:
    """Return the tracking store's URI."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{cpnet_home() / 'mlflow.db'}"


def client() -> MlflowClient:
    """Return a client of the tracking store. Call it before importing from MLflow, as it quietens that first."""
    quieten_libraries()
    import mlflow

    mlflow.set_tracking_uri(tracking_uri())
    # The first client creates the database's tables, which two processes must not do at once.
    with FileLock(cpnet_home() / "mlflow.lock"):
        return mlflow.MlflowClient()


def start_run(experiment: str, started_s: float | None = None) -> str:
    """Start a run, creating its experiment if need be, and return its id."""
    tracker = client()
    if tracking_uri().startswith("databricks"):  # There, an experiment's name is a path in the workspace.
        experiment = f"/Shared/{experiment}"
    if found := tracker.get_experiment_by_name(experiment):
        experiment_id = found.experiment_id
    else:
        # A server places artifacts itself; a bare database would put them in the working directory.
        served = tracking_uri().startswith(("http", "databricks"))
        location = None if served else (cpnet_home() / "artifacts" / experiment).as_uri()
        experiment_id = tracker.create_experiment(experiment, location)
    return str(tracker.create_run(experiment_id, int((started_s or time.time()) * 1000)).info.run_id)


type Point = tuple[str, float, int, int]
"""A metric's name and value, with its time in milliseconds and its step."""


def points(metrics: Mapping[str, float], step: int = 0) -> list[Point]:
    """Stamp metrics with the time. A data set may be named after any folder, and MLflow refuses most punctuation."""
    return [(re.sub(r"[^\w.-]", "_", name), value, int(time.time() * 1000), step) for name, value in metrics.items()]


def log_batch(run_id: str, metrics: Iterable[Point] = (), parameters: Mapping[str, object] | None = None) -> None:
    """Add metrics and parameters to a run."""
    tracker = client()
    from mlflow.entities import Metric, Param

    named = [Param(name, str(value)) for name, value in (parameters or {}).items()]
    tracker.log_batch(run_id, [Metric(*point) for point in metrics], named)
