"""Settings that come from the environment, so that they reach every process of a job."""

import math
import os

from cpnet.errors import UsageError

DEVICE = "CPNET_DEVICE"
DEVICES = ("auto", "cpu", "cuda")


def seconds_from(variable: str, default: float) -> float:
    """Return the seconds that a variable gives."""
    text = os.environ.get(variable) or str(default)
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"{variable} must be a number of seconds, not {text!r}")


def wanted_device() -> str:
    """Return auto, cpu or cuda."""
    if (device := os.environ.get(DEVICE) or "auto") not in DEVICES:
        raise UsageError(f"{DEVICE} must be one of {', '.join(DEVICES)}, not {device!r}")
    return device
