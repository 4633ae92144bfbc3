"""Reads a period's results, and hands them out a camera at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cpnet.maps.doubts import DOUBTS
from cpnet.media.times import Window
from cpnet.profiles.profile import MOVED
from pipelines.report.series import Mask, Values
from pipelines.results.query import conditions
from pipelines.results.scratch import scratch_database
from pipelines.results.table import CountsTable, sql_camera, sql_in

LISTED_FAILURES, LISTED_UNTIMED = 1000, 50
REMEMBERED = timedelta(days=30)
# About a gigabyte. More rows are read in several passes, each for some of the cameras.
ROWS_IN_MEMORY = 10_000_000
DARK, BLANK, HAS_MOVED, DOUBTFUL, OTHER = (1 << bit for bit in range(5))
FLAG_BITS = {"dark": DARK, "blank": BLANK, MOVED: HAS_MOVED} | dict.fromkeys(DOUBTS, DOUBTFUL)
COLUMNS = ("camera", "timestamp", "offset_s", "count", "low", "zones", "model", "profile", "frame_hash", "flags")


class Change(NamedTuple):
    """The model and the profile that a camera was counted with, from some time on."""

    time: float
    model: str
    profile: str | None


@dataclass(frozen=True)
class CameraFrames:
    """A camera's counted frames, in order of time, one for each moment."""

    time: Values
    count: Values
    low: Values
    """The lower end of the count's interval; 0 where there is none."""
    flags: NDArray[np.uint8]
    is_video: Mask
    repeats: Mask
    """It is the very picture of the frame before."""
    zones: dict[str, Values]
    """NaN for frames that were counted without that zone."""
    changes: list[Change]
    """The first entry holds from the start."""

    def having(self, bits: int) -> Mask:
        """Tell which frames have any of these flags."""
        return np.asarray(self.flags & bits != 0)


@dataclass(frozen=True)
class Listing:
    """The first rows of a list, and its whole length."""

    total: int
    rows: list[tuple[Any, ...]]


class Results:
    """A period's rows, of some cameras or of all. An empty name stands for frames of no known camera."""

    def __init__(self, table: CountsTable, window: Window, only: Sequence[str], known: Sequence[str]) -> None:
        self.table, self.window, self._only, self._known = table, window, only, known
        self._in_period = " AND ".join(["timestamp IS NOT NULL", *conditions(table, window, only, known)])
        self._undated = "timestamp IS NULL" + (f" AND {sql_in('camera', only)}" if only else "")
        self._rows = Counter[str]()
        self.first: float | None = None
        self.last: tuple[float, str] | None = None
        """The newest frame's time and camera."""
        for batch in filter(len, table.scan(["camera", "timestamp"], f"status = 'ok' AND {self._in_period}")):
            names, times = batch["camera"].value_counts(), _seconds(batch["timestamp"])
            self._rows.update({own["values"] or "": own["counts"] for own in names.to_pylist()})
            newest = (float(times.max()), batch["camera"][times.argmax()].as_py() or "")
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
        passes: list[list[str]] = [[]]
        for name in cameras:
            if sum(self._rows[own] for own in (*passes[-1], name)) > ROWS_IN_MEMORY:
                passes.append([])
            passes[-1].append(name)
        for names in filter(None, passes):
            whose = "" if self._rows.keys() <= set(names) else f" AND ({' OR '.join(map(sql_camera, names))})"
            yield from _Rows(self.table.scan(COLUMNS, f"status = 'ok' AND {self._in_period}{whose}")).of(names)

    def frames_about(self, camera: str, moment: float, seconds: float) -> CameraFrames:
        """Fetch a camera's frames from so long before a moment."""
        since = f"timestamp >= to_timestamp({moment - seconds:.0f})"
        where = f"status = 'ok' AND {self._in_period} AND {sql_camera(camera)} AND {since}"
        return next(_Rows(self.table.scan(COLUMNS, where)).of([camera]))[1]

    def failed(self) -> Listing:
        """List the files that failed, with their causes and times. One without a time may belong to any period."""
        where = f"status = 'failed' AND (({self._in_period}) OR ({self._undated}))"
        query = "source, min(error), epoch(min(timestamp)) FROM rows GROUP BY source ORDER BY max(timestamp) DESC, 2"
        return _listing(self.table.scan(["source", "error", "timestamp"], where), query, LISTED_FAILURES)

    def untimed(self) -> Listing:
        """List the counted frames without a time, which no timeline can show; the fullest first."""
        rows = self.table.scan(["source", "offset_s", "count"], f"status = 'ok' AND {self._undated}")
        return _listing(rows, "source, offset_s, count FROM rows ORDER BY count DESC", LISTED_UNTIMED)


class _Codes(dict[Any, int]):
    """Numbers for the few texts that a column repeats."""

    def of(self, texts: pa.Array) -> NDArray[np.uint16]:
        encoded = texts.dictionary_encode(null_encoding="encode")
        codes = [self.setdefault(text, len(self)) for text in encoded.dictionary.to_pylist()]
        return np.asarray(np.array(codes, np.uint16).take(encoded.indices.to_numpy()))


