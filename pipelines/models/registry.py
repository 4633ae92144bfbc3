"""Models in MLflow's registry. MLflow is imported only when a reference needs it."""

import re
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cpnet
from cpnet.errors import UsageError, describe
from cpnet.weights import Weights, parse_weights, read_weights
from pipelines import storage
from pipelines.models import tracking

WEIGHTS_FILE = "model.safetensors"
MODEL_NAME = r"[^/@:\s]+(?: [^/@:\s]+)*"
SERVING_REQUIREMENTS = (
    *("mlflow", "torch", "openvino", "onnx", "numpy", "pandas", "pillow", "safetensors", "shapely", "simplejpeg"),
    *("filelock", "platformdirs", "huggingface_hub"),
)


def resolve(reference: str) -> Weights:
    """The weights of a bundled name, a .safetensors file, models:/NAME/VERSION or models:/NAME@ALIAS."""
    if not reference.startswith("models:"):
        return read_weights(reference)
    match = re.fullmatch(rf"models:/({MODEL_NAME})(?:/(\d+|latest)|@([\w-]+))", reference)
    if not match:
        raise UsageError(f"{reference} is not of the form models:/NAME/VERSION or models:/NAME@ALIAS")
    tracker = tracking.client()
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    name, number, alias = match.groups()
    try:
        if "latest" in (number, alias):
            number = max((int(own.version) for own in _versions(name)), default=1)
        elif alias:
            number = tracker.get_model_version_by_alias(name, alias).version
        tracker.get_model_version(name, number)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise UsageError(f"{reference} is not in the registry: {describe(error)}") from error
    pinned = f"models:/{name}/{number}"
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(download_artifacts(pinned, dst_path=folder), "artifacts", WEIGHTS_FILE)
        if not weights.exists():
            raise UsageError(f"{pinned} is not a cpnet model")
        return parse_weights(weights.read_bytes(), pinned)


def export_onnx(reference: str, out: str) -> Weights:
    """Write a model to `out` as float32 ONNX, and return its weights."""
    from cpnet.runtime.graph import to_onnx

    storage.write(storage.canonical(out), to_onnx(weights := resolve(reference), standalone=True))
    return weights


def check_name(name: str) -> None:
    """Raise UsageError if a model cannot be registered under this name."""
    if not re.fullmatch(MODEL_NAME, name):
        raise UsageError(f"{name!r} cannot be a model's name: it must not be empty or hold '/', '@' or ':'")


def is_registered(name: str) -> bool:
    """Tell whether the registry has a model of this name. Unity Catalog cannot search for one."""
    tracker = tracking.client()
    from mlflow.exceptions import MlflowException

    try:
        return bool(tracker.get_registered_model(name))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _versions(name: str) -> list[Any]:
    """By the one filter that Unity Catalog accepts too."""
    return list(tracking.client().search_model_versions(f"name={name!r}"))


def register(weights: bytes, name: str, run_id: str) -> str:
    """Log the weights as a pyfunc model of the run, as a new version of `name`. Returns its reference."""
    tracker = tracking.client()
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    is_new = not is_registered(name)
    if earlier := [own for own in ([] if is_new else _versions(name)) if own.run_id == run_id]:
        # The run was killed just after this step.
        tracker.set_terminated(run_id)
        return f"models:/{earlier[0].name}/{earlier[0].version}"
    outputs = [ColSpec("double", "count"), ColSpec("long", "width"), ColSpec("long", "height")]
    signature = ModelSignature(Schema([ColSpec("binary", "image")]), Schema([*outputs, ColSpec("string", "flags")]))
    mlflow.set_experiment(experiment_id=tracker.get_run(run_id).info.experiment_id)
    with tempfile.TemporaryDirectory() as folder, mlflow.start_run(run_id), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # An example would store a user's picture.
        Path(folder, WEIGHTS_FILE).write_bytes(weights)
        # The model carries cpnet's source, as no package index has it.
        ignored = shutil.ignore_patterns("bundled", "__pycache__")
        shutil.copytree(Path(cpnet.__file__).parent, Path(folder, "source", "cpnet"), ignore=ignored)
        logged = mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"weights": str(Path(folder, WEIGHTS_FILE)), "source": str(Path(folder, "source"))},
            signature=signature,
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in SERVING_REQUIREMENTS],
        )
    if is_new:
        tracker.create_registered_model(name)
    registered = tracker.create_model_version(name, logged.model_uri, run_id, model_id=logged.model_id)
    return f"models:/{name}/{registered.version}"
