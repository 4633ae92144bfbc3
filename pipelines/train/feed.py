"""Streams a training worker's crops through Ray Data, so that neither the images nor their cropping burden it."""

from collections.abc import Callable, Iterator
from itertools import islice

import ray
from ray.data import DataContext, ExecutionResources, TaskPoolStrategy

from cpnet.examples import Example
from cpnet.training.recipes import Recipe
from cpnet.training.samples import CACHE_BYTES, Batch, Samples
from pipelines.cluster import quieten
from pipelines.parallel import Boxed, boxed_dataset, unbox

TASK_CROPS = 128
# A run may plan millions of steps, so they are handed to Ray a part at a time.
PART_TASKS = 256
AHEAD_BYTES = 512 * 2**20


def streamed(examples: list[Example], recipe: Recipe, tasks: int, shares: Iterator[list[int]]) -> Iterator[Batch]:
    """The batches with these sample numbers, in order. The tasks use the CPUs that the worker has reserved."""
    quieten()
    DataContext.get_current().execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=AHEAD_BYTES
    )
    cropper = Boxed(_cropper, examples, recipe, CACHE_BYTES // tasks)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    steps_per_task = -(-TASK_CROPS // recipe.batch_size)
    loads = iter(lambda: list(islice(shares, steps_per_task)), [])
    while part := list(islice(loads, PART_TASKS)):
        dataset = boxed_dataset(part).map(cropper, compute=TaskPoolStrategy(tasks), num_cpus=0, label_selector=here)
        for batches in unbox(dataset):
            yield from batches


def _cropper(examples: list[Example], recipe: Recipe, cache_bytes: int) -> Callable[[list[list[int]]], list[Batch]]:
    samples = Samples(examples, recipe, cache_bytes)
    return lambda shares: list(map(samples.batch, shares))
