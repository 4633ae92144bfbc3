"""Decides from the listing and the ledger which files need work. No unchanged file is opened."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import duckdb
import pyarrow as pa

from cpnet.media.times import Window
from pipelines.count.follow import follow
from pipelines.count.job import ALL_EXTRAS, Extras, Job
from pipelines.count.listing import FILE_COLUMNS, load_listing
from pipelines.count.sites import qualified_names
from pipelines.count.summary import Summary
from pipelines.results.scratch import scratch_database, streamed
from pipelines.results.table import SCHEMA, UNDATED, CountsTable, sql_in
from pipelines.storage import File

LEDGER = ("file", "version", "unit", "units", "settings", "retry", "gave_way", "model", "status", "camera", "profile")

# A unit's rows are committed together, so any one of them vouches for it.
UNITS_QUERY = """
CREATE OR REPLACE TABLE units AS
SELECT file, coalesce(present, ledger.settings) AS settings, unit, units, is_archive,
       ledger.version = listing.version AS same_version,
       same_version AND NOT bool_or(retry) AS sound,
       coalesce(present, ledger.settings) = listing.settings AS same_settings,
       bool_and(
           list_contains(string_split(listing.models, chr(10)), model)
           AND (status <> 'ok' OR split_part(coalesce(profile, ''), '+', 1) = coalesce(sight, $plain)) IS NOT FALSE
       ) AS same_model,
       NOT bool_or(gave_way OR status = 'failed') AS whole,
       bool_or(status = 'failed') AS failed,
       bool_and(status = 'empty') AS is_empty,
       bool_or(listing.camera IS NOT NULL AND ledger.camera IS DISTINCT FROM listing.camera) AS renamed,
       max(ledger.camera) FILTER (WHERE contains(ledger.camera, '/')) AS qualified
FROM ledger JOIN listing ON file = url LEFT JOIN renamed_hashes ON ledger.settings = former
LEFT JOIN sights ON coalesce(ledger.camera, '') = sighted
GROUP BY file, ledger.version, coalesce(present, ledger.settings), unit, units, listing.version, listing.settings,
         is_archive
"""
# A recount keeps the density and the points that a file has, whether or not they are asked for again.
EXTRAS_QUERY = """
UPDATE listing SET settings = kept, density = variants.density, points = variants.points FROM variants
WHERE settings = asked AND url IN (SELECT file FROM with_extras)
  AND variants.density = (listing.density OR url IN (SELECT file FROM with_extras WHERE has = 'density'))
  AND variants.points = (listing.points OR url IN (SELECT file FROM with_extras WHERE has = 'points'))
"""
QUALIFY_QUERY = "UPDATE listing SET camera = $1 WHERE ends_with('/' || site || '/' || camera, '/' || $1)"
FINISHED_QUERY = """
CREATE OR REPLACE TABLE finished AS
SELECT file, NOT bool_or(current) AS outdated, bool_or(failed) AS failed FROM (
    SELECT file, bool_and(same_settings AND same_model) AS current, bool_and(whole) AS whole,
           bool_or(failed) AS failed
    FROM units WHERE sound GROUP BY file, settings, units HAVING count(*) = units
) WHERE NOT $recount OR (current AND whole) GROUP BY file
"""
PENDING_COLUMNS = f"{FILE_COLUMNS}, root, settings, density, points"
PENDING_QUERY = f"""
CREATE OR REPLACE TABLE pending AS
SELECT {PENDING_COLUMNS}, coalesce(done, []), begun.file IS NOT NULL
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
    extras: Extras
    done_units: frozenset[tuple[int, ...]]
    """Each as its number and the total."""
    has_rows: bool
    """The table has rows of it already."""


