"""Occupancy over time. Times are Unix seconds; each sample stands for the `span` of seconds that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
# One lost or flagged sample ends neither a breach nor a stretch of coverage.
SLACK = 1.5
LONGEST_INTERVAL_S = 3600.0
SLOWEST = 10
PEAKS = 3
PEAK_SPACING_S = 3600


@dataclass(frozen=True)
class Episode:
    """An unbroken period in which something held, such as a breach or an outage."""

    start: float
    end: float
    peak: float = 0.0
    peak_at: float = 0.0
    incomplete: bool = False
    is_certain: bool = False
    """Of a breach: even the low ends of its intervals would be one."""

    @property
    def seconds(self) -> float:
        """Its length."""
        return self.end - self.start


@dataclass(frozen=True)
class Aggregates:
    """One value for each bucket between two edges. Mean and peak are NaN where there is no sample."""

    frames: NDArray[np.int64]
    mean: Values
    peak: Values
    coverage: Values
    incomplete: Mask


@dataclass(frozen=True)
class Series:
    """One place's counts over time."""

    times: Values
    spans: Values
    counts: Values
    incomplete: Mask
    """The count is only a lower bound, as a group lacks one of its cameras or the model could not judge the frame."""
    lows: Values
    """The low ends of the counts' intervals; 0 where there is none."""

    @classmethod
    def of(cls, times: Values, counts: Values, every_s: float, is_stated: bool = False) -> Series:
        """Make one from rising `times`. The interval is read from them, but a trickle is not taken for one."""
        steps = np.diff(times, append=np.nan)
        usual = every_s if is_stated or len(times) < 4 else min(float(np.nanmedian(steps)), LONGEST_INTERVAL_S)
        local = pd.Series(steps).rolling(9, 3, center=True).median().to_numpy()
        interval = np.where(local <= SLOWEST * usual, local, usual)
        spans = np.where(steps <= SLACK * interval, steps, interval)
        return cls(times, spans, counts, np.zeros(len(times), bool), np.zeros(len(times)))

    @classmethod
    def total(cls, members: Sequence[Series], step_s: float) -> Series:
        """At each step, the sum of the samples that stand for that moment."""
        times = np.unique(np.concatenate([np.round(member.times / step_s) * step_s for member in members]))
        counts, incomplete, lows = np.array([member.at(times + step_s / 2) for member in members]).swapaxes(0, 1)
        is_partial = (incomplete != 0).any(axis=0)
        total = cls(times, np.full(len(times), step_s), np.nansum(counts, axis=0), is_partial, np.nansum(lows, axis=0))
        return total.where(~np.isnan(counts).all(axis=0))

    def at(self, moments: Values) -> Values:
        """Return (3, moments): the count, whether it is incomplete, and its low end; NaN where no sample stands."""
        before = np.searchsorted(self.times, moments, "right")
        values = np.c_[np.full(3, np.nan), np.array([self.counts, self.incomplete, self.lows])][:, before]
        return np.where(moments < np.r_[-np.inf, self.times + self.spans][before], values, np.nan)

    def where(self, mask: Mask) -> Series:
        """Keep the samples for which `mask` holds."""
        return Series(self.times[mask], self.spans[mask], self.counts[mask], self.incomplete[mask], self.lows[mask])

    def with_counts(self, counts: Values) -> Series:
        """Replace the counts by a part's, dropping the samples where that is NaN. The whole error may lie there."""
        return replace(self, counts=counts, lows=np.maximum(self.lows - self.counts + counts, 0)).where(
            ~np.isnan(counts)
        )

    @property
    def interval_s(self) -> float:
        """The usual time between samples."""
        return float(np.median(self.spans)) if len(self.spans) else 0.0

    def runs(self, mask: Mask) -> list[slice]:
        """The stretches of consecutive samples for which `mask` holds."""
        pauses = self.times[1:] - self.times[:-1] - self.spans[:-1]
        joined = mask[1:] & mask[:-1] & (pauses <= SLACK * self.spans[:-1])
        starts, lasts = np.flatnonzero(mask & ~np.r_[False, joined]), np.flatnonzero(mask & ~np.r_[joined, False])
        return [slice(start, last + 1) for start, last in zip(starts.tolist(), lasts.tolist(), strict=True)]

    def episodes(self, mask: Mask, min_s: float) -> list[Episode]:
        """Find the periods of at least `min_s` in which `mask` holds, with their peaks."""
        episodes = []
        for run in self.runs(mask):
            start, end = float(self.times[run.start]), float(self.times[run.stop - 1] + self.spans[run.stop - 1])
            if round(end - start, 3) >= min_s:
                top = run.start + int(self.counts[run].argmax())
                lacking = bool(self.incomplete[run].any())
                episodes.append(Episode(start, end, float(self.counts[top]), float(self.times[top]), lacking))
        return episodes

    def gaps(self, start: float, end: float, min_s: float) -> list[Episode]:
        """Find the periods of at least `min_s` between `start` and `end` that no sample stands for."""
        since, until = np.r_[start, self.times + self.spans], np.r_[self.times, end]
        tolerated = SLACK * np.r_[self.spans[:1], self.spans] if len(self.times) else -1
        long = (until - since >= min_s * bool(len(self.times))) & (until - since > tolerated)
        return [Episode(*ends) for ends in zip(since[long].tolist(), until[long].tolist(), strict=True)]

    def aggregate(self, edges: Values) -> Aggregates:
        """Compute the mean, peak and coverage between each pair of edges."""
        buckets = len(edges) - 1
        place = np.clip(np.searchsorted(edges, self.times, "right") - 1, 0, buckets - 1)
        frames, seconds = np.bincount(place, minlength=buckets), np.bincount(place, self.spans, buckets)
        peak = np.full(buckets, np.nan)
        np.fmax.at(peak, place, self.counts)
        covered = np.bincount(place, self.spans * ~self.incomplete, buckets)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.bincount(place, self.counts * self.spans, buckets) / seconds
            coverage = np.nan_to_num(np.minimum(1, covered / np.diff(edges)))
        return Aggregates(frames, mean, peak, coverage, np.bincount(place, self.incomplete, buckets) > 0)

    def peaks(self) -> list[tuple[float, float]]:
        """The highest samples that lie at least an hour apart, as time and count."""
        counts = self.counts.copy()
        found: list[tuple[float, float]] = []
        while len(found) < PEAKS and len(counts) and counts.max() >= 0:
            top = counts.argmax()
            found.append((float(self.times[top]), float(counts[top])))
            counts[np.abs(self.times - self.times[top]) < PEAK_SPACING_S] = -1
        return found

    def by_weekday_and_hour(self, zone: tzinfo) -> Values:
        """(7, 24) means of the complete samples, Monday first; NaN where there are none."""
        whole = self.where(~self.incomplete)
        # Every zone's offset is a multiple of a quarter of an hour.
        quarters, quarter_of = np.unique(whole.times // 900, return_inverse=True)
        local = pd.to_datetime(quarters.astype(np.int64) * 900, unit="s", utc=True).tz_convert(zone)
        cell = (local.day_of_week * 24 + local.hour).to_numpy(np.int64)[quarter_of]
        with np.errstate(invalid="ignore"):
            means = np.bincount(cell, whole.counts * whole.spans, 168) / np.bincount(cell, whole.spans, 168)
        return np.asarray(means.reshape(7, 24), np.float64)
