"""Working on threads."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

_silence, _silence_lock = ExitStack(), threading.Lock()
_silenced_threads = 0


def map_in_threads[A, B](function: Callable[[A], B], items: Iterable[A], threads: int = 4) -> Iterator[B]:
    """Works only a little ahead of its reader, so results do not pile up."""
    pool = ThreadPoolExecutor(threads)
    started: deque[Future[B]] = deque()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * threads - 1:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Filters are process-wide, so the first thread in sets them and the last one out restores them."""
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