class Listed:
    """The listed files by camera, counted or not. An archive stands under the camera that its own path shows."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database

    def cameras(self, with_work: bool = False) -> list[str | None]:
        """Name the cameras, or only those that have a file to count."""
        files = "listing SEMI JOIN pending USING (url)" if with_work else "listing"
        return [name for (name,) in streamed(self._database, f"SELECT DISTINCT camera FROM {files} ORDER BY 1")]

    def urls(self) -> Iterator[tuple[str, str | None]]:
        """Yield each file with its camera."""
        yield from streamed(self._database, "SELECT url, camera FROM listing")

    def sample(self, camera: str | None, window: Window, most: int) -> list[Pending]:
        """Draw files as if they had never been counted. Where the archive lies does not change the draw."""
        bounds = (("<", window.since, -2), (">", window.until, 1))
        days = [f"day {sign} '{moment.date() + timedelta(margin)}'" for sign, moment, margin in bounds if moment]
        within = f"AND (day = '{UNDATED}' OR NOT ({' OR '.join(days)}))" if days else ""
        return self._files(camera, f"{within} ORDER BY hash(row_number() OVER (ORDER BY url))", most)

    def latest_archives(self, camera: str | None, most: int) -> list[Pending]:
        """List the archives that will be counted last."""
        return self._files(camera, "AND is_archive AND url IN (SELECT url FROM pending) ORDER BY url DESC", most)

    def _files(self, camera: str | None, choice: str, most: int) -> list[Pending]:
        own = f"SELECT {PENDING_COLUMNS}, [], false FROM listing WHERE camera IS NOT DISTINCT FROM ?"
        return list(_as_pending(streamed(self._database, f"{own} {choice} LIMIT ?", [camera, most])))


@dataclass(frozen=True)
class Plan:
    """The files that need work."""

    job: Job
    """With what the listing has shown of its cameras."""
    files: int
    pending: Iterator[Pending]
    """In the order of their URLs, which makes a resumed run take the same decisions as an undisturbed one."""
    listed: Listed


@contextmanager
def plan(
    job: Job,
    table: CountsTable | None,
    summary: Summary,
    may_write: bool = False,
    calibrate: Callable[[Job, Listed], bool] | None = None,
) -> Iterator[Plan]:
    """List the sources and compare them with the table, in a database that spills to disk so memory stays level.

    If it `may_write`, rows first follow the files that have moved. `calibrate` says whether it stored new profiles.
    """
    with scratch_database() as database:
        load_listing(database, job, summary)
        job = job.with_profiles()
        for name, asked in job.output.extras._asdict().items():
            database.execute(f"ALTER TABLE listing ADD COLUMN {name} BOOLEAN DEFAULT {bool(asked)}")
        renamed = job.renamed_hashes
        database.register("renamed_hashes", pa.table({"former": [*renamed], "present": [*renamed.values()]}))
        days = [day for (day,) in database.execute("SELECT DISTINCT day FROM listing").fetchall()]
        stored, where = table if days else None, sql_in("path_day", days)
        if stored and job.output.recount:
            _keep_extras(database, job, stored, where)
        _load_units(database, job, stored, where)
        job = job.with_qualified(qualified_names(database, job.footage.cameras, stored))
        for name in job.footage.cameras.qualified - job.footage.cameras.named.keys():
            database.execute(QUALIFY_QUERY, [name])
        if job.footage.cameras.qualified - job.footage.cameras.named.keys():
            _load_units(database, job, stored, where)
        if stored and may_write and follow(database, job, stored, summary):
            job = job.with_profiles()
            if job.output.recount:
                _keep_extras(database, job, stored, where)
            _load_units(database, job, stored, where)
        _find_pending(database, job)
        if calibrate and calibrate(job, Listed(database)):
            job = job.with_profiles()
            _load_units(database, job, stored, where)
            _find_pending(database, job)
        totals = "SELECT count(*), count(*) FILTER (WHERE outdated), count(*) FILTER (WHERE failed) FROM finished"
        (finished,) = database.execute(totals).fetchall()
        summary.files.unchanged, summary.notices.outdated, summary.notices.failed_earlier = finished
        ((files,),) = database.execute("SELECT count(*) FROM pending").fetchall()
        summary.files.total += summary.files.unchanged + files
        yield Plan(job, files, _as_pending(streamed(database, "FROM pending ORDER BY url")), Listed(database))


def _load_units(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable | None, where: str) -> None:
    sights = {"sighted": [name or "" for name in job.profiles], "sight": [p.sight_name for p in job.profiles.values()]}
    database.register("sights", pa.table(sights, pa.schema(dict.fromkeys(sights, pa.string()))))
    database.register("ledger", table.scan(LEDGER, where) if table else SCHEMA.empty_table())
    database.execute(UNITS_QUERY, {"plain": None if job.output.calibrate else ""})


def _find_pending(database: duckdb.DuckDBPyConnection, job: Job) -> None:
    for query in (FINISHED_QUERY, PENDING_QUERY):
        database.execute(query, {"recount": job.output.recount})


def _keep_extras(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, where: str) -> None:
    database.execute("CREATE OR REPLACE TABLE with_extras (file VARCHAR, has VARCHAR)")
    for name in Extras._fields:
        database.register("holding", table.scan(["file"], f"{where} AND {name} IS NOT NULL"))
        database.execute("INSERT INTO with_extras SELECT DISTINCT file, ? FROM holding", [name])
    asked = job.hashes(job.output.extras)
    variants = {(asked[key], kept, *extras) for extras in ALL_EXTRAS for key, kept in job.hashes(extras).items()}
    names = ["asked", "kept", *Extras._fields]
    database.register("variants", pa.table(list(zip(*variants, strict=True)), names=names))
    database.execute(EXTRAS_QUERY)


def _as_pending(rows: Iterator[tuple[Any, ...]]) -> Iterator[Pending]:
    for *file, root, settings, density, points, done, has_rows in rows:
        yield Pending(File(*file), root, settings, Extras(density, points), frozenset(map(tuple, done)), has_rows)
