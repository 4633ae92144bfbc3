"""One count, from plan to compaction."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from cpnet.errors import CpnetError, UsageError, describe
from cpnet.threads import map_in_threads
from cpnet.weights import Weights
from pipelines import storage
from pipelines.cluster import ray_cluster
from pipelines.count.commit import Committer
from pipelines.count.engines import LocalEngine, RayEngine, most_local_frames
from pipelines.count.job import Job
from pipelines.count.plan import Pending, Plan, plan
from pipelines.count.split import split
from pipelines.count.stages import Counted
from pipelines.count.summary import NO_FOOTAGE, Summary
from pipelines.count.units import Unit, item_frames
from pipelines.environment import ray_address
from pipelines.parallel import map_on_ray
from pipelines.progress import Update, progress
from pipelines.sharing import require_shared
from pipelines.table import CountsTable, Row

# Work is taken on in waves, so that memory does not grow with the archive.
WAVE_FILES = 20_000
SMALL_JOB_FILES = 256
MAX_SPLIT_THREADS = 16
STORAGE_CHECK_S = 10.0


@dataclass(frozen=True)
class Execution:
    engine: str = "auto"
    """`local`, `ray`, or `auto`: Ray unless the job or the machine is small."""
    commit_every_s: float = 30.0


def count(
    job: Job, weights: dict[str, Weights], execution: Execution, summary: Summary, show: Callable[[Row], None]
) -> None:
    """Rows go to the table at `job.out`, or else to `show`. `summary` is filled in on the way."""
    table = CountsTable.open(job.out) if job.out else None
    with plan(job, table, summary) as planned, ExitStack() as stack:
        if job.out and not table:
            table = CountsTable.create(job.out)
        committer = Committer(job, table, summary, execution.commit_every_s, show)
        tally = _Tally(summary, planned.files, stack.enter_context(progress("Counting", shown=bool(job.out))))
        engine: LocalEngine | RayEngine = LocalEngine(job, weights)
        small = most_local_frames(weights[job.model.name])
        try:
            for units in waves(job, planned, summary):
                large = sum(unit.frames for unit in units) > small and execution.engine == "auto"
                if isinstance(engine, LocalEngine) and (large or execution.engine == "ray"):
                    stack.enter_context(ray_cluster())
                    engine = RayEngine(job, weights)
                if isinstance(engine, RayEngine):
                    require_shared(_a_file_per_root(unit.pending for unit in units), [job.extras.heatmaps])
                tally.begin_wave(units)
                for counted in engine.run(units):
                    tally.add(counted)
                    committer.add(counted)
        except BaseException:
            with suppress(Exception):
                committer.flush()
            raise
        committer.flush()
    if summary.passed_over[NO_FOOTAGE] == planned.files and not (summary.unchanged or summary.deferred or job.window):
        raise UsageError(f"nothing to count in {', '.join(job.sources)}: no archive holds a picture or a video")
    if table and committer.has_committed:
        table.compact()


def waves(job: Job, planned: Plan, summary: Summary) -> Iterator[list[Unit]]:
    """The units to do, a wave at a time. Files that turn out to need none are tallied."""
    templated = any(camera.path for camera in (job.cameras.default, *job.cameras.named.values()))
    while pending := list(islice(planned.pending, WAVE_FILES)):
        if ray_address() and len(pending) > SMALL_JOB_FILES:
            require_shared(_a_file_per_root(pending))
            splits = map_on_ray(partial(split, job), pending)
        else:
            splits = map_in_threads(partial(split, job), pending, min(MAX_SPLIT_THREADS, os.cpu_count() or 1))
        units = []
        for result in splits:
            units += result.units
            summary.litter_in_archives += result.litter
            if result.passed_over:
                summary.passed_over[result.passed_over] += 1
            elif not result.units:
                summary.unchanged += 1
            elif templated and not result.units[-1].items[-1].origin.reading:
                summary.unmatched += 1
        if units:
            yield units


def _a_file_per_root(pending: Iterable[Pending]) -> list[str]:
    return list({p.root: p.file.url for p in pending if not p.file.problem}.values())


class _Tally:
    """Follows units as they finish: each file's outcome, the progress, and whether storage is still there."""

    def __init__(self, summary: Summary, files: int, update: Update) -> None:
        self._summary, self._files, self._update = summary, files, update
        self._started = self._storage_seen_at = time.monotonic()
        self._storage_seen_at -= STORAGE_CHECK_S
        self._settled_before = self._settled()
        self._frames = 0
        self._statuses: set[str] = set()
        self._zone_assumed = False

    def _settled(self) -> int:
        summary = self._summary
        return summary.counted + summary.partial + summary.failed + summary.unchanged + summary.passed_over.total()

    def begin_wave(self, units: list[Unit]) -> None:
        self._last_unit = {unit.pending.file.url: unit.number for unit in units}
        self._wave_start = (self._settled() - self._settled_before) / self._files
        self._share_per_frame = len(self._last_unit) / self._files / sum(max(1, unit.frames) for unit in units)
        self._wave_frames = 0

    def add(self, counted: Counted) -> None:
        unit, summary = counted.unit, self._summary
        if any(item.passing_failure for item in counted.items) and not unit.pending.file.problem:
            self._check_storage(unit.pending.root)
        for planned, item in zip(unit.items, counted.items, strict=True):
            if all(row["status"] == "ok" for row in item.rows):
                summary.paused_slots += item_frames(planned) - len(item.rows)
            self._zone_assumed |= item.start.zone_assumed
            for row in item.rows:
                self._statuses.add(row["status"])
                if row["status"] == "failed":
                    summary.note_failure(row["source"], row["error"])
        if self._last_unit[unit.pending.file.url] == unit.number:
            self._close_file(resumed=bool(unit.pending.done_units))
        self._frames += unit.frames
        self._wave_frames += max(1, unit.frames)
        rate = self._frames / (time.monotonic() - self._started)
        done = self._wave_start + self._wave_frames * self._share_per_frame
        self._update(done, f"{self._frames:,} frames, {rate:.1f} a second")

    def _close_file(self, resumed: bool) -> None:
        if "failed" not in self._statuses:
            self._summary.counted += 1
        elif "ok" in self._statuses or resumed:
            self._summary.partial += 1
        else:
            self._summary.failed += 1
        self._summary.zone_assumed += self._zone_assumed
        self._statuses, self._zone_assumed = set(), False

    def _check_storage(self, root: str) -> None:
        """When all of it is gone, stopping is better than failing a million files one by one."""
        if time.monotonic() - self._storage_seen_at < STORAGE_CHECK_S:
            return
        try:
            next(storage.walk(root))
        except Exception as error:
            raise CpnetError(f"{root} can no longer be read; the same command resumes: {describe(error)}") from error
        self._storage_seen_at = time.monotonic()
