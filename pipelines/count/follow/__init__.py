"""Rows follow their files when those are moved, renamed, packed or found under a camera, with no counting again."""

import duckdb

from pipelines.count.follow.changes import Changes
from pipelines.count.follow.leftovers import drop_doubles, drop_vanished_failures
from pipelines.count.follow.moves import follow_moves
from pipelines.count.follow.renaming import follow_cameras
from pipelines.count.job import Job
from pipelines.count.summary import Summary
from pipelines.results.table import CountsTable


def follow(database: duckdb.DuckDBPyConnection, job: Job, table: CountsTable, summary: Summary) -> bool:
    """Bring the table into line with the database's `listing` and `units`, in one commit. Says whether it changed."""
    changes = Changes(database, table)
    if table.is_outdated:
        drop_doubles(database, table, changes)
    summary.notices.followed = follow_moves(database, job, table, changes)
    summary.notices.renamed = follow_cameras(database, job, table, changes)
    drop_vanished_failures(database, table, changes)
    return changes.commit()
