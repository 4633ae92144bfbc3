"""Finds which of the files that the table does not know are ones that it knows under another path."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, groupby
from typing import Any

import duckdb
import pyarrow as pa

from cpnet.errors import UnreadableError
from cpnet.threads import map_in_threads
from pipelines.count.follow.changes import BATCH, Change, Changes, Key
from pipelines.count.follow.leftovers import Existence
from pipelines.count.follow.recognising import Arrival, Earlier, Match, Recogniser
from pipelines.count.follow.renaming import is_better
from pipelines.count.job import Job
from pipelines.count.listing import FILE_COLUMNS
from pipelines.footage.archives import Member
from pipelines.footage.decoder import decoder
from pipelines.footage.kinds import non_footage_label
from pipelines.footage.reader import TransientError
from pipelines.results.scratch import streamed
from pipelines.results.table import UNDATED, CountsTable, path_day, sql_in
from pipelines.storage import File

MEMBERS = pa.schema(
    {"url": pa.string(), "source": pa.string(), "place": pa.int64(), "length": pa.int64(), "day": pa.string()}
)
# A file that only gave way to another may yet inherit its rows.
NEWCOMERS = """
CREATE TABLE newcomers AS SELECT listing.*, file IS NULL AS is_new FROM listing LEFT JOIN (
    SELECT file, bool_and(is_empty) AND NOT bool_and(whole) AS gave_way FROM units WHERE same_version GROUP BY file
) ON url = file
WHERE problem IS NULL AND (is_new OR (gave_way AND NOT is_archive))
"""
ARRIVALS = """
CREATE TABLE arrivals AS
SELECT *, parse_filename(source) AS name, source[len(url) + 1:] AS inside FROM (
    SELECT newcomers.* EXCLUDE (day), coalesce(source, url) AS source, place, length,
           coalesce(members.day, newcomers.day) AS day, count(*) OVER (PARTITION BY url) AS siblings
    FROM newcomers LEFT JOIN members USING (url)
)
"""
LEDGER = ("source", "file", "version", "path_day", "camera", "settings", "unit", "units", "retry", "status", "flags")
ORPHANS = """
CREATE TABLE orphans AS
WITH rows AS MATERIALIZED (
    SELECT *, list_has_any(flags, ['dark', 'blank']) AS shows_nothing
    FROM ledger ANTI JOIN listing ON file = url AND ledger.version = listing.version
)
SELECT source, version, path_day, file, min(camera) AS camera, min(settings) AS settings,
       any_value(is_whole) AS is_whole, file IN (SELECT url FROM listing) AS is_replaced,
       coalesce(bool_and(shows_nothing) FILTER (WHERE status = 'ok'), false) AS is_blank,
       min(recording) AS recording,
       arg_min(coalesce(offset_s, 0), (shows_nothing, offset_s)) FILTER (WHERE status = 'ok') AS first_s,
       arg_min(frame_hash, (shows_nothing, offset_s)) AS first_hash,
       max(coalesce(offset_s, 0)) FILTER (WHERE status = 'ok') AS last_s,
       arg_max(frame_hash, coalesce(offset_s, 0)) AS last_hash,
       bool_or(status = 'failed') AS has_failed, bool_or(offset_s IS NOT NULL) AS is_video,
       parse_filename(source) AS name, source[len(file) + 1:] AS inside,
       try_cast(split_part(version, '-', 1) AS BIGINT) AS size
FROM rows JOIN (
    SELECT file, version, count(DISTINCT unit) = max(units) AND NOT bool_or(retry) AS is_whole FROM rows GROUP BY ALL
) USING (file, version)
GROUP BY source, version, path_day, file
"""
CANDIDATES = f"""
WITH pairs AS (
    SELECT a.rowid AS arrival, o.rowid AS orphan FROM arrivals a JOIN orphans o USING (version, inside)
    UNION SELECT a.rowid, o.rowid FROM arrivals a JOIN orphans o ON a.name = o.name AND a.size = o.size
    UNION SELECT a.rowid, o.rowid FROM arrivals a JOIN orphans o ON a.name = o.name AND a.day = o.path_day
        WHERE o.is_video OR o.inside <> '' OR a.inside <> ''
    UNION SELECT a.rowid, o.rowid FROM arrivals a JOIN orphans o ON a.name = o.name AND o.path_day = '{UNDATED}'
        WHERE o.is_video OR o.inside <> '' OR a.inside <> ''
    -- A recorder renames the file that it has finished, which is the latest of its folder.
    UNION SELECT a.rowid, latest FROM arrivals a JOIN (
        SELECT parse_dirpath(file) AS folder, arg_max(rowid, try_cast(split_part(version, '-', 2) AS HUGEINT)) AS latest
        FROM orphans WHERE is_video AND inside = '' GROUP BY folder
    ) ON parse_dirpath(a.url) = folder AND a.is_new AND a.inside = '' AND latest IS NOT NULL
)
SELECT {", ".join(f"a.{column}" for column in FILE_COLUMNS.split(", "))}, root, a.source, place, length, siblings,
       list(({", ".join(f"o.{column}" for column in Earlier._fields)}) ORDER BY o.source, o.version)
