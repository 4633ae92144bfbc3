"""Where cpnet keeps its state, and the settings that keep its libraries off the network."""

import os
from pathlib import Path

QUIET_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # MLflow's own defaults wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def quieten_libraries() -> None:
    """Switch off Ray's and MLflow's telemetry and chatter, unless the user has set those variables."""
    for name, value in QUIET_DEFAULTS.items():
        os.environ.setdefault(name, value)


def ray_address() -> str | None:
    """The cluster to use, or None to embed one. `ray job submit` sets it for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def cpnet_home() -> Path:
    """Return the folder for cpnet's state, creating it if need be."""
    import platformdirs

    home = Path(os.environ.get("CPNET_HOME") or platformdirs.user_data_dir("cpnet")).expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    return home
