"""Rows that speak of nothing any more: failures of files that have gone, and frames that the table holds twice."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import duckdb

from pipelines import storage
from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.results.scratch import streamed
from pipelines.results.table import CountsTable, sql_in

# An unmounted disk's files are gone too, so only those are asked after that this run should have met.
VANISHED = """
SELECT DISTINCT source, version, path_day, file FROM failed ANTI JOIN listing ON file = url
WHERE EXISTS (FROM (SELECT DISTINCT root FROM listing) WHERE starts_with(file, root || '/'))
    OR parse_filename(source) IN (SELECT parse_filename(url) FROM listing)
"""
DOUBLES = """
SELECT list([source, version, path_day, file, camera] ORDER BY source), bool_or(start IS NOT NULL) FROM (
    SELECT source, version, path_day, file, min(camera) AS camera, min(timestamp) AS start, count(*) AS frames,
           bit_xor(hash(frame_hash, offset_s, timestamp)) AS content, bool_and(len(flags) > 0) AS flagged
    FROM counted GROUP BY source, version, path_day, file
) WHERE NOT flagged GROUP BY parse_filename(source), frames, content HAVING count(*) > 1
"""


class Existence:
    """Tells whether files are still there. On S3 a folder is listed once for all its files."""

    def __init__(self) -> None:
        self._names = lru_cache(maxsize=256)(self._list)

    def __call__(self, url: str) -> bool:
        """Ask after one file."""
        return os.path.lexists(url) if storage.is_local(url) else url in self._names(url.rpartition("/")[0])

    def _list(self, folder: str) -> frozenset[str]:
        with suppress(FileNotFoundError, PermissionError):
            return frozenset(f"s3://{key}" for key in storage.filesystem(folder).ls(folder, detail=False, refresh=True))
        return frozenset()


def drop_vanished_failures(database: duckdb.DuckDBPyConnection, table: CountsTable, changes: Changes) -> None:
    """Forget a file that gave no frame and has gone, as one does that a recorder renames when it is whole."""
    days = sql_in("path_day", [day for (day,) in database.execute("SELECT DISTINCT day FROM listing").fetchall()])
    failed = table.scan(["source", "version", "path_day", "file"], f"{days} AND status = 'failed'")
    exists = Existence()
    gone = {Key(*key) for *key, file in streamed(database, VANISHED, failed=failed) if not exists(file)}
    if gone:
        counted = f"{sql_in('path_day', {key.path_day for key in gone})} AND status = 'ok'"
        kept = "SELECT DISTINCT source, version, path_day FROM counted WHERE source IN (SELECT unnest($sources))"
        sources = {"sources": [key.source for key in gone]}
        gone -= {Key(*key) for key in streamed(database, kept, sources, counted=table.scan(Key._fields, counted))}
    changes.add(map(Change, sorted(gone)))


def drop_doubles(database: duckdb.DuckDBPyConnection, table: CountsTable, changes: Changes) -> None:
    """Up to results format 1, a file that moved was counted again. Of its two sets of rows, the stranded one goes."""
    columns = ["source", "version", "path_day", "file", "camera", "timestamp", "offset_s", "frame_hash", "flags"]
    exists = Existence()

    def stranded() -> Iterator[Change]:
        for copies, is_timed in streamed(database, DOUBLES, counted=table.scan(columns, "status = 'ok'")):
            kept: list[tuple[str, str, str | None]] = []
            for source, version, day, file, camera in sorted(copies, key=lambda copy: not exists(copy[3])):
                # A frozen camera writes one picture under one name day after day.
                if not exists(file) and any(
                    version == v or (camera == c and (is_timed or day == d)) for v, d, c in kept
                ):
                    yield Change(Key(source, version, day))
                else:
                    kept.append((version, day, camera))

    changes.add(stranded())