FROM pairs JOIN arrivals a ON arrival = a.rowid JOIN orphans o ON orphan = o.rowid
WHERE a.url <> o.file GROUP BY ALL ORDER BY a.url, place
"""


def follow_moves(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, changes: Changes) -> int:
    """Note the changes, and return the number of files that had moved."""
    database.execute(NEWCOMERS)
    _list_members(database, job)
    database.execute(ARRIVALS)
    if not (
        days := {
            day for (day,) in database.execute("SELECT day FROM arrivals UNION SELECT day FROM newcomers").fetchall()
        }
    ):
        return 0
    # A move keeps the last date in a path, unless it loses it or had none.
    where = None if UNDATED in days else sql_in("path_day", {*days, UNDATED})
    database.register("ledger", table.scan([*LEDGER, "recording", "offset_s", "frame_hash"], where))
    database.execute(ORPHANS)
    recognised = map_in_threads(Recogniser(job, Existence()), map(_arrival, streamed(database, CANDIDATES)))
    taken: set[Key] = set()
    files = 0

    def moved() -> Iterator[Change]:
        nonlocal files
        for _, group in groupby(recognised, key=lambda pair: pair[0].file):
            found = [(arrival, own) for arrival, matches in group if (own := _claimed(matches, taken))]
            files += bool(found)
            yield from _changes(job, found)

    changes.add(moved())
    return files


def _list_members(database: duckdb.DuckDBPyConnection, job: Job) -> None:
    def members(values: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        with suppress(UnreadableError, TransientError):  # Counting it will say what is wrong.
            ((found, damage),) = decoder().ask(job.execution.decode_timeout_s, "members", file := File(*values))
            sources = [(f"{file.url}/{m.name}", m) for m in found if not non_footage_label(m.name.replace("../", ""))]
            rows = [(file.url, source, m.place, m.size, path_day(source)) for source, m in sources]
            return [*rows, (file.url, file.url, None, None, path_day(file.url))] if damage else rows
        return []

    database.from_arrow(MEMBERS.empty_table()).create("members")
    archives = streamed(database, f"SELECT {FILE_COLUMNS} FROM newcomers WHERE is_archive")
    for batch in batched((row for rows in map_in_threads(members, archives) for row in rows), BATCH, strict=False):
        database.from_arrow(pa.table(list(zip(*batch, strict=True)), schema=MEMBERS)).insert_into("members")


def _arrival(row: tuple[Any, ...]) -> Arrival:
    *values, root, source, place, length, siblings, candidates = row
    file = File(*values)
    member = None if place is None else Member(source.removeprefix(f"{file.url}/"), place, length)
    return Arrival(file, root, source, member, siblings, [Earlier(*candidate) for candidate in candidates])


def _claimed(matches: list[Match], taken: set[Key]) -> list[Match]:
    """The likeliest source that no other file has taken: all its states, as a killed run may have left two."""
    free = [match for match in matches if match.earlier.key not in taken]
    own = [match for match in free if match.earlier.source == free[0].earlier.source]
    taken.update(match.earlier.key for match in own)
    return own


def _changes(job: Job, found: list[tuple[Arrival, list[Match]]]) -> Iterator[Change]:
    """A file's rows become one finished unit. Unless they cover all of it, it is then counted again over them."""
    matches = [(arrival, match) for arrival, own in found for match in own]
    if not matches:
        return
    file = matches[0][0].file
    is_done = len(matches) == len(found) == found[0][0].siblings and all(match.is_all for _, match in matches)
    outdated = [
        m.earlier.settings for _, m in matches if not job.is_current(m.earlier.settings, m.origin, m.earlier.file)
    ]
    for arrival, (earlier, origin, _) in matches:
        # Any row that it has at this version only says that it gave way.
        yield Change(Key(arrival.source, file.version, path_day(file.url)))
        settings = outdated[0] if outdated else job.settings_hash(origin.settings, file.url)
        is_renamed = is_better(job, origin, earlier.camera, earlier.settings, earlier.source, earlier.file)
        camera, feed = (
            origin.camera if is_renamed else None,
            origin.feed if is_renamed or origin.camera == earlier.camera else None,
        )
        place = (arrival.source, file.url, file.version, path_day(file.url))
        yield Change(earlier.key, *place, camera, feed, settings, 0, 1, not is_done)
