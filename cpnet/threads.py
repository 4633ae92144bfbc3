"""Working on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[A, B](function: Callable[[A], B], items: Iterable[A], threads: int = 4) -> Iterator[B]:
    """Apply `function` to each item, in order. It works only a little ahead, so results do not pile up."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map_on(pool, 2 * threads, function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on[A, B](pool: ThreadPoolExecutor, at_once: int, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Apply `function` to each item on a pool that others may share, in order, with at most `at_once` under way."""
    started: deque[Future[B]] = deque()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) >= at_once:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
