"""Converted models on disk, so that a machine converts each model once and later runs need not import torch."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from cpnet.weights import Weights

PACKAGE = Path(__file__).parents[1]
CONVERTER_SOURCES = ("architecture.py", "network/*.py", "runtime/graph.py")
CONVERTER = b"".join(path.read_bytes() for pattern in CONVERTER_SOURCES for path in sorted(PACKAGE.glob(pattern)))
KEPT_MODELS = 16
DIGEST_BYTES = 32


def converted(weights: Weights, int8: bool) -> bytes:
    """The model as ONNX."""
    home = os.environ.get("CPNET_HOME")
    folder = Path(home, "converted").expanduser() if home else platformdirs.user_cache_path("cpnet")
    key = hashlib.sha256(CONVERTER + weights.content + repr((int8, weights.calibration)).encode())
    path = folder / f"{key.hexdigest()[:32]}.graph"
    graph = _read(path)
    with suppress(OSError):  # With a full or read-only disk, every run converts.
        if not graph:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not (graph := _read(path)):
                    graph = _convert(weights, int8)
                    path.write_bytes(hashlib.sha256(graph).digest() + graph)
                    for old in sorted(folder.glob("*.graph"), key=os.path.getmtime)[:-KEPT_MODELS]:
                        old.unlink()
    return graph or _convert(weights, int8)


def _read(path: Path) -> bytes | None:
    """None for a file that is missing, half written or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]:
            return content[DIGEST_BYTES:]
    return None


def _convert(weights: Weights, int8: bool) -> bytes:
    from cpnet.runtime.graph import to_onnx

    return to_onnx(weights, int8)