class _Rows:
    """Rows as compact arrays."""

    def __init__(self, batches: pa.RecordBatchReader) -> None:
        self._codes: dict[str, _Codes] = defaultdict(_Codes)
        parts, hashes = defaultdict(list), []
        for batch in chain([pa.RecordBatch.from_pylist([], batches.schema)], batches):
            hashes.append(batch["frame_hash"])
            for name, values in self._compact(batch).items():
                parts[name].append(values)
        self._hash_parts = pa.chunked_array(hashes, pa.string())
        self._columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        self._zone_ends = self._columns["zone_numbers"].cumsum(dtype=np.int64)
        self._order = self._columns["camera"].argsort(kind="stable")
        self._starts = np.r_[0, np.bincount(self._columns["camera"]).cumsum()]

    def _compact(self, batch: pa.RecordBatch) -> dict[str, NDArray[Any]]:
        zones, flags = batch["zones"].flatten(), np.zeros(len(batch), np.uint8)
        if len(flagged := batch["flags"].flatten()):
            names = flagged.dictionary_encode()
            bits = np.array([FLAG_BITS.get(name, OTHER) for name in names.dictionary.to_pylist()], np.uint8)
            owners = np.repeat(np.arange(len(batch)), _lengths(batch["flags"]))
            np.bitwise_or.at(flags, owners, bits[names.indices.to_numpy()])
        return {name: self._codes[name].of(batch[name]) for name in ("camera", "model", "profile")} | {
            "time": _seconds(batch["timestamp"]),
            "count": batch["count"].to_numpy(zero_copy_only=False),
            "low": batch["low"].fill_null(0).to_numpy().astype(np.float32),
            "is_video": batch["offset_s"].is_valid().to_numpy(zero_copy_only=False),
            "flags": flags,
            "zone_numbers": _lengths(batch["zones"]).astype(np.uint16),
            "zone": self._codes["zone"].of(zones.field("name")),
            "zone_count": zones.field("count").to_numpy(zero_copy_only=False),
        }

    def of(self, cameras: Sequence[str]) -> Iterator[tuple[str, CameraFrames]]:
        for name in cameras:
            code = self._codes["camera"].get(name or None)
            rows = self._order[:0] if code is None else self._order[self._starts[code] : self._starts[code + 1]]
            yield name, self._frames(self._one_for_each_moment(rows))

    def _one_for_each_moment(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Of several frames of one moment, the fullest that can be trusted stands."""
        times = self._columns["time"][rows]
        order = times.argsort(kind="stable")
        if (is_first := np.diff(times[order], prepend=-np.inf) > 0).all():
            return rows[order]
        is_flagged = self._columns["flags"][rows] & (DARK | BLANK | OTHER) != 0
        return rows[np.lexsort([-self._columns["count"][rows], is_flagged, times])[is_first]]

    def _frames(self, rows: NDArray[np.intp]) -> CameraFrames:
        time, count, low, flags, is_video, model, profile = (
            self._columns[name][rows] for name in ("time", "count", "low", "flags", "is_video", "model", "profile")
        )
        repeats = np.zeros(len(rows), bool)
        # The same picture has the same count, to within a batch's rounding, and counts are far quicker to compare.
        if len(later := np.flatnonzero(np.abs(np.diff(count)) <= 1e-4 * count[1:]) + 1):
            same = pc.equal(*(self._hashes.take(rows[places]) for places in (later, later - 1)))
            repeats[later] = same.fill_null(False).to_numpy(zero_copy_only=False)
        models, profiles = list(self._codes["model"]), list(self._codes["profile"])
        changed = np.flatnonzero(np.diff(model, prepend=-1) | np.diff(profile, prepend=-1))
        changes = [Change(float(time[at]), models[model[at]], profiles[profile[at]]) for at in changed]
        return CameraFrames(time, count, low.astype(float), flags, is_video, repeats, self._zones(rows), changes)

    def _zones(self, rows: NDArray[np.intp]) -> dict[str, Values]:
        numbers, names = self._columns["zone_numbers"][rows], list(self._codes["zone"])
        firsts = self._zone_ends[rows] - numbers
        zones: dict[str, Values] = defaultdict(lambda: np.full(len(rows), np.nan))
        for position in range(numbers.max(initial=0)):
            owners = np.flatnonzero(numbers > position)
            codes, counts = (self._columns[name][firsts[owners] + position] for name in ("zone", "zone_count"))
            for code in np.flatnonzero(np.bincount(codes)):
                zones[names[code]][owners[codes == code]] = counts[codes == code]
        return dict(sorted(zones.items()))

    @cached_property
    def _hashes(self) -> pa.Array:
        joined, self._hash_parts = self._hash_parts.combine_chunks(), None
        return joined


def _seconds(timestamps: pa.Array) -> Values:
    return np.asarray(timestamps.view(pa.int64()).to_numpy() / 1e6)


def _lengths(lists: pa.ListArray) -> NDArray[np.int32]:
    return np.asarray(lists.value_lengths().fill_null(0).to_numpy())


def _listing(batches: pa.RecordBatchReader, query: str, most: int) -> Listing:
    if (first := next(filter(len, batches), None)) is None:
        return Listing(0, [])
    with scratch_database() as database:
        database.register("rows", pa.RecordBatchReader.from_batches(batches.schema, chain([first], batches)))
        rows = database.sql(f"SELECT count(*) OVER (), {query} LIMIT {most}").fetchall()
    return Listing(rows[0][0], [row[1:] for row in rows])
