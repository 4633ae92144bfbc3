"""Gives the rows of files that have not changed the camera that their path now shows."""

from collections.abc import Iterator

import duckdb

from cpnet.cameras.origin import Origin
from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.count.job import Job
from pipelines.count.listing import FILE_COLUMNS, origin_of
from pipelines.footage.kinds import Kind, kind_of
from pipelines.results.scratch import streamed
from pipelines.results.table import CountsTable, sql_in
from pipelines.storage import File

SUSPECTS = "SELECT * FROM listing WHERE url IN (SELECT file FROM units WHERE renamed OR is_archive)"
# Members of one folder and one camera share their fate, so one of them is asked first.
GROUPS = f"""
SELECT {FILE_COLUMNS}, root, counted.camera, path_day, list(DISTINCT source)
FROM (SELECT * RENAME (version AS counted_version) FROM counted) AS counted
JOIN ({SUSPECTS}) AS suspects ON file = url AND counted_version = version
GROUP BY {FILE_COLUMNS}, root, counted.camera, path_day, parse_dirpath(source)
"""


def follow_cameras(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, changes: Changes) -> int:
    """Note the changes, and return the number of sources."""
    if not (days := [day for (day,) in database.execute(f"SELECT DISTINCT day FROM ({SUSPECTS})").fetchall()]):
        return 0

    def renamed() -> Iterator[Change]:
        counted = table.scan(["source", "file", "version", "camera", "path_day"], sql_in("path_day", days))
        for *values, root, camera, day, sources in streamed(database, GROUPS, counted=counted):
            file = File(*values)
            for source in sources:
                if not is_better(origin := origin_of(job.footage.cameras, file, root, source), camera):
                    break
                yield Change(Key(source, file.version, day), source, camera=origin.camera, feed=origin.feed)

    return changes.add(renamed())


def is_better(origin: Origin, camera: str | None) -> bool:
    """Whether a path tells more than the camera that its rows have. One that is counted from deeper down tells less."""
    if not origin.camera or not camera:
        return bool(origin.camera)
    is_vague = origin.is_vague or kind_of(origin.camera) is Kind.ARCHIVE
    return not is_vague and not f"/{camera}".endswith(f"/{origin.camera}")
