"""Rows of results as compact arrays, and a camera's frames from those."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cpnet.maps.doubts import DOUBTS
from cpnet.profiles.profile import MOVED
from cpnet.threads import map_in_threads
from pipelines.report.series import Mask, Values

DARK, BLANK, HAS_MOVED, DOUBTFUL, UNTIMELY, OTHER = (1 << bit for bit in range(6))
FLAG_BITS = {"dark": DARK, "blank": BLANK, MOVED: HAS_MOVED} | dict.fromkeys(DOUBTS, DOUBTFUL)
# Their counts are sound, and a breach at an uncertain time is still one.
FLAG_BITS |= dict.fromkeys(("ambiguous_time", "assumed_frame_rate"), UNTIMELY)
COLUMNS = ("camera", "timestamp", "offset_s", "count", "low", "raw_count", "zones", "frame_hash", "flags")
CHANGES = ("model", "profile")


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
    lowered: Values
    """The people that a correction took off the count."""
    flags: NDArray[np.uint8]
    is_video: Mask
    repeats: Mask
    """It is the very picture of the frame before."""
    zones: dict[str, Values]
    """NaN for frames that were counted without that zone."""
    zone_areas: Callable[[], dict[str, Values]]
    """The same of the areas that they were counted with. An empty zone does not tell its own."""
    changes: list[Change]
    """The first entry holds from the start."""

    def having(self, bits: int) -> Mask:
        """Tell which frames have any of these flags."""
        return np.asarray(self.flags & bits != 0)


class Rows:
    """Rows as compact arrays."""

    def __init__(self, batches: pa.RecordBatchReader) -> None:
        self._texts: dict[str, dict[str | None, int]] = defaultdict(dict)
        parts, hashes = defaultdict(list), []
        nothing = pa.RecordBatch.from_pylist([], batches.schema)
        for texts, numbers, own_hashes in map_in_threads(_compact, chain([nothing], batches), threads=2):
            hashes.append(own_hashes)
            for name, (values, places) in texts.items():
                codes = [self._texts[name].setdefault(text, len(self._texts[name])) for text in values]
                parts[name].append(np.array(codes, np.uint16).take(places))
            for name, array in numbers.items():
                parts[name].append(array)
        self._hash_parts = pa.chunked_array(hashes, pa.string())
        self._columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        self._zone_ends = self._columns["zone_numbers"].cumsum(dtype=np.uint32)
        self._order = self._columns["camera"].argsort(kind="stable")
        self._starts = np.r_[0, np.bincount(self._columns["camera"]).cumsum()]

    def moments(self) -> tuple[list[str], NDArray[Any], Values]:
        """Return the cameras' names, and each row's place among those and its time."""
        return [name or "" for name in self._texts["camera"]], self._columns["camera"], self._columns["time"]

    def of(self, cameras: Sequence[str]) -> Iterator[tuple[str, CameraFrames]]:
        """Yield these cameras' frames."""
        for name in cameras:
            code = self._texts["camera"].get(name or None)
            rows = self._order[:0] if code is None else self._order[self._starts[code] : self._starts[code + 1]]
            yield name, self._frames(self._one_for_each_moment(rows))

    def _one_for_each_moment(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Of several frames of one moment, the fullest that can be trusted stands."""
        times = self._columns["time"][rows]
        if (times[1:] > times[:-1]).all():
            return rows
        order = times.argsort(kind="stable")
        if (is_first := np.diff(times[order], prepend=-np.inf) > 0).all():
            return rows[order]
        is_flagged = self._columns["flags"][rows] & (DARK | BLANK | OTHER) != 0
        return rows[np.lexsort([-self._columns["count"][rows], is_flagged, times])[is_first]]

    def _frames(self, rows: NDArray[np.intp]) -> CameraFrames:
        time, count, low, flags, is_video = (
            self._columns[n][rows] for n in ("time", "count", "low", "flags", "is_video")
        )
        repeats = np.zeros(len(rows), bool)
        # The same picture has the same count, to within a batch's rounding, and counts are far quicker to compare.
        is_equal = np.abs(np.diff(count)) <= 1e-3 * count[1:]
        if (is_equal[1:] & is_equal[:-1]).any():
            later = np.flatnonzero(is_equal) + 1
            same = pc.equal(*(self._hashes.take(rows[places]) for places in (later, later - 1)))
            repeats[later] = same.fill_null(False).to_numpy(zero_copy_only=False)
        lowered = self._columns["lowered"][rows].astype(float)
        changes = self._changes(rows) if "model" in self._columns else []
        zones = self._zones(rows, "zone_count"), partial(self._zones, rows, "zone_area")
        return CameraFrames(time, count, low.astype(float), lowered, flags, is_video, repeats, *zones, changes)

    def _changes(self, rows: NDArray[np.intp]) -> list[Change]:
        (model, profile), (models, profiles) = zip(
            *((self._columns[n][rows], [*self._texts[n]]) for n in CHANGES), strict=True
        )
        changed = np.flatnonzero(np.diff(model, prepend=-1) | np.diff(profile, prepend=-1))
        return [
            Change(float(self._columns["time"][rows[at]]), models[model[at]] or "", profiles[profile[at]])
            for at in changed
        ]

    def _zones(self, rows: NDArray[np.intp], column: str) -> dict[str, Values]:
        numbers, names = self._columns["zone_numbers"][rows], list(self._texts["zone"])
        firsts = (self._zone_ends[rows] - numbers).astype(np.intp)
        zones: dict[str, Values] = defaultdict(lambda: np.full(len(rows), np.nan))
        for position in range(most := numbers.max(initial=0)):
            if numbers.min() == most and not np.ptp(codes := self._columns["zone"].take(firsts + position)):
                zones[names[codes[0]] or ""] = self._columns[column].take(firsts + position)
                continue
            owners = np.flatnonzero(numbers > position)
            codes, counts = (self._columns[name][firsts[owners] + position] for name in ("zone", column))
            for code in np.flatnonzero(np.bincount(codes)):
                zones[names[code] or ""][owners[codes == code]] = counts[codes == code]
        return dict(sorted(zones.items()))

    @cached_property
    def _hashes(self) -> pa.Array:
        joined, self._hash_parts = self._hash_parts.combine_chunks(), None
        return joined


def encode(texts: pa.Array) -> tuple[list[str | None], NDArray[np.int32]]:
    """Return the few texts that a column repeats, and each row's place among them."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _compact(batch: pa.RecordBatch) -> tuple[dict[str, Any], dict[str, NDArray[Any]], pa.Array]:
    zones, flags = batch["zones"].flatten(), np.zeros(len(batch), np.uint8)
    names, places = encode(batch["flags"].flatten())
    if names:
        bits = np.array([FLAG_BITS.get(name or "", OTHER) for name in names], np.uint8)
        np.bitwise_or.at(flags, np.repeat(np.arange(len(batch)), _lengths(batch["flags"])), bits[places])
    texts = {name: encode(batch[name]) for name in ("camera", *CHANGES) if name in batch.schema.names}
    # Copies, as any part of a batch keeps all that was read with it in memory.
    numbers = {
        "time": seconds_of(batch["timestamp"]),
        "count": batch["count"].to_numpy(zero_copy_only=False).copy(),
        "low": batch["low"].fill_null(0).to_numpy().astype(np.float32),
        "lowered": pc.subtract(batch["raw_count"], batch["count"]).fill_null(0).to_numpy().clip(0).astype(np.float32),
        "is_video": batch["offset_s"].is_valid().to_numpy(zero_copy_only=False),
        "flags": flags,
        "zone_numbers": _lengths(batch["zones"]).astype(np.uint16),
        "zone_count": zones.field("count").to_numpy(zero_copy_only=False).copy(),
        "zone_area": _areas(zones),
    }
    return texts | {"zone": encode(zones.field("name"))}, numbers, pa.concat_arrays([batch["frame_hash"]])


def _areas(zones: pa.StructArray) -> NDArray[np.float32]:
    people, per_m2 = (zones.field(name).to_numpy(zero_copy_only=False) for name in ("count", "per_m2"))
    return np.asarray(people / np.where(per_m2 > 0, per_m2, np.nan), np.float32)


def seconds_of(timestamps: pa.Array) -> Values:
    """Convert timestamps to Unix seconds."""
    return np.asarray(timestamps.view(pa.int64()).to_numpy() / 1e6)


def _lengths(lists: pa.ListArray) -> NDArray[np.int32]:
    return np.asarray(lists.value_lengths().fill_null(0).to_numpy())
