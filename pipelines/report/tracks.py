"""Each place's trusted counts over a period. The report, `status` and `results --by` all start from these."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cpnet.cameras.config import DEFAULT_EVERY, Cameras
from cpnet.maps.zone_counts import Zone
from pipelines.report.load import Results
from pipelines.report.rows import BLANK, DARK, DOUBTFUL, HAS_MOVED, OTHER, CameraFrames
from pipelines.report.series import Mask, Series
from pipelines.results.redrawn import SAME_AREA, ZoneShapes

FROZEN_FRAMES = 3
FROZEN_S = 30


@dataclass(frozen=True)
class Track:
    """The counts of a camera, of one of its zones, or of a group."""

    zone: str | None
    limit: float | None
    area_m2: float | None
    series: Series


@dataclass(frozen=True)
class CameraTracks:
    """A camera's frames, and the tracks of those that can be trusted."""

    name: str
    frames: CameraFrames
    everything: Series
    frozen: Mask
    tracks: list[Track]
    """The whole view's first."""


@dataclass(frozen=True)
class GroupTrack:
    """A group's total."""

    name: str
    members: tuple[str, ...]
    track: Track


def period_of(results: Results, cameras: Cameras) -> tuple[float, float]:
    """Return the period's start and end. An open one is at the first or the last frame of any camera."""
    since, until = (own and own.timestamp() for own in (results.window.since, results.window.until))
    now = time.time()
    if not results.last:
        return since or until or now, max(min(until or now, now), since or 0)
    newest, camera = results.last
    ((_, frames),) = results.frames([camera])
    last = newest + float(_series(cameras, camera, frames).spans[-1])
    # What has not happened yet is not missing.
    return since or results.first or newest, min(until, max(now, last)) if until else last


def tracks_of(results: Results, cameras: Cameras) -> Iterator[CameraTracks | GroupTrack]:
    """Yield each camera, and each group as soon as its cameras have passed."""
    waiting = {name: group for name, group in cameras.groups.items() if set(group.cameras) <= set(results.cameras)}
    members: dict[str, Series] = {}
    shapes = ZoneShapes(results.table.url)
    for name, frames in results.frames(results.cameras):
        yield (own := _camera(cameras, shapes, name, frames))
        members[name] = own.tracks[0].series
        for title in [title for title, group in waiting.items() if members.keys() >= set(group.cameras)]:
            group = waiting.pop(title)
            parts = [members[member] for member in group.cameras]
            total = Series.total(parts, min((part.interval_s for part in parts if len(part.times)), default=1.0))
            areas = [cameras.settings_of(member).view.area_m2 or 0 for member in group.cameras]
            yield GroupTrack(title, group.cameras, Track(None, group.limit, sum(areas) if all(areas) else None, total))
        members = {
            key: kept for key, kept in members.items() if any(key in group.cameras for group in waiting.values())
        }


def _series(cameras: Cameras, name: str, frames: CameraFrames) -> Series:
    every = cameras.settings_of(name).every
    return Series.of(frames.time, frames.count, every.total_seconds(), every != DEFAULT_EVERY, frames.is_video)


def _camera(cameras: Cameras, shapes: ZoneShapes, name: str, frames: CameraFrames) -> CameraTracks:
    view, everything = cameras.settings_of(name).view, _series(cameras, name, frames)
    frozen = _frozen(everything, frames)
    trusted = ~frames.having(DARK | BLANK | OTHER) & ~frozen
    series = replace(everything, incomplete=frames.having(HAS_MOVED | DOUBTFUL), lows=frames.low).where(trusted)
    tracks, defined = [Track(None, view.limit, view.area_m2, series)], {zone.name: zone for zone in view.zones}
    # Nobody knows where the people were that a correction took off, so a zone may still hold them all.
    for_zones = replace(series, lows=(frames.low - frames.lowered)[trusted])
    former = []
    for zone_name in defined | frames.zones:
        counts = frames.zones.get(zone_name, np.full(len(trusted), np.nan))
        limit, area = (zone.limit, zone.area_m2) if (zone := defined.get(zone_name)) else (None, None)
        # People who were counted in another shape are judged by its area.
        for old_area, had_it in _former_shapes(frames, zone, shapes.former_areas(name, zone)) if zone else ():
            old_limit = limit * old_area / area if zone and zone.is_limit_per_m2 and limit and area else limit
            old_series = for_zones.with_counts(np.where(had_it, counts, np.nan)[trusted])
            former.append(Track(f"{zone_name} (when {old_area:.4g} m2)", old_limit, old_area, old_series))
            counts = np.where(had_it, np.nan, counts)
        tracks.append(Track(zone_name, limit, area, for_zones.with_counts(counts[trusted])))
    return CameraTracks(name, frames, everything, frozen, tracks + former)


def _former_shapes(frames: CameraFrames, zone: Zone, areas: list[float]) -> Iterator[tuple[float, Mask]]:
    if not areas or (stored := frames.zone_areas().get(zone.name)) is None:
        return
    is_told = frames.zones[zone.name] != 0
    stored = stored[np.maximum.accumulate(np.where(is_told, np.arange(len(stored)), is_told.argmax()))]
    yield from ((area, had_it) for area in areas if (had_it := np.isclose(stored, area, SAME_AREA)).any())


def _frozen(series: Series, frames: CameraFrames) -> Mask:
    """Frames that only repeat the one before, for long enough that it is no accident. The first of them is real."""
    frozen = np.zeros(len(frames.time), bool)
    for run in series.runs(frames.repeats & ~frames.having(DARK | BLANK)):
        frozen[run] = run.stop - run.start >= FROZEN_FRAMES - 1 and series.spans[run].sum() >= FROZEN_S
    return frozen
