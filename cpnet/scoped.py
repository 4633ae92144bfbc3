"""Changes to the whole process that last only for a block."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

_silence, _silence_lock = ExitStack(), threading.Lock()
_silenced_threads = 0


@contextmanager
def without_warnings() -> Iterator[None]:
    """Ignore all warnings for the block.

    Filters are process-wide, so the first thread in sets them and the last one out restores them.
    """
    global _silenced_threads
    with _silence_lock:
        if not _silenced_threads:
            _silence.enter_context(warnings.catch_warnings(action="ignore"))
        _silenced_threads += 1
    try:
        yield
    finally:
        with _silence_lock:
            _silenced_threads -= 1
            if not _silenced_threads:
                _silence.close()


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block, for a library that reads them as it is imported or started."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
