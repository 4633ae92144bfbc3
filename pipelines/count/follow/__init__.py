"""Rows follow their files when those are moved, renamed, packed or found under a camera, with no counting again."""

from collections.abc import Iterator

import duckdb

from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.count.follow.leftovers import drop_vanished_failures
from pipelines.count.follow.moves import follow_moves
from pipelines.count.follow.renaming import follow_cameras
from pipelines.count.follow.upgrade import drop_doubles, mark_misread
from pipelines.count.job import Job
from pipelines.count.listing import former_origin
from pipelines.count.summary import Summary
from pipelines.results.scratch import streamed
from pipelines.results.table import CountsTable


def follow(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, summary: Summary) -> bool:
    """Bring the table into line with the database's `listing` and `units`, and say whether it changed."""
    is_upgraded = False
    if table.is_outdated:
        mends = Changes(database, table)
        drop_doubles(database, table, mends)
        mark_misread(database, table, mends)
        is_upgraded = mends.commit()
        table.mark_upgraded()
    changes = Changes(database, table)
    summary.notices.followed = follow_moves(database, job, table, changes)
    summary.notices.renamed = follow_cameras(database, job, table, changes) + changes.add(_neighbours(database, job))
    drop_vanished_failures(database, table, changes)
    return changes.commit() or is_upgraded


def _neighbours(database: duckdb.DuckDBPyConnection, job: Job) -> Iterator[Change]:
    """Another site's camera gets its longer name too, though this run has not listed it."""
    cameras = job.footage.cameras
    for *key, file, camera in streamed(database, "FROM neighbours") if cameras.qualified else ():
        origin = former_origin(cameras, key[0], file)
        if origin.camera in cameras.qualified and origin.camera.endswith(f"/{camera}"):
            yield Change(Key(*key), key[0], camera=origin.camera, feed=origin.feed)
