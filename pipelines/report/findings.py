"""What needs attention. The report, `status` and the alerts all show these same findings."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from cpnet.cameras.config import Cameras
from pipelines.report.load import Results
from pipelines.report.rows import BLANK, DARK, DOUBTFUL, HAS_MOVED, OTHER, UNTIMELY
from pipelines.report.series import Episode
from pipelines.report.tracks import CameraTracks, GroupTrack, Track, period_of
from pipelines.report.wording import lasting, people

# A camera is patchy if it loses this share of the period in episodes that are each too short to list.
PATCHY_SHARE = 0.25
SETTLING = timedelta(minutes=10)
CAMERA_FAULTS = ("missing", "dark", "blank", "frozen", "moved", "unreliable", "patchy")
BLIND_SPOTS = ("hard_to_judge", "zone_not_counted")
# A breach scores a hundred times its peak over its limit, and a camera's fault up to 49 more the longer it lasts.
SCORES = dict.fromkeys(CAMERA_FAULTS, 50) | dict.fromkeys(BLIND_SPOTS, 45)
SCORES |= dict.fromkeys(("no_data", "stale", "clock_ahead"), 150)
SEVERITIES = {"high": 150, "medium": 50, "low": 0}
DESCRIPTIONS = {
    "no_data": "no frame with a time was counted in this period",
    "stale": "no new frame",
    "clock_ahead": "its clock is over a day ahead, so these frames were not checked",
    "moved": "moved, zoomed or covered",
    "patchy": "missing or not to be trusted, in many short spells",
    "hard_to_judge": "too distant, blurred or washed out to judge",
    "zone_not_counted": "counted without this zone",
}


@dataclass(frozen=True)
class Finding:
    """One thing that needs attention. Times are Unix seconds."""

    kind: str
    name: str
    """Of the camera, the group, the file or the table."""
    start: float | None
    end: float | None
    score: float
    zone: str | None = None
    cause: str | None = None
    breach: Breach | None = None

    @property
    def severity(self) -> str:
        """`high`, `medium` or `low`."""
        return next(name for name, least in SEVERITIES.items() if self.score >= least)

    @property
    def seconds(self) -> float:
        """How long it lasted."""
        return (self.end or 0) - (self.start or 0)

    @property
    def place(self) -> str:
        """Its name and zone."""
        return " / ".join(filter(None, [self.name or "No camera", self.zone]))

    @property
    def summary(self) -> str:
        """What happened, for a person."""
        if not (breach := self.breach):
            return f"failed: {self.cause}" if self.cause else DESCRIPTIONS.get(self.kind, self.kind)
        peak = "at least " * breach.episode.incomplete + people(breach.episode.peak, breach.limit)
        density = f" ({breach.episode.peak / breach.area_m2:.2f}/m²)" if breach.area_m2 else ""
        return (
            f"{peak} people{density} against a limit of {people(breach.limit, breach.episode.peak)}; {breach.certainty}"
        )

    def line(self, zone: tzinfo) -> str:
        """Describe it in one line."""
        since = f", from {datetime.fromtimestamp(self.start, zone):%a %-d %b %Y %H:%M %Z}" if self.start else ""
        return f"{self.place}: {self.summary}{since}" + (f", for {lasting(self.seconds)}" if self.seconds else "")

    def as_json(self, zone: tzinfo) -> dict[str, Any]:
        """Return its fields for other programs, with times as datetimes."""
        start, end = (None if own is None else datetime.fromtimestamp(own, zone) for own in (self.start, self.end))
        fields: dict[str, Any] = {"kind": self.kind, "name": self.name, "zone": self.zone, "start": start, "end": end}
        fields |= {"duration_s": round(self.seconds, 3), "severity": self.severity, "message": self.line(zone)}
        if not (breach := self.breach):
            return fields
        return fields | {
            "of": breach.of,
            "limit": breach.limit,
            "peak": round(breach.episode.peak, 2),
            "peak_at": datetime.fromtimestamp(breach.episode.peak_at, zone),
            "peak_per_m2": round(breach.episode.peak / breach.area_m2, 2) if breach.area_m2 else None,
            "incomplete": breach.episode.incomplete,
            "certainty": breach.certainty,
        }


@dataclass(frozen=True)
class Breach:
    """The figures of a limit that was exceeded."""

    of: str
    """`camera` or `group`."""
    episode: Episode
    limit: float
    area_m2: float | None
    certainty: str
    """`certain` if even the low ends of its intervals would be a breach, and otherwise `possible`."""


class Inspection:
    """Gathers a period's findings from its tracks."""

    def __init__(self, results: Results, cameras: Cameras, min_duration_s: float) -> None:
        self.cameras, self.min_duration_s = cameras, min_duration_s
        self.start, self.end = period_of(results, cameras)
        self.briefer_breaches = 0
        self.failed = results.failed()
        self._is_open, self._results = not results.window.until, results
        self.age_s = max(time.time() - self.end, 0) if results.last and self._is_open else None
        """Of the newest frame, if the period ends with that."""
        self._found = list(self._of_table(results))

    @property
    def findings(self) -> list[Finding]:
        """Those found so far, the most severe first."""
        return sorted(self._found, key=lambda own: (-own.score, -own.seconds, own.name))

    def cameras_with(self, kinds: Collection[str]) -> int:
        """Count the cameras that have a finding of these kinds."""
        return len({finding.name for finding in self._found if finding.kind in kinds})

    def as_json(self) -> list[dict[str, Any]]:
        """List the findings for other programs, the most severe first."""
        return [finding.as_json(self.cameras.display_timezone) for finding in self.findings]

    def add(self, own: CameraTracks | GroupTrack) -> list[Finding]:
        """Inspect a camera or a group, and return its findings."""
        if isinstance(own, GroupTrack):
            found = list(self._breaches("group", own.name, own.track))
        else:
            found = [*self._faults(own), *(one for t in own.tracks for one in self._breaches("camera", own.name, t))]
        self._found += found
        return found

    def _of_table(self, results: Results) -> Iterator[Finding]:
        url = results.table.url
        if not results.last:
            yield Finding("no_data", url, self.start, self.end, SCORES["no_data"])
        elif self.age_s and self.age_s > self.cameras.stale_after.total_seconds():
            yield Finding("stale", url, self.end, self.end + self.age_s, SCORES["stale"])
        for camera, first in results.ahead().rows:
            yield Finding("clock_ahead", camera or "", first, first, SCORES["clock_ahead"])
        for source, cause, moment in self.failed.rows:
            yield Finding("failed", source, moment, moment, 40, cause=cause or "the cause is unknown")
        if more := self.failed.total - len(self.failed.rows):
            yield Finding("failed", url, None, None, 41, cause=f"{more:,} more files, which `cpnet results` lists")

    def _faults(self, camera: CameraTracks) -> Iterator[Finding]:
        frames, series, length = camera.frames, camera.everything, max(self.end - self.start, 1)
        masks = {
            "dark": frames.having(DARK),
            "blank": frames.having(BLANK) & ~frames.having(DARK),
            "frozen": camera.frozen,
            "moved": frames.having(HAS_MOVED) & ~frames.having(DARK | BLANK),
            "unreliable": frames.having(OTHER | UNTIMELY) & ~frames.having(DARK | BLANK),
            "hard_to_judge": frames.having(DOUBTFUL) & ~frames.having(HAS_MOVED) & ~camera.frozen,
        }
        faults = {kind: series.episodes(mask, self.min_duration_s) for kind, mask in masks.items()}
        if camera.name:
            faults["missing"] = series.gaps(self.start, self.end, self.min_duration_s)
            explained = sum(episode.seconds for episodes in faults.values() for episode in episodes)
            trusted = camera.tracks[0].series
            if trusted.spans[~trusted.incomplete].sum() + explained < (1 - PATCHY_SHARE) * (self.end - self.start):
                faults["patchy"] = [Episode(self.start, self.end)]
            faults["missing"] = [gap for gap in faults["missing"] if not self._is_being_written(camera, gap)]
        for kind, episodes in faults.items():
            for own in episodes:
                score = SCORES[kind] + 49 * (kind in CAMERA_FAULTS) * own.seconds / length
                yield Finding(kind, camera.name, own.start, own.end, score)
        for zone in self.cameras.settings_of(camera.name).view.zones:
            for own in self._without_zone(camera, zone.name) if zone.limit is not None else ():
                score = SCORES["zone_not_counted"]
                yield Finding("zone_not_counted", camera.name, own.start, own.end, score, zone.name)

    def _is_being_written(self, camera: CameraTracks, gap: Episode) -> bool:
        """Recorders close their files at different moments, so some cameras always lag the newest frame."""
        longest = self.cameras.settings_of(camera.name).longest_file
        is_last = self._is_open and gap.end == self.end and len(camera.frames.time) > 0
        return bool(longest and is_last and gap.seconds <= (longest + SETTLING).total_seconds())

    def _without_zone(self, camera: CameraTracks, zone: str) -> list[Episode]:
        """Frames from before a zone was drawn lack nothing."""
        series = camera.everything
        if (counts := camera.frames.zones.get(zone)) is None:
            is_lacking = not self._results.has_zone_later(camera.name, zone)
            return series.episodes(np.full(len(series.times), is_lacking), self.min_duration_s)
        return series.episodes(np.isnan(counts) & np.logical_or.accumulate(~np.isnan(counts)), self.min_duration_s)

    def _breaches(self, of: str, name: str, track: Track) -> Iterator[Finding]:
        limit, series = math.inf if track.limit is None else track.limit, track.series
        if not (series.counts > limit).any():
            return
        proven, series = series.telling(limit), series.with_doubts_bridged(limit)
        is_sure = proven.with_dips_bridged(proven.lows > limit, self.min_duration_s)
        sure_at = np.array([own.start for own in proven.episodes(is_sure, self.min_duration_s)])
        is_over = series.with_dips_bridged(series.counts > limit, self.min_duration_s)
        episodes = series.episodes(is_over, self.min_duration_s)
        self.briefer_breaches += len(series.run_bounds(is_over)[0]) - len(episodes)
        for own in episodes:
            is_certain = sure_at.searchsorted(own.start) < sure_at.searchsorted(own.end)
            breach = Breach(of, own, limit, track.area_m2, "certain" if is_certain else "possible")
            yield Finding(
                "breach",
                name,
                own.start,
                own.end,
                100 * own.peak / max(limit, min(1, own.peak)),
                track.zone,
                breach=breach,
            )
