"""Reads the results once into a scratch database, and hands them out a camera at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from cpnet.media.times import Window
from pipelines.report.series import Mask, Values
from pipelines.results.query import conditions
from pipelines.results.scratch import scratch_database
from pipelines.results.table import CountsTable, sql_in

LISTED_ROWS = 50
REMEMBERED = timedelta(days=30)
FRAMES_QUERY = """
CREATE TABLE frames AS
SELECT coalesce(camera, '') AS camera, epoch(timestamp) AS time, count, zones, model, hash(frame_hash) AS picture,
       len(flags) > 0 AS flagged, list_contains(flags, 'dark') AS dark, list_contains(flags, 'blank') AS blank
FROM counted
"""


@dataclass(frozen=True)
class CameraFrames:
    """A camera's counted frames, in order of time."""

    time: Values
    count: Values
    picture: NDArray[np.uint64]
    flagged: Mask
    dark: Mask
    blank: Mask
    zones: dict[str, Values]
    """NaN for frames that were counted without that zone."""
    model_changes: list[tuple[float, str]]
    """The first entry is the model at the start."""


@dataclass(frozen=True)
class Listing:
    """The first rows of a list, and its whole length."""

    total: int
    rows: list[tuple[Any, ...]]


@dataclass(frozen=True)
class Results:
    """A period's rows, in a scratch database."""

    database: duckdb.DuckDBPyConnection
    failed: Listing
    """Files, each with its cause."""
    untimed: Listing
    """Counted frames without a time, which no timeline can show; the fullest first."""

    expected: set[str]
    """Cameras with any row in the period or shortly before, so that one that has stopped is not forgotten."""

    def cameras(self) -> set[str]:
        """Name the cameras to report on. An empty name stands for frames of no known camera."""
        return self.expected | {name for (name,) in self.database.sql("SELECT DISTINCT camera FROM frames").fetchall()}

    def frames(self, camera: str) -> CameraFrames:
        """Fetch a camera's frames, one for each moment."""
        query = self.database.execute
        # Of several frames of one moment, the fullest that can be trusted stands.
        one_each = "SELECT DISTINCT ON (time) * FROM frames WHERE camera = ? ORDER BY time, flagged, count DESC"
        query(f"CREATE OR REPLACE TABLE own AS {one_each}", [camera])
        names = [name for (name,) in query("SELECT DISTINCT unnest(zones).name FROM own ORDER BY 1").fetchall()]
        zones = "".join(
            f", coalesce(list_filter(zones, lambda z: z.name = ${n})[1].count, 'nan')" for n in range(1, len(names) + 1)
        )
        columns = query(f"SELECT time, count, picture, flagged, dark, blank {zones} FROM own ORDER BY time", names)
        time, count, picture, flagged, dark, blank, *by_zone = map(np.asarray, columns.fetchnumpy().values())
        changes = (
            "SELECT time, model FROM own QUALIFY model IS DISTINCT FROM lag(model) OVER (ORDER BY time) ORDER BY 1"
        )
        zone_counts = dict(zip(names, by_zone, strict=True))
        return CameraFrames(time, count, picture, flagged, dark, blank, zone_counts, query(changes).fetchall())


@contextmanager
def load(table: CountsTable, window: Window, cameras: Sequence[str], known: list[str]) -> Iterator[Results]:
    """Copy the period's rows of those cameras, or of all, into a database that lasts for the block."""
    in_period = " AND ".join(["timestamp IS NOT NULL", *conditions(table, window, cameras, known)])
    undated = "timestamp IS NULL" + (f" AND {sql_in('camera', cameras)}" if cameras else "")
    columns = ["camera", "timestamp", "count", "zones", "model", "frame_hash", "flags"]
    with scratch_database() as database:
        database.register("counted", table.scan(columns, f"status = 'ok' AND {in_period}"))
        database.execute(FRAMES_QUERY)
        # A file that could not be opened often has no time, and may belong to any period.
        failed = table.scan(["source", "error", "timestamp"], f"status = 'failed' AND (({in_period}) OR ({undated}))")
        database.register("failed", failed)
        database.register("untimed", table.scan(["source", "offset_s", "count"], f"status = 'ok' AND {undated}"))
        failures = "source, min(error) FROM failed GROUP BY source ORDER BY max(timestamp) DESC, source"
        fullest = "source, offset_s, count FROM untimed ORDER BY count DESC"
        lately = Window(window.since and window.since - REMEMBERED, window.until)
        batches = table.scan(["camera"], " AND ".join(["timestamp IS NOT NULL", *conditions(table, lately, [])]))
        expected = {name for batch in batches for name in batch["camera"].unique().to_pylist() if name}
        yield Results(database, _listing(database, failures), _listing(database, fullest), expected)


def _listing(database: duckdb.DuckDBPyConnection, query: str) -> Listing:
    rows = database.sql(f"SELECT count(*) OVER (), {query} LIMIT {LISTED_ROWS}").fetchall()
    return Listing(rows[0][0] if rows else 0, [row[1:] for row in rows])
