"""A camera's stored rows: frames to draw on, the counts of checked frames, and their correction without footage."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpnet.files import Location
from cpnet.profiles.correction import Correction
from cpnet.profiles.profile import MOVED, Profile, has_side, profile_name, sight_in
from pipelines.calibrate.lesson import Counted
from pipelines.calibrate.places import PLACE_COLUMNS, Place
from pipelines.count.job import Job
from pipelines.results.corrected_zones import zone_gains
from pipelines.results.counted_settings import CountedSettings
from pipelines.results.profiles import Check
from pipelines.results.scratch import scratch_database
from pipelines.results.settings import region_hash, without_zones
from pipelines.results.table import SCHEMA, CountsTable, Row, sql_camera, sql_in

RECENT_DAYS, SAMPLED_ROWS, FULLEST_ROWS = 30, 4000, 40
WAY_COLUMNS = ("camera", "model", "profile", "settings")
RECENT = f"""
CREATE TABLE recent AS SELECT * FROM counted WHERE NOT list_has_any(flags, ['dark', 'blank', 'damaged'])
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
    """Of rows without a sight, if they are not the job's: the size cap may have differed."""


class Ways:
    """Tells how a row was counted."""

    def __init__(self, job: Job, folder: Location) -> None:
        self._job, self._counted = job, CountedSettings(folder)

    def __call__(self, camera: str | None, model: str, profile: str | None, settings: str) -> Way:
        """Take it from these columns."""
        sight = sight_in(profile)
        return Way(model, sight, "" if sight or self._are_own(camera, settings) else without_zones(settings))

    def has_region(self, camera: str | None, settings: str) -> bool:
        """Tell whether such a row was counted in the camera's present region.

        Of a row from before the record, other settings are taken for other options if the camera has no region.
        """
        cameras = self._job.footage.cameras
        if region := self._counted.region_of(camera, settings):
            return region == region_hash(cameras, camera)
        return self._are_own(camera, settings) or not cameras.settings_of(camera).view.counted

    def may_be_of(self, check: Check, row: Row) -> bool:
        """Tell whether a row may be of the very frame that was checked. Under another cap, hashes cannot tell."""
        is_comparable = self._counted.max_side_of(row["camera"], row["settings"]) == check.max_side
        return check.frame_hash in (None, row["frame_hash"]) or not is_comparable

    def _are_own(self, camera: str | None, settings: str) -> bool:
        known = self._job.hashes_by_camera[self._job.footage.cameras.settings_of(camera)]
        return without_zones(self._job.renamed_hashes.get(settings, settings)) in map(without_zones, known)


class Corrections(NamedTuple):
    """What a camera's stored rows are corrected by."""

    by_way: dict[Way, Correction]
    other_views: list[tuple[float, float]]
    """Periods in which rows without a sight, which cannot show a move, are left alone."""
    side_px: int | None
    """So are the rows of frames with another long side."""


def recent_rows(table: CountsTable, camera: str | None) -> list[Row]:
    """Sample the clear frames of a camera's last month, with its fullest among them."""
    columns = [*PLACE_COLUMNS, "count", "flags", "model", "profile", "settings", "width", "height"]
    with scratch_database() as database:
        database.register("counted", table.scan(columns, f"status = 'ok' AND {sql_camera(camera)}"))
        database.execute(RECENT)
        return list(database.sql(SAMPLE).to_arrow_table().to_pylist())


def may_show(profile: Profile | None, row: Row) -> bool:
    """Tell whether a row may be of the profile's view and size. Moved under an earlier sight, it may be just that."""
    is_relearnt = profile and profile.sight and profile.sight_name != sight_in(row["profile"])
    return bool(MOVED not in row["flags"] or is_relearnt) and (
        not profile or profile.suits(row["width"], row["height"])
    )


def counted_places(table: CountsTable, camera: str | None, checks: Sequence[Check]) -> dict[str, Place]:
    """Find the frames that were counted at the checks' moments of videos, by name. They are what a page showed."""
    if not (videos := {check.source for check in checks if check.offset_s is not None and not check.frame_hash}):
        return {}
    rows = table.rows(f"status = 'ok' AND {sql_camera(camera)} AND {sql_in('source', videos)}", PLACE_COLUMNS)
    names = {Place(*check[:3]).name for check in checks}
    return {place.name: place for place in map(Place.of, rows) if place.name in names}


