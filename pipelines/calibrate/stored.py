"""A camera's stored rows: frames to draw on, the counts of checked frames, and their correction without footage."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpnet.profiles.correction import Correction
from cpnet.profiles.profile import MOVED, profile_name
from pipelines.calibrate.lesson import Counted
from pipelines.calibrate.places import PLACE_COLUMNS, Place
from pipelines.count.job import Job
from pipelines.results.profiles import Check
from pipelines.results.scratch import scratch_database
from pipelines.results.table import SCHEMA, CountsTable, Row, sql_camera, sql_in

RECENT_DAYS, SAMPLED_ROWS, FULLEST_ROWS = 30, 4000, 40
RECENT = f"""
CREATE TABLE recent AS SELECT * FROM counted WHERE NOT list_has_any(flags, ['dark', 'blank', 'damaged', '{MOVED}'])
QUALIFY (timestamp < max(timestamp) OVER () - INTERVAL {RECENT_DAYS} DAYS) IS NOT TRUE
"""
SAMPLE = f"""
(FROM recent ORDER BY hash(frame_hash), source, offset_s LIMIT {SAMPLED_ROWS})
UNION (FROM recent ORDER BY count DESC, source, offset_s LIMIT {FULLEST_ROWS}) ORDER BY source, offset_s
"""


class Way(NamedTuple):
    """How frames were counted, as far as that changes their error."""

    model: str
    sight: str
    other_settings: str = ""
    """Of rows without a sight, if they are not the job's: the region or the size cap may have differed."""


class Ways:
    """Tells how a row was counted."""

    def __init__(self, job: Job) -> None:
        self._own = {settings.partition(".")[0] for settings in job.known_hashes}

    def __call__(self, model: str, profile: str | None, settings: str) -> Way:
        """Take it from these columns."""
        sight, others = (profile or "").partition("+")[0], (settings or "").partition(".")[0]
        return Way(model, sight, "" if sight or others in self._own else others)


class Corrections(NamedTuple):
    """What a camera's stored rows are corrected by."""

    by_way: dict[Way, Correction]
    other_views: list[tuple[float, float]]
    """Periods in which rows without a sight, which cannot show a move, are left alone."""


def recent_rows(table: CountsTable, camera: str | None) -> list[Row]:
    """Sample the clear frames of a camera's last month, with its fullest among them."""
    columns = [*PLACE_COLUMNS, "count", "flags"]
    with scratch_database() as database:
        database.register("counted", table.scan(columns, f"status = 'ok' AND {sql_camera(camera)}"))
        database.execute(RECENT)
        return list(database.sql(SAMPLE).to_arrow_table().to_pylist())


def counted_places(table: CountsTable, camera: str | None, checks: Sequence[Check]) -> dict[str, Place]:
    """Find the frames that were counted at the checks' moments of videos, by name. They are what a page showed."""
    if not (videos := {check.source for check in checks if check.offset_s is not None and not check.frame_hash}):
        return {}
    rows = table.rows(f"status = 'ok' AND {sql_camera(camera)} AND {sql_in('source', videos)}", PLACE_COLUMNS)
    names = {Place(*check[:3]).name for check in checks}
    return {place.name: place for place in map(Place.of, rows) if place.name in names}


def stored_counts(table: CountsTable, ways: Ways, camera: str | None, checks: Sequence[Check]) -> dict[Way, Counted]:
    """Find the checked frames' rows, by how they were counted."""
    by_name = {Place(*check[:3]).name: check for check in checks}
    where = f"status = 'ok' AND {sql_camera(camera)} AND {sql_in('source', {check.source for check in checks})}"
    counted = defaultdict(list)
    for row in table.rows(where, [*PLACE_COLUMNS, "model", "profile", "settings", "count", "raw_count", "flags"]):
        check = by_name.get(Place.of(row).name)
        if check and MOVED not in row["flags"] and check.frame_hash in (None, row["frame_hash"]):
            raw = row["count"] if row["raw_count"] is None else row["raw_count"]
            counted[ways(row["model"], row["profile"], row["settings"])].append((check, raw))
    return {way: sorted(own, key=lambda pair: pair[0][:2]) for way, own in counted.items()}


def correct_rows(table: CountsTable, ways: Ways, corrections: Mapping[str | None, Corrections]) -> int:
    """Rewrite the rows that these cameras have corrections for, a partition at a time. Returns their number."""
    theirs = f"status = 'ok' AND ({' OR '.join(map(sql_camera, corrections))})"
    days = {day for batch in table.scan(["path_day"], theirs) for day in batch["path_day"].unique().to_pylist()}
    total = 0
    for day in sorted(days):
        where = f"{sql_in('path_day', [day])} AND ({theirs}) IS TRUE"
        corrected = [_corrected(batch, ways, corrections) for batch in table.scan(SCHEMA.names, where)]
        if changed := sum(number for _, number in corrected):
            table.commit(pa.Table.from_batches([batch for batch, _ in corrected], SCHEMA), where)
            total += changed
    return total


def _corrected(
    batch: pa.RecordBatch, ways: Ways, corrections: Mapping[str | None, Corrections]
) -> tuple[pa.RecordBatch, int]:
    places = defaultdict(list)
    described = zip(
        *(batch[name].to_pylist() for name in ("camera", "model", "profile", "settings", "flags")), strict=True
    )
    for place, (*described_as, flags) in enumerate(described):
        if MOVED not in flags:
            places[*described_as].append(place)
    raw = pc.coalesce(batch["raw_count"], batch["count"]).to_numpy()
    figures = np.array([batch[name].to_numpy(zero_copy_only=False) for name in ("count", "low", "high")])
    before, names, changed = figures[0].copy(), np.array(batch["profile"].to_pylist(), object), 0
    seconds = batch["timestamp"].cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    for (camera, model, profile, settings), listed in places.items():
        way, own = ways(model, profile, settings), np.array(listed)
        for start, end in () if way.sight else corrections[camera].other_views:
            own = own[~((start <= seconds[own]) & (seconds[own] < end))]
        correction = corrections[camera].by_way.get(way)
        if correction and (name := profile_name(way.sight, correction)) != profile:
            figures[:, own], names[own] = correction(raw[own]), name
            changed += len(own)
    gains = np.divide(figures[0], before, out=np.ones_like(before), where=before > 0)
    new = dict(zip(("count", "low", "high"), figures, strict=True)) | {"profile": names, "raw_count": raw}
    arrays = {name: pa.array(values, SCHEMA.field(name).type, from_pandas=True) for name, values in new.items()}
    arrays["zones"] = _scaled_zones(batch["zones"], gains)
    return pa.record_batch([arrays.get(name, batch[name]) for name in SCHEMA.names], SCHEMA), changed


def _scaled_zones(zones: pa.ListArray, gains: np.ndarray) -> pa.Array:
    lengths = pc.list_value_length(zones).fill_null(0).to_numpy()
    name, *figures = zones.flatten().flatten()
    scaled = [pc.multiply(own, np.repeat(gains, lengths)) for own in figures]
    members = pa.StructArray.from_arrays([name, *scaled], fields=list(zones.type.value_type))
    return pa.ListArray.from_arrays(pa.array(np.r_[0, lengths.cumsum()], pa.int32()), members, zones.type)
