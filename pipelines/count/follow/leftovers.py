"""Files that have gone, and the failures that they leave behind."""

import os
from contextlib import suppress
from functools import lru_cache

import duckdb

from pipelines import storage
from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.results.scratch import streamed
from pipelines.results.table import UNDATED, CountsTable, sql_in

# An unmounted disk's files are gone too, so only those are asked after that this run should have met.
VANISHED = """
SELECT DISTINCT source, version, path_day, file FROM failed ANTI JOIN listing ON file = url
WHERE EXISTS (FROM (SELECT DISTINCT root FROM listing) WHERE starts_with(file, root || '/'))
    OR parse_filename(source) IN (SELECT parse_filename(url) FROM listing)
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
    listed = database.execute("SELECT DISTINCT day FROM listing").fetchall()
    days = sql_in("path_day", {UNDATED, *(day for (day,) in listed)})
    failed = table.scan(["source", "version", "path_day", "file"], f"{days} AND status = 'failed'")
    exists = Existence()
    gone = {Key(*key) for *key, file in streamed(database, VANISHED, failed=failed) if not exists(file)}
    if gone:
        counted = f"{sql_in('path_day', {key.path_day for key in gone})} AND status = 'ok'"
        kept = "SELECT DISTINCT source, version, path_day FROM counted WHERE source IN (SELECT unnest($sources))"
        sources = {"sources": [key.source for key in gone]}
        gone -= {Key(*key) for key in streamed(database, kept, sources, counted=table.scan(Key._fields, counted))}
    changes.add(map(Change, sorted(gone)))
