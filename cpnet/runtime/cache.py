"""Converted models on disk, so that a machine converts each model once and later runs need not import torch."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

log = logging.getLogger(__name__)
PACKAGE = Path(__file__).parents[1]
CONVERTER_SOURCES = ("maps/grid.py", "network/*.py", "runtime/*.py", "weights.py")
CONVERTER = b"".join(path.read_bytes() for pattern in CONVERTER_SOURCES for path in sorted(PACKAGE.glob(pattern)))
KEPT_MODELS = 16
DIGEST_BYTES = 32


def converted(identity: bytes, convert: Callable[[], bytes]) -> bytes:
    """Return what `convert` does, from the cache if it can. That must depend on `identity` and our code alone."""
    home = os.environ.get("CPNET_HOME")
    folder = Path(home, "converted").expanduser() if home else platformdirs.user_cache_path("cpnet")
    path = folder / f"{hashlib.sha256(CONVERTER + identity).hexdigest()[:32]}.graph"
    graph = _read(path)
    with suppress(OSError):  # With a full or read-only disk, every run converts.
        if not graph:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not (graph := _read(path)):
                    log.debug("Converting the model, into %s", path)
                    graph = convert()
                    path.write_bytes(hashlib.sha256(graph).digest() + graph)
                    for old in sorted(folder.glob("*.graph"), key=os.path.getmtime)[:-KEPT_MODELS]:
                        old.unlink()
    return graph or convert()


def _read(path: Path) -> bytes | None:
    """None for a file that is missing, half written or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]:
            return content[DIGEST_BYTES:]
    return None