def checked_rows(
    table: CountsTable, ways: Ways, camera: str | None, checks: Sequence[Check]
) -> list[tuple[Check, Row]]:
    """Find the checked frames' rows, but for those of a moved view."""
    by_name = {Place(*check[:3]).name: check for check in checks}
    where = f"status = 'ok' AND {sql_camera(camera)} AND {sql_in('source', {check.source for check in checks})}"
    columns = [*PLACE_COLUMNS, *WAY_COLUMNS, "count", "raw_count", "flags", "width", "height"]
    found = [(check, row) for row in table.rows(where, columns) if (check := by_name.get(Place.of(row).name))]
    found = [(check, row) for check, row in found if MOVED not in row["flags"] and ways.may_be_of(check, row)]
    return sorted(found, key=lambda pair: pair[0][:2])


def stored_counts(checked: Sequence[tuple[Check, Row]], ways: Ways) -> dict[Way, Counted]:
    """Sort checked rows by how they were counted. Those of another region than the checks are left out."""
    counted = defaultdict(list)
    for check, row in checked:
        if ways.has_region(row["camera"], row["settings"]):
            raw = row["count"] if row["raw_count"] is None else row["raw_count"]
            counted[ways(*(row[column] for column in WAY_COLUMNS))].append((check, raw))
    return counted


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
    columns = (*WAY_COLUMNS, "flags", "width", "height")
    for place, (*described, flags, width, height) in enumerate(
        zip(*(batch[c].to_pylist() for c in columns), strict=True)
    ):
        if MOVED not in flags and has_side(corrections[described[0]].side_px, width, height):
            places[*described].append(place)
    raw = pc.coalesce(batch["raw_count"], batch["count"]).to_numpy()
    figures = np.array([batch[name].to_numpy(zero_copy_only=False) for name in ("count", "low", "high")])
    before, names, changed = figures[0].copy(), np.array(batch["profile"].to_pylist(), object), 0
    seconds = batch["timestamp"].cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    gains = np.ones(len(batch))
    for (camera, model, profile, settings), listed in places.items():
        way, own = ways(camera, model, profile, settings), np.array(listed)
        for start, end in () if way.sight else corrections[camera].other_views:
            own = own[~((start <= seconds[own]) & (seconds[own] < end))]
        correction = corrections[camera].by_way.get(way)
        if correction and (name := profile_name(way.sight, correction)) != profile:
            figures[:, own], names[own] = correction(raw[own]), name
            now, earlier = (zone_gains(counts[own], raw[own], bool(way.sight)) for counts in (figures[0], before))
            gains[own] = now / earlier
            changed += len(own)
    new = dict(zip(("count", "low", "high"), figures, strict=True)) | {"profile": names, "raw_count": raw}
    arrays = {name: pa.array(values, SCHEMA.field(name).type, from_pandas=True) for name, values in new.items()}
    arrays["zones"] = _scaled_zones(batch["zones"], gains, before, figures[0])
    return pa.record_batch([arrays.get(name, batch[name]) for name in SCHEMA.names], SCHEMA), changed


def _scaled_zones(zones: pa.ListArray, gains: np.ndarray, before: np.ndarray, now: np.ndarray) -> pa.Array:
    """`before` and `now` are the frames' counts. A zone stays within its frame's, and with it if it had all of it."""
    lengths = pc.list_value_length(zones).fill_null(0).to_numpy()
    name, counts, per_m2 = zones.flatten().flatten()
    people = counts.to_numpy(zero_copy_only=False)
    gains, before, now = (np.repeat(own, lengths) for own in (gains, before, now))
    to_whole = np.divide(now, people, out=np.ones_like(now), where=people > 0)
    factors = np.where(np.isclose(people, before), to_whole, np.minimum(gains, to_whole))
    scaled = [pc.multiply(own, factors) for own in (counts, per_m2)]
    members = pa.StructArray.from_arrays([name, *scaled], fields=list(zones.type.value_type))
    return pa.ListArray.from_arrays(pa.array(np.r_[0, lengths.cumsum()], pa.int32()), members, zones.type)
