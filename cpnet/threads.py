"""Working on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[A, B](function: Callable[[A], B], items: Iterable[A], threads: int = 4) -> Iterator[B]:
    """Apply `function` to each item, in order. It works only a little ahead, so results do not pile up."""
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
