"""Reads a period's results, and hands them out a camera at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cpnet.media.times import Window
from pipelines.report.rows import CHANGES, COLUMNS, CameraFrames, Rows, encode, seconds_of
from pipelines.report.series import Values
from pipelines.results.query import conditions
from pipelines.results.scratch import scratch_database
from pipelines.results.table import CountsTable, sql_camera, sql_in, sql_literal

LISTED_FAILURES, LISTED_UNTIMED = 1000, 50
REMEMBERED = timedelta(days=30)
CLOCKS_AHEAD = timedelta(days=1)
# About a gigabyte. More rows are read in several passes, each for some of the cameras.
ROWS_IN_MEMORY = 10_000_000


@dataclass(frozen=True)
class Listing:
    """The first rows of a list, and its whole length."""

    total: int
    rows: list[tuple[Any, ...]]


class Results:
    """A period's rows, of some cameras or of all. An empty name stands for frames of no known camera."""

    def __init__(
        self, table: CountsTable, window: Window, only: Sequence[str], known: Sequence[str], with_changes: bool = False
    ) -> None:
        """Only `with_changes` do frames tell their models and profiles."""
        self.table, self.window, self._only, self._known = table, window, only, known
        self._asked_for = " AND ".join(["timestamp IS NOT NULL", *conditions(table, window, only, known)])
        # One frame from next year would leave every camera missing until then, and hide its real outages.
        self._horizon = sql_literal(window.until or datetime.now(UTC) + CLOCKS_AHEAD)
        self._in_period = f"{self._asked_for} AND timestamp < {self._horizon}"
        self._undated = "timestamp IS NULL" + (f" AND {sql_in('camera', only)}" if only else "")
        self._columns = [*COLUMNS, *(CHANGES if with_changes else ())]
        self._all = None if table.rows_at_most(window) > ROWS_IN_MEMORY else self._read("true")
        self._rows = Counter[str]()
        self.first: float | None = None
        self.last: tuple[float, str] | None = None
        """The newest frame's time and camera."""
        scanned = () if self._all else table.scan(["camera", "timestamp"], f"status = 'ok' AND {self._in_period}")
        for names, codes, times in [self._all.moments()] if self._all else map(_moments, scanned):
            if len(times):
                self._rows.update(dict(zip(names, np.bincount(codes).tolist(), strict=True)))
                newest = (float(times.max()), names[codes[times.argmax()]])
                self.first, self.last = min(float(times.min()), self.first or np.inf), max(newest, self.last or newest)

    @cached_property
    def cameras(self) -> list[str]:
        """Those that are listed, or have a row in the period or shortly before, so that none stops unnoticed."""
        if self._only:
            return sorted(set(self._only))
        names, since = {*self._rows, *self._known}, self.window.since
        lately = conditions(self.table, Window(since and since - REMEMBERED, self.window.until), [])
        others = [f"NOT {sql_in('camera', names)}"] if names else []
        batches = self.table.scan(["camera"], " AND ".join(["timestamp IS NOT NULL", *lately, *others]))
        return sorted(names | {name for batch in batches for name in batch["camera"].unique().to_pylist() if name})

    def frames(self, cameras: Sequence[str]) -> Iterator[tuple[str, CameraFrames]]:
        """Yield these cameras' frames, in the same order."""
        if self._all:
            yield from self._all.of(cameras)
            return
        passes: list[list[str]] = [[]]
        for name in cameras:
            if sum(self._rows[own] for own in (*passes[-1], name)) > ROWS_IN_MEMORY:
                passes.append([])
            passes[-1].append(name)
        for names in filter(None, passes):
            yield from self._read(" OR ".join(map(sql_camera, names))).of(names)

    def _read(self, which: str) -> Rows:
        return Rows(self.table.scan(self._columns, f"status = 'ok' AND {self._in_period} AND ({which})"))

    def has_zone_later(self, camera: str, zone: str) -> bool:
        """Tell whether the camera has a frame with that zone after the period."""
        if not self.window.until:
            return False
        later = self.table.scan(["zones"], f"{sql_camera(camera)} AND timestamp >= {sql_literal(self.window.until)}")
        return any(zone in encode(batch["zones"].flatten().field("name"))[0] for batch in later)

    def failed(self) -> Listing:
        """List the files that failed, with their causes and times. One without a time may belong to any period."""
        where = f"status = 'failed' AND (({self._in_period}) OR ({self._undated}))"
        query = "source, min(error), epoch(min(timestamp)) FROM rows GROUP BY source ORDER BY max(timestamp) DESC, 2"
        return _listing(self.table.scan(["source", "error", "timestamp"], where), query, LISTED_FAILURES)

    def ahead(self) -> Listing:
        """List the cameras with frames that are dated too far ahead for an open period, and the first such time."""
        rows = self.table.scan(["camera", "timestamp"], f"{self._asked_for} AND timestamp >= {self._horizon}")
        return _listing(rows, "camera, epoch(min(timestamp)) FROM rows GROUP BY camera", LISTED_FAILURES)

    def untimed(self) -> Listing:
        """List the counted frames without a time, which no timeline can show; the fullest first."""
        rows = self.table.scan(["source", "offset_s", "count"], f"status = 'ok' AND {self._undated}")
        return _listing(rows, "source, offset_s, count FROM rows ORDER BY count DESC", LISTED_UNTIMED)


def _moments(batch: pa.RecordBatch) -> tuple[list[str], NDArray[Any], Values]:
    names, codes = encode(batch["camera"])
    return [name or "" for name in names], codes, seconds_of(batch["timestamp"])


def _listing(batches: pa.RecordBatchReader, query: str, most: int) -> Listing:
    if (first := next(filter(len, batches), None)) is None:
        return Listing(0, [])
    with scratch_database() as database:
        database.register("rows", pa.RecordBatchReader.from_batches(batches.schema, chain([first], batches)))
        rows = database.sql(f"SELECT count(*) OVER (), {query} LIMIT {most}").fetchall()
    return Listing(rows[0][0], [row[1:] for row in rows])
