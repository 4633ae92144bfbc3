"""Crowd counting with CP-Net: `cpnet.load("cpnet")("crowd.jpg").count`."""

import importlib
from typing import TYPE_CHECKING, Any

from cpnet.errors import CpnetError, UnreadableError, UsageError

if TYPE_CHECKING:
    from cpnet.counter import Counter, Result, load

__version__ = "0.12.0"
DEFAULT_MODEL, LARGE_MODEL = "cpnet-lite", "cpnet-large"
__all__ = ["Counter", "CpnetError", "Result", "UnreadableError", "UsageError", "load"]


def __getattr__(name: str) -> Any:
    # Deferred, so that `cpnet --help` does not wait for NumPy.
    if name in __all__:
        return getattr(importlib.import_module("cpnet.counter"), name)
    raise AttributeError(f"module 'cpnet' has no attribute {name!r}")
