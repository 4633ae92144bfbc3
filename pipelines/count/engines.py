"""Runs the stages over units, in this process or on Ray Data. Either way results come in the units' order."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Any

from cpnet.counter import Counter, stream_count
from cpnet.runtime.hardware import has_gpu, keep_freed_memory
from cpnet.threads import map_in_threads, map_on
from cpnet.weights import Weights
from pipelines.cluster.executor import LocalLimits, RowFunction, dataset_of, objects_of, with_model
from pipelines.cluster.nodes import describe_cluster
from pipelines.count.job import Job
from pipelines.count.split import packed
from pipelines.count.stages import Counted, Decoded, decode, decoding, infer, peaks_of
from pipelines.count.units import UNIT_FRAMES, Unit

MIN_BATCH_FRAMES, GPU_FRAMES = 4, 16
# A core idles for up to 0.1 s between Ray's tasks, so a batch is some seconds of work.
MAX_BATCH_FRAMES = {"vgg16": UNIT_FRAMES, "mobilenetv4": 8 * UNIT_FRAMES, "dinov2": UNIT_FRAMES}
# They shrink with what is left, so that all workers finish together.
BATCHES_PER_WORKER = 4
# An autoscaler adds nodes only for tasks that wait.
GROWTH = 8
LOCAL_FRAMES = {
    "vgg16": LocalLimits(64, if_ray_must_start=256),
    "mobilenetv4": LocalLimits(64, if_ray_must_start=2048),
    "dinov2": LocalLimits(16, if_ray_must_start=64),
}


class Inference:
    """Counts batches of units. The caller's thread decodes ahead of the model's, so slow storage idles no core."""

    def __init__(
        self,
        job: Job,
        weights: dict[str, Weights],
        threads: int | None = None,
        device: str | None = None,
        streams: int = 1,
    ) -> None:
        """`streams` frames are counted at once, for all callers together."""
        if threads:  # A Ray worker, whose process is ours to tune.
            keep_freed_memory()
        self._job, self._weights, self._streams = job, weights, streams
        self._load = partial(Counter, exact=job.model.exact, device=device, threads=threads)
        self._together = GPU_FRAMES if device != "cpu" and has_gpu() else 1
        self._counters: dict[str, Counter] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(streams)

    def __call__(self, batch: Decoded | Sequence[Unit]) -> list[Counted]:
        """Count one batch."""
        decoded = batch if isinstance(batch, Decoded) else decoding(self._job, batch)
        groups = batched(decoded.waiting, self._together, strict=False)
        counted = map_on(self._pool, self._streams + 2, partial(infer, self._job, self.counter), groups)
        decoded.units[0].peaks = peaks_of(self._job, self.counter, counted)
        return decoded.units

    def counter(self, name: str) -> Counter:
        """Return the counter for a model's name, loading it on first use."""
        with self._lock:
            if name not in self._counters:
                counter = self._load(self._weights[name])
                self._counters[name] = counter.in_streams if self._streams > 1 else counter
            return self._counters[name]


class LocalEngine:
    """Counts on this process's threads."""

    def __init__(self, job: Job, weights: dict[str, Weights]) -> None:
        self._job, self._weights = job, weights

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        """Yield each unit's rows, in order."""
        streams = stream_count()
        # A few frames are done sooner if all cores work on each.
        has_many = sum(unit.frames for unit in units) >= 2 * streams
        inference = Inference(self._job, self._weights, streams=streams if has_many else 1)
        for counted in map_in_threads(inference, shrinking_batches(units, UNIT_FRAMES // 2, streams), streams):
            yield from counted


class RayEngine:
    """Counts on Ray Data."""

    def __init__(self, job: Job, weights: dict[str, Weights]) -> None:
        self._job, self._weights = job, weights

    def run(self, units: Sequence[Unit]) -> Iterator[Counted]:
        """Yield each unit's rows, in order."""
        cluster = describe_cluster()
        make = partial(Inference, self._job, self._weights, cluster.threads_per_task, cluster.inference_device)
        if cluster.gpus:
            batches = _batches(units, UNIT_FRAMES)
            dataset = dataset_of(batches).map(RowFunction(partial, decode, self._job))
        else:
            # Each worker decodes for itself: separate stages would compete for the same cores.
            largest = min(MAX_BATCH_FRAMES[weights.architecture.front] for weights in self._weights.values())
            workers = cluster.cpus * (GROWTH if cluster.can_grow else 1) // cluster.threads_per_task
            dataset = dataset_of(batches := list(shrinking_batches(units, largest, workers)))
        answers = objects_of(with_model(dataset, RowFunction(_without_units, make), cluster))
        for batch, answer in zip(batches, answers, strict=True):
            yield from (Counted(unit, *rest) for unit, rest in zip(batch, answer, strict=True))


def _without_units(make: Callable[[], Inference]) -> Callable[[Any], list[Any]]:
    """The driver has the units. Unpickling them again would be a third of its work."""
    inference = make()
    return lambda batch: [(counted.items, counted.peaks) for counted in inference(batch)]


def shrinking_batches(units: Sequence[Unit], largest: int, workers: int) -> Iterator[list[Unit]]:
    """Group units into batches that shrink with the work that is left, so that workers finish together."""
    start, frames_left = 0, sum(unit.frames for unit in units)
    # One driver hands out all batches, so the more workers it has, the longer each must stay busy.
    least = max(MIN_BATCH_FRAMES, min(workers // 2, frames_left // workers))
    while start < len(units):
        size = min(max(frames_left // (BATCHES_PER_WORKER * workers), least), largest)
        yield (batch := _batches(units[start : start + size], size)[0])
        start, frames_left = start + len(batch), frames_left - sum(unit.frames for unit in batch)


def _batches(units: Sequence[Unit], frames: int) -> list[list[Unit]]:
    return list(packed(units, lambda unit: unit.frames, frames))
