"""Orchestration: storage, Ray, MLflow and the command line, around the science in `cpnet`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipelines.calibrate.run import calibrate_cameras
    from pipelines.count.job import Execution, Footage, Model, Output
    from pipelines.count.run import count_archive
    from pipelines.report.build import build_report
    from pipelines.report.periods import read_periods
    from pipelines.report.status import read_status
    from pipelines.results.query import read_results

__all__ = [
    "Execution",
    "Footage",
    "Model",
    "Output",
    "build_report",
    "calibrate_cameras",
    "count_archive",
    "read_periods",
    "read_results",
    "read_status",
]
_MODULES = {
    "calibrate_cameras": "calibrate.run",
    "count_archive": "count.run",
    "build_report": "report.build",
    "read_periods": "report.periods",
    "read_status": "report.status",
    "read_results": "results.query",
}


def __getattr__(name: str) -> Any:
    # Deferred, so that `cpnet --help` waits for none of them.
    if name in __all__:
        return getattr(importlib.import_module(f"pipelines.{_MODULES.get(name, 'count.job')}"), name)
    raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
