"""Each place's occupancy over a period, as the page shows it."""

import math
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from cpnet.cameras.config import Cameras
from pipelines.report.findings import CAMERA_FAULTS, Finding, Inspection
from pipelines.report.load import Listing, Results
from pipelines.report.periods import clock_edges
from pipelines.report.rows import Change
from pipelines.report.series import DAY_S, HOUR_S, Aggregates, Values
from pipelines.report.tracks import CameraTracks, GroupTrack, Track, tracks_of

BUCKETS_S = (1, 10, 30, 60, 300, 900, 1800, HOUR_S, 3 * HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S)
MAX_BUCKETS = 3000
BUCKETS_ON_A_PAGE = 450_000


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
    is_breached: bool


@dataclass(frozen=True)
class Section:
    """One camera's or group's part of the report."""

    kind: str
    """`camera` or `group`."""
    name: str
    step_s: int
    edges: Values
    places: list[Place]
    faults: list[Finding] = field(default_factory=list)
    left_out: int = 0
    changes: list[Change] = field(default_factory=list)
    members: tuple[str, ...] = ()
    ends_moved: bool = False


@dataclass(frozen=True)
class Analysis:
    """All that the report says about a period."""

    inspection: Inspection
    sections: list[Section]
    untimed: Listing


def analyse(results: Results, cameras: Cameras, min_duration_s: float) -> Analysis:
    """Find each camera's and group's occupancy, and the breaches and faults that last `min_duration_s`."""
    inspection = Inspection(results, cameras, min_duration_s)
    places = sum(1 + len(cameras.settings_of(name).view.zones) for name in results.cameras)
    analyst = _Analyst(inspection, min(MAX_BUCKETS, max(1, BUCKETS_ON_A_PAGE // max(1, places))))
    sections = sorted(map(analyst.section, tracks_of(results, cameras)), key=lambda section: section.kind != "group")
    return Analysis(inspection, sections, results.untimed())


class _Analyst:
    def __init__(self, inspection: Inspection, max_buckets: int) -> None:
        self._inspection, self._max_buckets = inspection, max_buckets
        self._period, self._zone = np.array([inspection.start, inspection.end]), inspection.cameras.display_timezone
        self._edges_by_step: dict[int, Values] = {}
        self._hours = clock_edges(inspection.start, inspection.end, HOUR_S, self._zone)
        local = (datetime.fromtimestamp(hour, self._zone) for hour in self._hours[:-1].tolist())
        self._hours_of_week = np.array([24 * own.weekday() + own.hour for own in local], int)

    def section(self, own: CameraTracks | GroupTrack) -> Section:
        found = self._inspection.add(own)
        breached = {finding.zone for finding in found if finding.breach}
        tracks = [own.track] if isinstance(own, GroupTrack) else own.tracks
        step, edges = self._buckets((tracks[0].series if isinstance(own, GroupTrack) else own.everything).interval_s)
        places = [self._place(track, edges, track.zone in breached) for track in tracks]
        if isinstance(own, GroupTrack):
            return Section("group", own.name, step, edges, places, members=own.members)
        faults = [finding for finding in found if finding.kind in CAMERA_FAULTS and finding.kind != "patchy"]
        left_out = len(own.everything.times) - len(tracks[0].series.times)
        moved = any(fault.kind == "moved" and (fault.end or 0) > own.frames.time[-1] for fault in faults)
        return Section("camera", own.name, step, edges, places, faults, left_out, own.frames.changes, ends_moved=moved)

    def _buckets(self, interval_s: float) -> tuple[int, Values]:
        """They are never shorter than the samples."""
        start, end = self._period
        shortest = max(interval_s, (end - start) / self._max_buckets)
        step = next((step for step in BUCKETS_S if step >= shortest), math.ceil(shortest / DAY_S) * DAY_S)
        if step not in self._edges_by_step:
            self._edges_by_step[step] = np.r_[start, clock_edges(start, end, step, self._zone)[1:-1], end]
        return step, self._edges_by_step[step]

    def _place(self, track: Track, edges: Values, is_breached: bool) -> Place:
        series = track.series
        whole = series.where(~series.incomplete)
        totals = (whole.sums(self._hours, values) for values in (whole.counts * whole.spans, whole.spans))
        with np.errstate(invalid="ignore"):
            week = np.divide(*(np.bincount(self._hours_of_week, own, 168) for own in totals))
        overall, buckets = series.aggregate(self._period), series.aggregate(edges)
        return Place(track.zone, track.limit, track.area_m2, overall, buckets, week, series.peaks(), is_breached)
