"""Decides between threads and Ray Data, and maps over Python objects, in order, on either."""

import logging
import math
import pickle
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from cpnet.counter import Counter
from cpnet.errors import CpnetError, UsageError
from cpnet.runtime.hardware import cores, has_gpu
from cpnet.settings import seconds_from
from cpnet.threads import map_in_threads
from pipelines.cluster.connection import ray_cluster
from pipelines.cluster.environment import ray_address
from pipelines.cluster.nodes import Cluster
from pipelines.cluster.sharing import require_shared

if TYPE_CHECKING:
    from ray.data import Dataset

log = logging.getLogger(__name__)
ITEMS_PER_TASK = 16
# Each costs the driver some milliseconds.
MAX_TASKS = 1000
# A count may wait behind a training until shortly before the next night's begins.
QUEUE_WAIT_S = 20 * 3600
# Threads fill so few cores, and Ray's own processes would only take from them.
SMALL_MACHINE_CORES = 4


@dataclass(frozen=True)
class LocalLimits:
    """The most items of some work that are done sooner on threads than on Ray."""

    with_cluster: float
    if_ray_must_start: float = math.inf
    always_ray: bool = False

    def prefers_ray(self, items: int) -> bool:
        """Decide whether so many items go to Ray."""
        if ray_address() or self.always_ray:
            return items > self.with_cluster
        return items > self.if_ray_must_start and (cores() > SMALL_MACHINE_CORES or has_gpu())


def map_anywhere[A, B](
    function: Callable[[A], B], items: Sequence[A], limits: LocalLimits, reads: Iterable[str] = (), threads: int = 4
) -> Iterator[B]:
    """Apply `function` to each item. On Ray, every node must see the files `reads`."""
    if not limits.prefers_ray(len(items)):
        yield from map_in_threads(function, items, threads)
        return
    with ray_cluster():
        require_shared(reads)
        per_task = max(ITEMS_PER_TASK, len(items) // MAX_TASKS)
        yield from objects_of(dataset_of(items, per_task).map(RowFunction(partial, function)))


def map_with_counter[A, B](
    function: Callable[[Counter, A], B],
    load: Callable[..., Counter],
    items: Sequence[A],
    limits: LocalLimits,
    reads: Iterable[str] = (),
    per_task: int = ITEMS_PER_TASK,
) -> Iterator[B]:
    """Apply `function` to each item, with a counter that each process gets once from `load(device=, threads=)`."""
    if not limits.prefers_ray(len(items)):
        counter = load().in_streams
        yield from map_in_threads(partial(function, counter), items, counter.streams)
        return
    with ray_cluster() as cluster:
        require_shared(reads)
        on_worker = partial(load, device=cluster.inference_device, threads=cluster.threads_per_task)
        work = RowFunction(lambda: partial(function, on_worker()))
        yield from objects_of(with_model(dataset_of(items, per_task), work, cluster))


class RowFunction:
    """Lets a function of objects work on Ray Data's rows. The function is `make(*arguments)`.

    Each worker process makes it once and keeps it. So plain tasks, which any node can take over and for which an
    autoscaler adds nodes, can hold a model as actors would.
    """

    def __init__(self, make: Callable[..., Callable[[Any], Any]], *arguments: Any) -> None:
        import ray

        self._recipe = ray.put((make, arguments))

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        """Apply the function to the row's object."""
        if isinstance(given := pickle.loads(row["object"]), CpnetError):
            return row
        try:
            return _as_row(_made(self._recipe)(given))
        except CpnetError as error:  # Raised here, its cause would be buried in Ray's tracebacks.
            kind = UsageError if isinstance(error, UsageError) else CpnetError
            return _as_row(kind(f"on {socket.gethostname()}: {error}"))


class _OnOwnGpu:
    def __init__(self, function: RowFunction) -> None:
        self._function = function

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return self._function(row)


def with_model(dataset: "Dataset", function: RowFunction, cluster: Cluster) -> "Dataset":
    """Map a function that holds a model, on the cluster's GPUs if it has any."""
    import ray
    from ray.data import ActorPoolStrategy

    if not ray.available_resources().get(resource := "GPU" if cluster.gpus else "CPU"):
        log.info(f"Other jobs hold every {resource}. Waiting for one.")
    if not cluster.gpus:
        return dataset.map(function, num_cpus=cluster.threads_per_task)
    # Tasks would leave a model on the GPU in every process that had run one. An actor's ends with its work.
    pool = ActorPoolStrategy(min_size=1, max_size=None if cluster.can_grow else cluster.gpus)
    return dataset.map(_OnOwnGpu, fn_constructor_args=[function], compute=pool, num_gpus=1, num_cpus=0)


@lru_cache(maxsize=2)
def _made(recipe: Any) -> Callable[[Any], Any]:
    import ray

    make, arguments = ray.get(recipe)
    function: Callable[[Any], Any] = make(*arguments)
    return function


def dataset_of(items: Sequence[Any], per_task: int = 1) -> "Dataset":
    """Make an ordered Ray data set of any objects, with `per_task` in each block."""
    import ray.data

    if not (limit_s := seconds_from("CPNET_QUEUE_WAIT", QUEUE_WAIT_S)):
        raise UsageError("CPNET_QUEUE_WAIT must be longer than a task takes, not 0")
    dataset = ray.data.from_items(list(map(_as_row, items)), override_num_blocks=-(-len(items) // per_task))
    dataset.context.execution_options.preserve_order = True
    dataset.context.execution_no_progress_timeout_s = limit_s
    return dataset


def objects_of(dataset: "Dataset") -> Iterator[Any]:
    """Run a data set, and yield its objects in order."""
    from ray.data.exceptions import ExecutionTimeoutError

    batch: Any
    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for cell in batch["object"]:
                if isinstance(found := pickle.loads(cell.as_buffer()), CpnetError):
                    raise found
                yield found
    except ExecutionTimeoutError as error:
        waited_s = dataset.context.execution_no_progress_timeout_s
        raise CpnetError(f"no task of this job has finished in {waited_s:g} s; see `ray status`") from error


def _as_row(item: object) -> dict[str, bytes]:
    return {"object": pickle.dumps(item, pickle.HIGHEST_PROTOCOL)}
