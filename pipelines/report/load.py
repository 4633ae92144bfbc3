"""Reads the results once into a scratch database, and hands them out a camera at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from cpnet.maps.doubts import DOUBTS
from cpnet.media.times import Window
from cpnet.profiles.profile import MOVED
from pipelines.report.series import Mask, Values
from pipelines.results.query import conditions
from pipelines.results.scratch import scratch_database
from pipelines.results.table import CountsTable, sql_in

LISTED_ROWS = 50
REMEMBERED = timedelta(days=30)
FRAME_COLUMNS = ("time", "count", "low", "picture", "flagged", "dark", "blank", "moved", "doubtful")
CHANGES_QUERY = """
SELECT time, model, profile FROM own
QUALIFY (model, profile) IS DISTINCT FROM lag((model, profile)) OVER (ORDER BY time) ORDER BY 1
"""
FRAMES_QUERY = """
CREATE TABLE frames AS
SELECT coalesce(camera, '') AS camera, epoch(timestamp) AS time, count, zones, model, hash(frame_hash) AS picture,
       profile, coalesce(low, 0) AS low, NOT list_has_all($doubts || [$moved], flags) AS flagged,
       list_contains(flags, 'dark') AS dark, list_contains(flags, 'blank') AS blank,
       list_contains(flags, $moved) AS moved, list_has_any(flags, $doubts) AS doubtful
FROM counted
"""


class Change(NamedTuple):
    """The model and the profile that a camera was counted with, from some time on."""

    time: float
    model: str
    profile: str | None


@dataclass(frozen=True)
class CameraFrames:
    """A camera's counted frames, in order of time."""

    time: Values
    count: Values
    low: Values
    """The lower end of the count's interval; 0 where there is none."""
    picture: NDArray[np.uint64]
    flagged: Mask
    """Its count means nothing."""
    dark: Mask
    blank: Mask
    moved: Mask
    doubtful: Mask
    """Its count may be far too low."""
    zones: dict[str, Values]
    """NaN for frames that were counted without that zone."""
    changes: list[Change]
    """The first entry holds from the start."""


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
        found = query(f"SELECT {', '.join(FRAME_COLUMNS)} {zones} FROM own ORDER BY time", names).fetchnumpy()
        columns: dict[str, Any] = {name: np.asarray(found.pop(name)) for name in FRAME_COLUMNS}
        by_zone = dict(zip(names, map(np.asarray, found.values()), strict=True))
        return CameraFrames(**columns, zones=by_zone, changes=list(map(Change._make, query(CHANGES_QUERY).fetchall())))


@contextmanager
def load(table: CountsTable, window: Window, cameras: Sequence[str], known: list[str]) -> Iterator[Results]:
    """Copy the period's rows of those cameras, or of all, into a database that lasts for the block."""
    in_period = " AND ".join(["timestamp IS NOT NULL", *conditions(table, window, cameras, known)])
    undated = "timestamp IS NULL" + (f" AND {sql_in('camera', cameras)}" if cameras else "")
    columns = ["camera", "timestamp", "count", "zones", "model", "frame_hash", "flags", "low", "profile"]
    with scratch_database() as database:
        database.register("counted", table.scan(columns, f"status = 'ok' AND {in_period}"))
        database.execute(FRAMES_QUERY, {"doubts": list(DOUBTS), "moved": MOVED})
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
