"""Order-keeping maps over Python objects, on threads or on Ray Data."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pipelines.cluster import ray_cluster

if TYPE_CHECKING:
    from ray.data import Dataset

A = TypeVar("A")
B = TypeVar("B")
ITEMS_PER_TASK = 16


def map_in_threads(function: Callable[[A], B], items: Iterable[A], threads: int = 4) -> Iterator[B]:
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


def map_on_ray(function: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    with ray_cluster():
        yield from unbox(boxed_dataset(items, ITEMS_PER_TASK).map(Boxed(partial, function)))


class Boxed:
    """Lets a function of objects work on Ray Data's rows. The function is `make(*arguments)`."""

    def __init__(self, make: Callable[..., Callable[[Any], Any]], *arguments: Any) -> None:
        self._function = make(*arguments)

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return _box(self._function(pickle.loads(row["box"])))


def boxed_dataset(items: Sequence[Any], per_task: int = 1) -> "Dataset":
    import ray.data

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    return ray.data.from_items(list(map(_box, items)), override_num_blocks=-(-len(items) // per_task))


def unbox(dataset: "Dataset") -> Iterator[Any]:
    batch: Any
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from map(pickle.loads, batch["box"].to_pylist())


def _box(item: object) -> dict[str, bytes]:
    return {"box": pickle.dumps(item, pickle.HIGHEST_PROTOCOL)}
