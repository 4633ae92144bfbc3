"""Lists a count's sources into the table `listing`, with each file's camera and settings. No file is opened."""

import os
import time
from collections.abc import Iterator
from itertools import batched
from typing import Any

import duckdb
import pyarrow as pa

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import Origin, find_origin, folder_span
from cpnet.errors import UsageError
from pipelines import storage
from pipelines.count.job import Job
from pipelines.count.summary import Summary
from pipelines.footage.kinds import Kind, extension, kind_of, non_footage_label
from pipelines.footage.sources import LIST_EXTENSIONS, find_files
from pipelines.results.peaks import PEAKS_FOLDER
from pipelines.results.profiles import CHECKS_FOLDER, PROFILES_FOLDER
from pipelines.results.table import LOGS_FOLDER, TABLE_NAME, path_day, results_folder
from pipelines.storage import File

BATCH_FILES = 50_000
FILE_COLUMNS = "url, size, version, modified_s, problem, alias"
LISTING = pa.schema(
    {
        "url": pa.string(),
        "size": pa.int64(),
        "version": pa.string(),
        "modified_s": pa.float64(),
        "problem": pa.string(),
        "alias": pa.string(),
        "root": pa.string(),
        "settings": pa.string(),
        "models": pa.string(),
        "day": pa.string(),
        "is_archive": pa.bool_(),
        "camera": pa.string(),
        "site": pa.string(),
    }
)


def load_listing(database: duckdb.DuckDBPyConnection, job: Job, summary: Summary) -> None:
    """Fill the table, and tally the files that are passed over or deferred."""
    database.from_arrow(LISTING.empty_table()).create("listing")
    for batch in batched(_footage(job, summary), BATCH_FILES, strict=False):
        database.from_arrow(pa.table(list(zip(*batch, strict=True)), schema=LISTING)).insert_into("listing")
    if len(job.footage.sources) > 1 or extension(job.footage.sources[0]) in LIST_EXTENSIONS:
        # Sources may overlap. The outermost root knows most about a file's camera.
        database.execute(
            "CREATE OR REPLACE TABLE listing AS SELECT DISTINCT ON (url) * FROM listing ORDER BY url, root"
        )


def origin_of(cameras: Cameras, file: File, root: str, source: str) -> Origin:
    """Work out the camera of a file, or of a member of it."""
    return find_origin(cameras, file.path + source.removeprefix(file.url), root, len(file.path))


def former_origin(cameras: Cameras, source: str, file: str) -> Origin:
    """Work out what a path in the table says, whichever folder it was counted from."""
    return find_origin(cameras, source, top_of(source), len(file))


def top_of(url: str) -> str:
    """Return the root that all of a URL's folders lie below."""
    return "" if storage.is_local(url) else "s3:/"


def _footage(job: Job, summary: Summary) -> Iterator[tuple[Any, ...]]:
    # A run must not count what it writes, should that lie inside a source.
    out, heatmaps, cameras = job.output.folder, job.output.heatmaps, job.footage.cameras
    kept = (TABLE_NAME, PEAKS_FOLDER, LOGS_FOLDER, PROFILES_FOLDER, CHECKS_FOLDER)
    outputs = [f"{results_folder(out)}/{name}/" for name in kept] if out else []
    own_output = (*outputs, *([f"{heatmaps}/"] if heatmaps else []))

    def prune(folder: str, root: str) -> bool:
        span = folder_span(cameras, folder, root)
        pruned = bool(span and job.footage.window.excludes(*span))
        summary.notices.pruned_folders += pruned
        return pruned

    footage, all_models = 0, "\n".join(model.name for model in job.models.values())
    # Then the first file of a folder that fits speaks for the rest, which halves the time.
    by_folder = not cameras.named and not (cameras.default.path and cameras.default.path.has_camera_in_name)
    known_folder = None
    for source in job.footage.sources:
        before = footage + summary.notices.pruned_folders
        for file, root in find_files(source, prune if job.footage.window else None):
            if file.url.startswith(own_output):
                continue
            if label := _non_footage(file, root):
                summary.files.total += 1
                summary.files.passed_over[label] += 1
                continue
            footage += 1
            if (folder := (file.path.rpartition("/")[0], root)) != known_folder:
                origin = find_origin(cameras, file.path, root)
                known_folder = folder if by_folder and (origin.reading or not cameras.default.path) else None
                summary.cameras.add(origin.camera or "")
            if abs(time.time() - file.modified_s) < job.footage.settle_s:
                summary.files.total += 1
                summary.files.deferred += 1
                continue
            is_archive = (kind := kind_of(file.url)) is Kind.ARCHIVE
            models = all_models if is_archive else job.model_of(origin.settings).name
            settings = job.own_hashes[origin.settings, kind]
            yield (*file, root, settings, models, path_day(file.url), is_archive, origin.camera, origin.site)
        # A shell's `photos/*` brings other files along. An empty folder, though, may be a disk that is not mounted.
        if footage + summary.notices.pruned_folders == before and not os.path.isfile(source):
            raise _nothing_in(source)
    if not footage + summary.notices.pruned_folders:
        raise _nothing_in(", ".join(job.footage.sources))
    summary.notices.cameras_without_files = sorted(cameras.named.keys() - summary.cameras)


def _non_footage(file: File, root: str) -> str | None:
    below = file.path.removeprefix(root)
    # A path that could not be examined may be a folder of footage.
    unexamined = file.problem and not file.size and not storage.is_hidden(below)
    return None if unexamined else non_footage_label(below)


def _nothing_in(source: str) -> UsageError:
    return UsageError(f"nothing to count in {source}: it holds no pictures, videos or archives")
