"""Runs the stages over units, in this process or on Ray Data. Either way results come in the units' order."""

import math
import threading
from collections.abc import Iterator, Sequence
from functools import partial

from cpnet.counter import Counter, stream_count
from cpnet.hardware import cores, has_gpu, keep_freed_memory
from cpnet.threads import map_in_threads
from cpnet.weights import Weights
from pipelines.cluster import describe_cluster
from pipelines.count.job import Job
from pipelines.count.split import packed
from pipelines.count.stages import Counted, Decoded, decode, infer
from pipelines.count.units import UNIT_FRAMES, Unit
from pipelines.environment import ray_address
from pipelines.parallel import Boxed, boxed_dataset, unbox

MIN_PARCEL_FRAMES = 4
# A core idles for up to 0.1 s between Ray's tasks, so a parcel is some seconds of work.
MAX_PARCEL_FRAMES = {"vgg16": UNIT_FRAMES, "mobilenetv4": 8 * UNIT_FRAMES}
# They shrink with what is left, so that all workers finish together.
PARCELS_PER_WORKER = 4
SMALL_JOB_FRAMES = 64
SMALL_JOB_FRAMES_IF_RAY_MUST_START = {"vgg16": 256, "mobilenetv4": 2048}
# Threads fill so few cores, and Ray's own processes would only take from them.
SMALL_MACHINE_CORES = 4


def most_local_frames(weights: Weights) -> float:
    """The largest job that is done sooner in this process than on Ray."""
    if ray_address():
        return SMALL_JOB_FRAMES
    if cores() <= SMALL_MACHINE_CORES and not has_gpu():
        return math.inf
    return SMALL_JOB_FRAMES_IF_RAY_MUST_START[weights.architecture.front]


class Inference:
    def __init__(
        self,
        job: Job,
        weights: dict[str, Weights],
        threads: int | None = None,
        device: str | None = None,
        shared: bool = False,
    ) -> None:
        """`shared`: several threads call it at once."""
        keep_freed_memory()
        self._job, self._weights, self._shared = job, weights, shared
        self._load = partial(Counter, exact=job.exact, device=device, threads=threads)
        self._counters: dict[str, Counter] = {}
        self._lock = threading.Lock()

    def __call__(self, parcel: Decoded | Sequence[Unit]) -> list[Counted]:
        if isinstance(parcel, Decoded):
            return infer(self._job, self.counter, parcel)
        return [counted for part in _parcels(parcel, UNIT_FRAMES) for counted in self(decode(self._job, part))]

    def counter(self, name: str) -> Counter:
        with self._lock:
            if name not in self._counters:
                counter = self._load(self._weights[name])
                self._counters[name] = counter.in_streams if self._shared else counter
            return self._counters[name]


class LocalEngine:
    def __init__(self, job: Job, weights: dict[str, Weights]) -> None:
        self._job, self._weights = job, weights

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        parcels, streams = _parcels(units, MIN_PARCEL_FRAMES), stream_count()
        if len(parcels) >= 2 * streams:
            results = map_in_threads(Inference(self._job, self._weights, shared=True), parcels, streams)
        else:
            decoded = map_in_threads(partial(decode, self._job), parcels, threads=1)
            results = map(Inference(self._job, self._weights), decoded)
        for counted in results:
            yield from counted


class RayEngine:
    def __init__(self, job: Job, weights: dict[str, Weights]) -> None:
        self._job, self._weights = job, weights

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        cluster = describe_cluster()
        inference = Boxed(Inference, self._job, self._weights, cluster.threads_per_task, cluster.inference_device)
        if cluster.gpus:
            dataset = boxed_dataset(_parcels(units, UNIT_FRAMES)).map(Boxed(partial, decode, self._job))
        else:
            # Each worker decodes for itself: separate stages would compete for the same cores.
            largest = min(MAX_PARCEL_FRAMES[weights.architecture.front] for weights in self._weights.values())
            workers = sum(machine.cpus for machine in cluster.at_most) // cluster.threads_per_task
            dataset = boxed_dataset(list(shrinking_parcels(units, largest, workers)))
        for counted in unbox(dataset.map(inference, **cluster.inference_task)):
            yield from counted


def shrinking_parcels(units: Sequence[Unit], largest: int, workers: int) -> Iterator[list[Unit]]:
    start, frames_left = 0, sum(unit.frames for unit in units)
    while start < len(units):
        size = min(max(frames_left // (PARCELS_PER_WORKER * workers), MIN_PARCEL_FRAMES), largest)
        yield (parcel := _parcels(units[start : start + size], size)[0])
        start, frames_left = start + len(parcel), frames_left - sum(unit.frames for unit in parcel)


def _parcels(units: Sequence[Unit], frames: int) -> list[list[Unit]]:
    return list(packed(units, lambda unit: unit.frames, frames))
