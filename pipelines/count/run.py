"""One count, from plan to compaction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import batched

from cpnet import DEFAULT_MODEL
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.runtime.hardware import cores
from cpnet.weights import Weights
from pipelines.calibrate.automatic import calibrate_new_cameras
from pipelines.cluster.connection import ray_cluster
from pipelines.cluster.environment import ray_address
from pipelines.cluster.executor import LocalLimits, map_anywhere
from pipelines.cluster.sharing import require_lasting, require_shared
from pipelines.count.commit import Committer
from pipelines.count.engines import LOCAL_FRAMES, LocalEngine, RayEngine
from pipelines.count.job import Execution, Footage, Job, Model, Output
from pipelines.count.plan import Pending, Plan, plan
from pipelines.count.record import recorded
from pipelines.count.split import Split, opens_file, split
from pipelines.count.summary import NO_FOOTAGE, Summary
from pipelines.count.tally import Tally
from pipelines.count.units import Unit
from pipelines.progress import progress
from pipelines.results.cameras import keep_cameras
from pipelines.results.counted_settings import CountedSettings
from pipelines.results.peaks import expire_peaks, has_peaks
from pipelines.results.table import CountsTable, Row

log = logging.getLogger(__name__)
# Work is taken on in chunks, so that memory does not grow with the archive. A cluster idles between two.
CHUNK_FILES, CLUSTER_CHUNK_FILES = 20_000, 100_000
LOCAL_FILES = LocalLimits(with_cluster=256)
MAX_SPLIT_THREADS = 16


def count_archive(
    footage: Footage | Location,
    output: Output | Location,
    model: Model | Location = DEFAULT_MODEL,
    execution: Execution | None = None,
    on_row: Callable[[Row], None] = lambda _: None,
) -> Summary:
    """Count what is new in `footage` into the table of `output`, as `cpnet count` does.

    A plain name stands for its object with the defaults. Without a folder in `output`, nothing is stored and each row
    goes to `on_row`. A file that fails is a row. It raises UsageError for a wrong argument, and CpnetError if it could
    not finish.
    """
    footage = footage if isinstance(footage, Footage) else Footage.select(footage)
    output = output if isinstance(output, Output) else Output(output)
    model = model if isinstance(model, Model) else Model(model)
    if output.recount and output.folder and has_peaks(output.folder):
        output = replace(output, keep_peaks=True)
    log.debug("Sources: %s", " ".join(footage.sources))
    job, weights = Job(footage, output, execution or Execution()).with_model(model)
    for folder in (output.folder, output.heatmaps):
        require_lasting(folder)
    if job.execution.nightly:
        require_shared(writes=[output.folder])
    with recorded(job) as summary:
        _count(job, weights, summary, on_row)
        if output.folder and footage.cameras_file:
            keep_cameras(output.folder, footage.cameras_file, summary.cameras)
    return summary


def _count(job: Job, weights: dict[str, Weights], summary: Summary, on_row: Callable[[Row], None]) -> None:
    folder, choice = job.output.folder, job.execution.engine
    table = CountsTable.open(folder) if folder else None
    calibrate = partial(calibrate_new_cameras, weights, table, summary) if folder and job.output.calibrate else None
    with plan(job, table, summary, may_write=True, calibrate=calibrate) as planned, ExitStack() as stack:
        job = planned.job
        summary.notices.without_heatmaps = summary.files.unchanged if job.output.heatmaps else 0
        log.debug("Planned: %d files need work, and %d are unchanged", planned.files, summary.files.unchanged)
        if folder and not table:
            table = CountsTable.create(folder)
        if folder and planned.files:
            CountedSettings(folder).add(job.counted_settings())
        if folder and (job.output.keep_peaks or has_peaks(folder)):
            summary.notices.expired_pictures = expire_peaks(folder, job.footage.cameras.keep_pictures)
        committer = Committer(job, table, summary, on_row)
        tally = Tally(summary, planned.files, stack.enter_context(progress("Counting", shown=bool(folder))))
        engine: LocalEngine | RayEngine = LocalEngine(job, weights)
        limits = LOCAL_FRAMES[weights[job.model.name].architecture.front]
        try:
            for units in chunks(job, planned, summary):
                frames = sum(unit.frames for unit in units)
                on_ray = limits.prefers_ray(frames) if choice == "auto" else choice == "ray"
                if on_ray and isinstance(engine, LocalEngine):
                    stack.enter_context(ray_cluster())
                    engine = RayEngine(job, weights)
                if isinstance(engine, RayEngine):
                    require_shared(_a_file_per_root(unit.pending for unit in units), [job.output.heatmaps])
                log.debug("Counting %d frames with %s, on the %s", frames, job.model.name, type(engine).__name__)
                tally.begin_chunk(units)
                for counted in engine.run(units):
                    tally.add(counted)
                    committer.add(counted)
        except BaseException:
            with suppress(Exception):
                committer.flush()
            raise
        committer.flush()
    if folder:
        silent = job.footage.cameras.named.keys() - summary.calibration.counted
        summary.notices.cameras_without_frames = sorted(silent - set(summary.notices.cameras_without_files))
        summary.calibration.checked = {name: str(p.correction) for name, p in job.profiles.items() if p.correction}
        summary.calibration.disputed = {name: p.standing for name, p in job.profiles.items() if p.is_disputed}
    files = summary.files
    if files.passed_over[NO_FOOTAGE] == planned.files and not (files.unchanged or files.deferred or job.footage.window):
        raise UsageError(f"nothing to count in {', '.join(job.footage.sources)}: no archive holds a picture or a video")
    if table and (committer.has_committed or summary.notices.followed or summary.notices.renamed):
        table.compact()


def chunks(job: Job, planned: Plan, summary: Summary) -> Iterator[list[Unit]]:
    """The units to do, a chunk at a time. Files that turn out to need none are tallied."""
    templated = any(camera.path for camera in job.footage.cameras.all_settings)
    for pending in batched(planned.pending, CLUSTER_CHUNK_FILES if ray_address() else CHUNK_FILES, strict=False):
        units = []
        for result in _splits(job, pending):
            units += result.units
            summary.notices.non_footage_in_archives += result.non_footage
            if result.passed_over:
                summary.files.passed_over[result.passed_over] += 1
            elif not result.units:
                summary.files.unchanged += 1
            elif templated and not result.units[-1].items[-1].origin.reading:
                summary.notices.unmatched += 1
        if units:
            yield units


def _splits(job: Job, pending: Sequence[Pending]) -> Iterator[Split]:
    opened, threads = [own for own in pending if opens_file(job, own)], min(MAX_SPLIT_THREADS, cores())
    results = map_anywhere(partial(split, job), opened, LOCAL_FILES, _a_file_per_root(opened), threads)
    by_url = {result.pending.file.url: result for result in results}
    return (by_url.get(own.file.url) or split(job, own) for own in pending)


def _a_file_per_root(pending: Iterable[Pending]) -> list[str]:
    return list({p.root: p.file.url for p in pending if not p.file.problem}.values())
