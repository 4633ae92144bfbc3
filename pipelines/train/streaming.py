"""Streams a training worker's crops through Ray Data, so that neither the images nor their cropping burden it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ray.data import DataContext, ExecutionResources, TaskPoolStrategy

from cpnet.examples import Example
from cpnet.training.crops import Batch, Crops
from cpnet.training.recipes import Recipe
from cpnet.training.sources import CACHE_BYTES
from pipelines.cluster.connection import quieten_ray_data
from pipelines.cluster.executor import RowFunction, dataset_of, objects_of
from pipelines.cluster.nodes import on_node

TASK_CROPS = 128
# A run may plan millions of steps, so they are handed to Ray a part at a time.
PART_TASKS = 256
AHEAD_BYTES = 512 * 2**20


class CropStream:
    """Cuts a worker's crops in Ray Data tasks. The driver makes it, so tasks share what a process has decoded."""

    def __init__(self, examples: list[Example], recipe: Recipe, tasks: int) -> None:
        """Each worker runs `tasks` at once, on the CPUs that it has reserved."""
        self._cropper, self._tasks = RowFunction(_cropper, examples, recipe, CACHE_BYTES // tasks), tasks
        self._steps_per_task = -(-TASK_CROPS // recipe.batch_size)
        # Ray Data starts lasting actors where its first data set runs. On a worker, they would keep the node for ever.
        list(objects_of(dataset_of([None])))

    def __call__(self, shares: Iterator[list[int]]) -> Iterator[Batch]:
        """The batches with these crop numbers, in order."""
        quieten_ray_data()
        limits = ExecutionResources.for_limits(object_store_memory=AHEAD_BYTES)
        DataContext.get_current().execution_options.resource_limits = limits
        placement: dict[str, Any] = {
            "compute": TaskPoolStrategy(self._tasks),
            "num_cpus": 0,
            "label_selector": on_node(),
        }
        loads = iter(lambda: list(islice(shares, self._steps_per_task)), [])
        while part := list(islice(loads, PART_TASKS)):
            for batches in objects_of(dataset_of(part).map(self._cropper, **placement)):
                yield from batches


def _cropper(examples: list[Example], recipe: Recipe, cache_bytes: int) -> Callable[[list[list[int]]], list[Batch]]:
    crops = Crops(examples, recipe, cache_bytes)
    return lambda shares: list(map(crops.batch, shares))
