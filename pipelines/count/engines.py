"""Runs the stages over units, in this process or on Ray Data. Either way results come in the units' order."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from cpnet.counter import Counter
from cpnet.weights import Weights
from pipelines.cluster import Cluster
from pipelines.count.job import Job
from pipelines.count.split import packed
from pipelines.count.stages import Counted, Decoded, decode, infer
from pipelines.count.units import UNIT_FRAMES, Unit
from pipelines.parallel import Boxed, boxed_dataset, map_in_threads, unbox

# Small parcels keep every core busy to the end; a GPU wants large ones.
CPU_PARCEL_FRAMES = 4
# Each CPU worker holds its own feature maps, so a large machine runs a few wide ones.
CPU_WORKERS_PER_NODE = 8


class Inference:
    def __init__(self, job: Job, weights: dict[str, Weights], threads: int | None = None) -> None:
        import torch

        from cpnet.hardware import keep_freed_memory

        if threads:
            torch.set_num_threads(threads)
        keep_freed_memory()
        self._job = job
        self._counter_of = cache(lambda name: Counter(weights[name], exact=job.exact))

    def __call__(self, parcel: Decoded | Sequence[Unit]) -> list[Counted]:
        return infer(self._job, self._counter_of, parcel if isinstance(parcel, Decoded) else decode(self._job, parcel))


class LocalEngine:
    def __init__(self, job: Job, weights: dict[str, Weights]) -> None:
        self._job, self._weights = job, weights

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._job, self._weights)

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        for decoded in map_in_threads(partial(decode, self._job), _parcels(units, CPU_PARCEL_FRAMES), threads=1):
            yield from self._inference(decoded)


class RayEngine:
    def __init__(self, job: Job, weights: dict[str, Weights], cluster: Cluster) -> None:
        self._job, self._weights, self._cluster = job, weights, cluster

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        from ray.data import ActorPoolStrategy

        cluster = self._cluster
        if cluster.gpus:
            parcels = _parcels(units, UNIT_FRAMES)
            dataset = boxed_dataset(parcels).map(Boxed(partial, decode, self._job))
            workers, threads = cluster.gpus, None
        else:
            # Each worker decodes for itself: separate stages would compete for the same cores.
            parcels = _parcels(units, CPU_PARCEL_FRAMES)
            dataset = boxed_dataset(parcels)
            threads = -(-cluster.smallest_node_cpus // CPU_WORKERS_PER_NODE)
            workers = cluster.cpus // threads
        dataset = dataset.map(
            Boxed,
            fn_constructor_args=(Inference, self._job, self._weights, threads),
            compute=ActorPoolStrategy(size=min(workers, len(parcels)), max_tasks_in_flight_per_actor=2),
            num_cpus=threads or 0,
            num_gpus=min(1, cluster.gpus),
        )
        for counted in unbox(dataset):
            yield from counted


def _parcels(units: Sequence[Unit], frames: int) -> list[list[Unit]]:
    return list(packed(units, lambda unit: unit.frames, frames))
