"""Decides from the listing and the ledger alone, without opening a file, which files need work."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from typing import Any

import duckdb
import pyarrow as pa

from cpnet.cameras.origin import find_origin, folder_span
from cpnet.errors import UsageError
from pipelines import storage
from pipelines.count.job import Job
from pipelines.count.summary import Summary
from pipelines.footage.kinds import Kind, extension, kind_of, non_footage_label
from pipelines.footage.sources import LIST_EXTENSIONS, find_files
from pipelines.results.peaks import PEAKS_FOLDER
from pipelines.results.scratch import scratch_database
from pipelines.results.table import LOGS_FOLDER, SCHEMA, TABLE_NAME, CountsTable, path_day, results_folder, sql_in
from pipelines.storage import File

BATCH_FILES = 50_000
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
    }
)
LEDGER = ("file", "version", "unit", "units", "settings", "retry", "gave_way", "model", "status")

# A unit's rows are committed together, so any one of them vouches for it.
UNITS_QUERY = """
CREATE TABLE units AS
SELECT file, ledger.settings, unit, units,
       ledger.version = listing.version AND NOT bool_or(retry) AS sound,
       ledger.settings = listing.settings AS same_settings,
       bool_and(list_contains(string_split(listing.models, chr(10)), model)) AS same_model,
       NOT bool_or(gave_way OR status = 'failed') AS whole,
       bool_or(status = 'failed') AS failed
FROM ledger JOIN listing ON file = url
GROUP BY file, ledger.version, ledger.settings, unit, units, listing.version, listing.settings
"""
FINISHED_QUERY = """
CREATE TABLE finished AS
SELECT file, NOT bool_or(current) AS outdated, bool_or(failed) AS failed FROM (
    SELECT file, bool_and(same_settings AND same_model) AS current, bool_and(whole) AS whole,
           bool_or(failed) AS failed
    FROM units WHERE sound GROUP BY file, settings, units HAVING count(*) = units
) WHERE NOT $recount OR (current AND whole) GROUP BY file
"""
PENDING_QUERY = """
CREATE TABLE pending AS
SELECT url, size, version, modified_s, problem, alias, root, settings, coalesce(done, []), begun.file IS NOT NULL
FROM listing ANTI JOIN finished ON url = finished.file
LEFT JOIN (
    SELECT file, list([unit, units]) FILTER (
        WHERE sound AND same_settings AND (NOT $recount OR (same_model AND whole))
    ) AS done
    FROM units ANTI JOIN finished USING (file) GROUP BY file
) AS begun ON url = begun.file
"""


@dataclass(frozen=True)
class Pending:
    """A file that needs work, and how far earlier runs got with it."""

    file: File
    root: str
    settings: str
    done_units: frozenset[tuple[int, ...]]
    """Each as its number and the total."""
    has_rows: bool
    """The table has rows of it already."""


@dataclass(frozen=True)
class Plan:
    """The files that need work."""

    files: int
    pending: Iterator[Pending]
    """In the order of their URLs, which makes a resumed run take the same decisions as an undisturbed one."""


@contextmanager
def plan(job: Job, table: CountsTable | None, summary: Summary) -> Iterator[Plan]:
    """List the sources and compare them with the table, in a database that spills to disk so memory stays level."""
    with scratch_database() as database:
        _load_listing(database, job, summary)
        days = [day for (day,) in database.execute("SELECT DISTINCT day FROM listing").fetchall()]
        ledger = table.scan(LEDGER, sql_in("path_day", days)) if table and days else SCHEMA.empty_table()
        database.register("ledger", ledger)
        database.execute(UNITS_QUERY)
        database.execute(FINISHED_QUERY, {"recount": job.output.recount})
        database.execute(PENDING_QUERY, {"recount": job.output.recount})
        totals = "SELECT count(*), count(*) FILTER (WHERE outdated), count(*) FILTER (WHERE failed) FROM finished"
        (finished,) = database.execute(totals).fetchall()
        summary.files.unchanged, summary.notices.outdated, summary.notices.failed_earlier = finished
        ((files,),) = database.execute("SELECT count(*) FROM pending").fetchall()
        summary.files.total += summary.files.unchanged + files
        yield Plan(files, _pending(database))


def _load_listing(database: duckdb.DuckDBPyConnection, job: Job, summary: Summary) -> None:
    database.from_arrow(LISTING.empty_table()).create("listing")
    for batch in batched(_footage(job, summary), BATCH_FILES, strict=False):
        database.from_arrow(pa.table(list(zip(*batch, strict=True)), schema=LISTING)).insert_into("listing")
    if len(job.footage.sources) > 1 or extension(job.footage.sources[0]) in LIST_EXTENSIONS:
        # Sources may overlap. The outermost root knows most about a file's camera.
        database.execute(
            "CREATE OR REPLACE TABLE listing AS SELECT DISTINCT ON (url) * FROM listing ORDER BY url, root"
        )


def _footage(job: Job, summary: Summary) -> Iterator[tuple[Any, ...]]:
    # A run must not count what it writes, should that lie inside a source.
    out, heatmaps = job.output.folder, job.output.heatmaps
    outputs = [f"{results_folder(out)}/{name}/" for name in (TABLE_NAME, PEAKS_FOLDER, LOGS_FOLDER)] if out else []
    own_output = (*outputs, *([f"{heatmaps}/"] if heatmaps else []))

    def prune(folder: str, root: str) -> bool:
        span = folder_span(job.footage.cameras, folder, root)
        pruned = bool(span and job.footage.window.excludes(*span))
        summary.notices.pruned_folders += pruned
        return pruned

    footage, unseen = 0, set(job.footage.cameras.named)
    all_models = "\n".join(model.name for model in job.models.values())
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
            camera = job.footage.cameras.default
            if job.footage.cameras.named:
                origin = find_origin(job.footage.cameras, file.path, root)
                camera = origin.settings
                unseen.discard(origin.camera or "")
            if abs(time.time() - file.modified_s) < job.footage.settle_s:
                summary.files.total += 1
                summary.files.deferred += 1
                continue
            models = all_models if kind_of(file.url) is Kind.ARCHIVE else job.model_of(camera).name
            yield (*file, root, job.settings_hash(camera, file.url), models, path_day(file.url))
        # A shell's `photos/*` brings other files along. An empty folder, though, may be a disk that is not mounted.
        if footage + summary.notices.pruned_folders == before and not os.path.isfile(source):
            raise _nothing_in(source)
    if not footage + summary.notices.pruned_folders:
        raise _nothing_in(", ".join(job.footage.sources))
    summary.notices.cameras_without_files = sorted(unseen)


def _non_footage(file: File, root: str) -> str | None:
    below = file.path.removeprefix(root)
    # A path that could not be examined may be a folder of footage.
    unexamined = file.problem and not file.size and not storage.is_hidden(below)
    return None if unexamined else non_footage_label(below)


def _nothing_in(source: str) -> UsageError:
    return UsageError(f"nothing to count in {source}: it holds no pictures, videos or archives")


def _pending(database: duckdb.DuckDBPyConnection) -> Iterator[Pending]:
    database.execute("SELECT * FROM pending ORDER BY url")
    while rows := database.fetchmany(1000):
        for *file, root, settings, done, has_rows in rows:
            yield Pending(File(*file), root, settings, frozenset(map(tuple, done)), has_rows)
