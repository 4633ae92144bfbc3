"""From results to findings: breaches, faulty cameras, and each place's occupancy."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo

import numpy as np

from cpnet.cameras.config import DEFAULT_EVERY, Cameras
from cpnet.media.times import Window, day_span
from pipelines.report.load import CameraFrames, Change, Listing, Results
from pipelines.report.series import Aggregates, Episode, Mask, Series, Values

FROZEN_FRAMES = 3
FROZEN_S = 30
# A camera is patchy if it loses this share of the period in episodes that are each too short to list.
PATCHY_SHARE = 0.25
BUCKETS_S = (1, 10, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)
STALE_S = 3600
MAX_BUCKETS = 750
BUCKETS_ON_A_PAGE = 200_000


@dataclass(frozen=True)
class Place:
    """A camera, one of its zones, or a group."""

    zone: str | None
    limit: float | None
    area_m2: float | None
    overall: Aggregates
    buckets: Aggregates
    week: Values
    peaks: list[tuple[float, float]]
    breaches: list[Episode]
    briefer_breaches: int


@dataclass
class Section:
    """One camera's or group's part of the report."""

    kind: str
    """`camera` or `group`."""
    name: str
    step_s: int
    edges: Values
    places: list[Place] = field(default_factory=list)
    faults: dict[str, list[Episode]] = field(default_factory=dict)
    left_out: int = 0
    changes: list[Change] = field(default_factory=list)
    members: tuple[str, ...] = ()


@dataclass(frozen=True)
class Findings:
    """All that the report says about a period."""

    start: float
    end: float
    zone: tzinfo
    min_duration_s: float
    sections: list[Section]
    failed: Listing
    untimed: Listing
    age_s: float | None
    """If the period ends with the newest frame, and that is old: its age."""

    @property
    def briefer_breaches(self) -> int:
        """The number of breaches that were too short to list."""
        return sum(place.briefer_breaches for section in self.sections for place in section.places)


def analyse(results: Results, cameras: Cameras, window: Window, only: Sequence[str], min_duration_s: float) -> Findings:
    """Find each camera's and group's occupancy, and the breaches and faults that last `min_duration_s`."""
    names = sorted(set(only) or {*results.cameras(), *cameras.named})
    start, end = _period(results, cameras, window)
    places = sum(1 + len(cameras.settings_of(name).view.zones) for name in names)
    analyst = _Analyst(cameras, start, end, min_duration_s, min(MAX_BUCKETS, BUCKETS_ON_A_PAGE // max(1, places)))
    groups = {name: group for name, group in cameras.groups.items() if set(group.cameras) <= set(names)}
    sections, grouped = [], {}
    for name in names:
        section, series = analyst.camera(name, results.frames(name))
        sections.append(section)
        if any(name in group.cameras for group in groups.values()):
            grouped[name] = series
    totals = [analyst.group(name, [grouped[member] for member in group.cameras]) for name, group in groups.items()]
    zone = cameras.display_timezone
    age_s = age if (age := time.time() - end) > STALE_S and not window.until else None
    return Findings(start, end, zone, min_duration_s, totals + sections, results.failed, results.untimed, age_s)


def _period(results: Results, cameras: Cameras, window: Window) -> tuple[float, float]:
    """An open end closes at the first or the last frame of any camera."""
    query = "SELECT min(time), max(time), arg_max(camera, time) FROM frames"
    ((first, last, latest),) = results.database.sql(query).fetchall()
    if first is None:
        first = last = (window.until or datetime.now()).timestamp()
    else:
        last += _series(cameras, latest, results.frames(latest)).spans[-1]
    start = window.since.timestamp() if window.since else first
    return start, max(start, window.until.timestamp() if window.until else float(last))


def _series(cameras: Cameras, name: str, frames: CameraFrames) -> Series:
    every = cameras.settings_of(name).every
    return Series.of(frames.time, frames.count, every.total_seconds(), is_stated=every != DEFAULT_EVERY)


@dataclass(frozen=True)
class _Analyst:
    cameras: Cameras
    start: float
    end: float
    min_duration_s: float
    max_buckets: int

    def camera(self, name: str, frames: CameraFrames) -> tuple[Section, Series]:
        view = self.cameras.settings_of(name).view
        everything = _series(self.cameras, name, frames)
        frozen = _frozen(everything, frames)
        trusted = ~frames.flagged & ~frozen
        series = replace(everything, incomplete=frames.moved | frames.doubtful, lows=frames.low).where(trusted)
        section = self._section("camera", name, everything.interval_s)
        section.left_out, section.changes = int((~trusted).sum()), frames.changes
        masks = {
            "dark": frames.dark,
            "blank": frames.blank & ~frames.dark,
            "frozen": frozen,
            "moved": frames.moved,
            "hard to judge": frames.doubtful & ~frames.moved,
            "unreliable": frames.flagged & ~frames.dark & ~frames.blank,
        }
        section.faults = {"missing": everything.gaps(self.start, self.end, self.min_duration_s)} if name else {}
        section.faults |= {kind: everything.episodes(mask, self.min_duration_s) for kind, mask in masks.items()}
        section.places.append(self._place(section, None, series, view.limit, view.area_m2))
        explained = sum(episode.seconds for episodes in section.faults.values() for episode in episodes)
        if name and series.spans.sum() + explained < (1 - PATCHY_SHARE) * (self.end - self.start):
            section.faults["patchy"] = [Episode(self.start, self.end)]
        defined = {zone.name: zone for zone in view.zones}
        for zone_name in defined | frames.zones:
            counts = frames.zones.get(zone_name, np.full(len(trusted), np.nan))
            limit, area = (zone.limit, zone.area_m2) if (zone := defined.get(zone_name)) else (None, None)
            section.places.append(self._place(section, zone_name, series.with_counts(counts[trusted]), limit, area))
            if limit is not None:
                unchecked = everything.episodes(np.isnan(counts), self.min_duration_s)
                section.faults[f"counted without the zone {zone_name}"] = unchecked
        return section, series

    def group(self, name: str, members: list[Series]) -> Section:
        group = self.cameras.groups[name]
        series = Series.total(members, min((member.interval_s for member in members if len(member.times)), default=1.0))
        section = self._section("group", name, series.interval_s)
        section.members = group.cameras
        section.places.append(self._place(section, None, series, group.limit, None))
        return section

    def _section(self, kind: str, name: str, interval_s: float) -> Section:
        """Its buckets are laid from local midnight, and are never shorter than its samples."""
        shortest = max(interval_s, (self.end - self.start) / self.max_buckets)
        step = next((step for step in BUCKETS_S if step >= shortest), math.ceil(shortest / 86400) * 86400)
        zone = self.cameras.display_timezone
        midnight = day_span(datetime.fromtimestamp(self.start, zone).date(), zone)[0].timestamp()
        inner = np.arange(midnight + ((self.start - midnight) // step + 1) * step, self.end, step)
        return Section(kind, name, step, np.r_[self.start, inner, self.end])

    def _place(
        self, section: Section, zone: str | None, series: Series, limit: float | None, area_m2: float | None
    ) -> Place:
        above = series.counts > (math.inf if limit is None else limit)
        # An incomplete total below the limit proves nothing, and so does not end a breach.
        known = above | ~series.incomplete
        episodes = series.where(known).episodes(above[known], 0)
        breaches = [episode for episode in episodes if round(episode.seconds, 3) >= self.min_duration_s]
        is_sure = series.lows[known] > (math.inf if limit is None else limit)
        sure_at = np.array([own.start for own in series.where(known).episodes(is_sure, self.min_duration_s)])
        breaches = [
            replace(own, is_certain=bool(np.ptp(sure_at.searchsorted([own.start, own.end])))) for own in breaches
        ]
        overall, buckets = series.aggregate(np.array([self.start, self.end])), series.aggregate(section.edges)
        week = series.by_weekday_and_hour(self.cameras.display_timezone)
        return Place(
            zone, limit, area_m2, overall, buckets, week, series.peaks(), breaches, len(episodes) - len(breaches)
        )


def _frozen(series: Series, frames: CameraFrames) -> Mask:
    """Frames that only repeat the one before, for long enough that it is no accident. The first of them is real."""
    repeats = np.r_[False, frames.picture[1:] == frames.picture[:-1]][: len(frames.time)] & ~frames.dark & ~frames.blank
    frozen = np.zeros(len(repeats), bool)
    for run in series.runs(repeats):
        frozen[run] = run.stop - run.start >= FROZEN_FRAMES - 1 and series.spans[run].sum() >= FROZEN_S
    return frozen
