"""The MLflow tracking store: MLFLOW_TRACKING_URI, or SQLite under CPNET_HOME."""

import os
import time

import mlflow
from filelock import FileLock
from mlflow import MlflowClient

from pipelines.environment import cpnet_home


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{cpnet_home() / 'mlflow.db'}"


def client() -> MlflowClient:
    mlflow.set_tracking_uri(tracking_uri())
    # The first client creates the database's tables, which two processes must not do at once.
    with FileLock(cpnet_home() / "mlflow.lock"):
        return MlflowClient()


def start_run(experiment: str, started_s: float | None = None) -> str:
    """Returns the run's id."""
    tracker = client()
    if found := tracker.get_experiment_by_name(experiment):
        experiment_id = found.experiment_id
    else:
        # A server places artifacts itself; a bare database would put them in the working directory.
        served = tracking_uri().startswith(("http", "databricks"))
        location = None if served else (cpnet_home() / "artifacts" / experiment).as_uri()
        experiment_id = tracker.create_experiment(experiment, location)
    return str(tracker.create_run(experiment_id, int((started_s or time.time()) * 1000)).info.run_id)
