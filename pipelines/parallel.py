"""Order-keeping maps over Python objects on Ray Data."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from pipelines.cluster import ray_cluster

if TYPE_CHECKING:
    from ray.data import Dataset

ITEMS_PER_TASK = 16


def map_on_ray[A, B](function: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    with ray_cluster():
        yield from unbox(boxed_dataset(items, ITEMS_PER_TASK).map(Boxed(partial, function)))


class Boxed:
    """Lets a function of objects work on Ray Data's rows. The function is `make(*arguments)`.

    Each worker process makes it once and keeps it. So plain tasks, which any node can take over and for which an
    autoscaler adds nodes, can hold a model as actors would.
    """

    def __init__(self, make: Callable[..., Callable[[Any], Any]], *arguments: Any) -> None:
        import ray

        self._recipe = ray.put((make, arguments))

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return _box(_made(self._recipe)(pickle.loads(row["box"])))


@lru_cache(maxsize=2)
def _made(recipe: Any) -> Callable[[Any], Any]:
    import ray

    make, arguments = ray.get(recipe)
    function: Callable[[Any], Any] = make(*arguments)
    return function


def boxed_dataset(items: Sequence[Any], per_task: int = 1) -> "Dataset":
    import ray.data

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    return ray.data.from_items(list(map(_box, items)), override_num_blocks=-(-len(items) // per_task))


def unbox(dataset: "Dataset") -> Iterator[Any]:
    batch: Any
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from (pickle.loads(box.as_buffer()) for box in batch["box"])


def _box(item: object) -> dict[str, bytes]:
    return {"box": pickle.dumps(item, pickle.HIGHEST_PROTOCOL)}
