"""Gives the rows of files that have not changed the camera that their path now shows."""

from collections.abc import Iterator

import duckdb

from cpnet.cameras.origin import VAGUE_FOLDER, Origin
from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.count.job import Job
from pipelines.count.listing import FILE_COLUMNS, former_origin, origin_of
from pipelines.footage.kinds import Kind, kind_of
from pipelines.results.scratch import streamed
from pipelines.results.table import CountsTable, sql_in
from pipelines.storage import File

SUSPECTS = "SELECT * FROM listing WHERE url IN (SELECT file FROM units WHERE renamed OR is_archive)"
# Members of one folder and one camera share their fate, so one of them is asked first.
GROUPS = f"""
SELECT {FILE_COLUMNS}, root, counted.camera, counted.settings, path_day, list(DISTINCT source)
FROM (SELECT * RENAME (version AS counted_version) FROM counted) AS counted
JOIN ({SUSPECTS}) AS suspects ON file = url AND counted_version = version
GROUP BY {FILE_COLUMNS}, root, counted.camera, counted.settings, path_day, parse_dirpath(source)
"""


def follow_cameras(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, changes: Changes) -> int:
    """Note the changes, and return the number of sources."""
    if not (days := [day for (day,) in database.execute(f"SELECT DISTINCT day FROM ({SUSPECTS})").fetchall()]):
        return 0

    def renamed() -> Iterator[Change]:
        counted = table.scan(["source", "file", "version", "camera", "settings", "path_day"], sql_in("path_day", days))
        for *values, root, camera, settings, day, sources in streamed(database, GROUPS, counted=counted):
            file = File(*values)
            for source in sources:
                origin = origin_of(job.footage.cameras, file, root, source)
                if not is_better(job, origin, camera, settings, source, file.url):
                    break
                yield Change(Key(source, file.version, day), source, camera=origin.camera, feed=origin.feed)

    return changes.add(renamed())


def is_better(job: Job, origin: Origin, camera: str | None, settings: str, source: str, file: str) -> bool:
    """Whether a path tells more than the `camera` of rows that were counted as `source`, with those `settings`."""
    cameras = job.footage.cameras
    if not origin.camera or not camera:
        return bool(origin.camera)
    # A path that is counted from deeper down tells less.
    if origin.is_vague or kind_of(origin.camera) is Kind.ARCHIVE or f"/{camera}".endswith(f"/{origin.camera}"):
        return False
    if not origin.guessed or origin.camera in cameras.named or origin.camera.endswith(f"/{camera}"):
        return True
    if VAGUE_FOLDER.fullmatch(camera) or settings in job.known_hashes:
        return True
    # A folder's name replaces another folder's, but not what a template gave that this run lacks.
    return f"/{camera}".endswith(f"/{former_origin(cameras, source, file).camera}")
