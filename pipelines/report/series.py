"""Occupancy over time. Times are Unix seconds; each sample stands for the `span` of seconds that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
# One lost or flagged sample ends neither a breach nor a stretch of coverage.
SLACK = 1.5
HOUR_S, DAY_S = 3600, 86400
LONGEST_INTERVAL_S = 3600.0
SLOWEST = 10
JUST_OVER_HALF = 0.501
FLICKERING_TIMES = 3
# Or a group with a dead camera would have one breach from the first day to the last.
LONGEST_DOUBT_S = 1800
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
    def of(
        cls, times: Values, counts: Values, every_s: float, is_stated: bool = False, is_video: Mask | None = None
    ) -> Series:
        """Make one from rising `times`. The interval is read from them, but a trickle is not taken for one."""
        steps = np.diff(times, append=np.nan)
        usual = every_s if is_stated or len(times) < 4 else min(float(np.median(steps[:-1])), LONGEST_INTERVAL_S)
        interval = np.full(len(times), usual)
        if len(times) >= 4:
            odd = np.flatnonzero(steps != usual)
            around = sliding_window_view(np.pad(steps[:-1], (4, 5), "symmetric"), 9)[odd]
            local = np.partition(around, 4, axis=1)[:, 4]
            # Video is sampled at multiples of its interval, whatever the cameras file says by now.
            is_sampled = is_video is not None and is_video[odd] & (times[odd] % local == 0) & (local <= DAY_S)
            interval[odd] = np.where((local <= SLOWEST * usual) | is_sampled, local, usual)
        spans = np.where(steps <= SLACK * interval, steps, interval)
        return cls(times, spans, counts, np.zeros(len(times), bool), np.zeros(len(times)))

    @classmethod
    def total(cls, members: Sequence[Series], step_s: float) -> Series:
        """The sum of the samples that stand for each moment. It changes, in whole steps, where one begins or ends."""
        changes = np.concatenate([own for member in members for own in (member.times, member.times + member.spans)])
        # Not np.round, which would put frames that come half a step late on every second step only.
        times = np.unique(np.ceil((changes / step_s).round(4) - 0.5)) * step_s
        middles = times + JUST_OVER_HALF * step_s
        counts, incomplete, lows = np.array([member.at(middles) for member in members]).swapaxes(0, 1)
        spans, is_partial = np.diff(times, append=times[-1:] + step_s), (incomplete != 0).any(axis=0)
        total = cls(times, spans, np.nansum(counts, axis=0), is_partial, np.nansum(lows, axis=0))
        return total.where(~np.isnan(counts).all(axis=0))

    def at(self, moments: Values) -> Values:
        """Return (3, moments): the count, whether it is incomplete, and its low end; NaN where no sample stands."""
        before = np.searchsorted(self.times, moments, "right")
        values = np.c_[np.full(3, np.nan), np.array([self.counts, self.incomplete, self.lows])][:, before]
        return np.where(moments < np.r_[-np.inf, self.times + self.spans][before], values, np.nan)

    def where(self, mask: Mask) -> Series:
        """Keep the samples for which `mask` holds."""
        if mask.all():
            return self
        return Series(self.times[mask], self.spans[mask], self.counts[mask], self.incomplete[mask], self.lows[mask])

    def with_counts(self, counts: Values) -> Series:
        """Replace the counts by a part's, dropping the samples where that is NaN. The whole error may lie there."""
        return replace(self, counts=counts, lows=np.maximum(self.lows - self.counts + counts, 0)).where(
            ~np.isnan(counts)
        )

    def telling(self, limit: float) -> Series:
        """Drop the lower bounds that are under a limit, as they prove nothing."""
        return self.where((self.counts > limit) | ~self.incomplete)

    def with_doubts_bridged(self, limit: float) -> Series:
        """The same, but a sample over the limit stands for those that it drops, if the next is soon over it too."""
        kept = self.telling(limit)
        steps, is_over = np.diff(kept.times, append=np.inf), kept.counts > limit
        hides_doubts = np.diff(self.times.searchsorted(kept.times), append=0) > 1
        bridges = hides_doubts & is_over & np.roll(is_over, -1) & (steps <= LONGEST_DOUBT_S)
        return replace(kept, spans=np.where(bridges, steps, kept.spans), incomplete=kept.incomplete | bridges)

    @property
    def interval_s(self) -> float:
        """The usual time between samples."""
        return float(np.median(self.spans)) if len(self.spans) else 0.0

    def run_bounds(self, mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first and the last sample of each stretch for which `mask` holds."""
        held = np.flatnonzero(mask)
        times, spans = self.times[held], self.spans[held]
        breaks = (np.diff(held) > 1) | (np.diff(times) > (1 + SLACK) * spans[:-1])
        return held[np.r_[True, breaks][: len(held)]], held[np.r_[breaks, True][: len(held)]]

    def runs(self, mask: Mask) -> list[slice]:
        """The stretches of consecutive samples for which `mask` holds."""
        return [slice(first, last + 1) for first, last in zip(*self.run_bounds(mask), strict=True)]

    def with_dips_bridged(self, mask: Mask, min_s: float) -> Mask:
        """Join brief stretches that only shorter dips part, if they come to several times `min_s`."""
        firsts, lasts = self.run_bounds(mask)
        starts, ends = self.times[firsts], self.times[lasts] + self.spans[lasts]
        lengths, bridged = ends - starts, mask.copy()
        is_brief = lengths.round(3) < min_s
        is_joined = is_brief[1:] & is_brief[:-1] & (starts[1:] - ends[:-1] < np.minimum(lengths[1:], lengths[:-1]))
        for first, last in np.flatnonzero(np.diff(np.r_[False, is_joined, False])).reshape(-1, 2):
            if lengths[first : last + 1].sum() >= FLICKERING_TIMES * min_s:
                bridged[firsts[first] : lasts[last] + 1] = True
        return bridged

    def episodes(self, mask: Mask, min_s: float) -> list[Episode]:
        """Find the periods of at least `min_s` in which `mask` holds, with their peaks."""
        firsts, lasts = self.run_bounds(mask)
        starts, ends = self.times[firsts], self.times[lasts] + self.spans[lasts]
        episodes = []
        for place in np.flatnonzero((ends - starts).round(3) >= min_s):
            run = slice(firsts[place], lasts[place] + 1)
            top = run.start + int(self.counts[run].argmax())
            start, end, peak, at = map(float, (starts[place], ends[place], self.counts[top], self.times[top]))
            episodes.append(Episode(start, end, peak, at, bool(self.incomplete[run].any())))
        return episodes

    def gaps(self, start: float, end: float, min_s: float) -> list[Episode]:
        """Find the periods of at least `min_s` between `start` and `end` that no sample stands for."""
        since, until = np.r_[start, self.times + self.spans], np.r_[self.times, end]
        tolerated = SLACK * np.r_[self.spans[:1], self.spans] if len(self.times) else -1
        long = (until - since >= min_s * bool(len(self.times))) & (until - since > tolerated)
        return [Episode(*ends) for ends in zip(since[long].tolist(), until[long].tolist(), strict=True)]

    def sums(self, edges: Values, values: Values, add: np.ufunc = np.add) -> Values:
        """Add up a value of each sample between each pair of edges. Samples beyond the ends go to the outer buckets."""
        bounds = self._bounds(edges)
        sums, is_filled = np.zeros(len(bounds) - 1), np.diff(bounds) > 0
        sums[is_filled] = add.reduceat(values, bounds[:-1][is_filled])
        return sums

    def _bounds(self, edges: Values) -> NDArray[np.int64]:
        return np.concatenate([[0], self.times.searchsorted(edges[1:-1]), [len(self.times)]])[: len(edges)]

    def aggregate(self, edges: Values) -> Aggregates:
        """Compute the mean, peak and coverage between each pair of edges."""
        frames, seconds = np.diff(self._bounds(edges)), self.sums(edges, self.spans)
        lacking = self.sums(edges, self.spans * self.incomplete) if self.incomplete.any() else 0 * seconds
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = self.sums(edges, self.counts * self.spans) / seconds
            coverage = np.nan_to_num(np.minimum(1, (seconds - lacking) / np.diff(edges)))
        peak = np.where(frames, self.sums(edges, self.counts, np.maximum), np.nan)
        return Aggregates(frames, mean, peak, coverage, lacking > 0)

    def peaks(self) -> list[tuple[float, float]]:
        """The highest samples that lie at least an hour apart, as time and count."""
        counts = self.counts.copy()
        found: list[tuple[float, float]] = []
        while len(found) < PEAKS and len(counts) and counts.max() >= 0:
            top = counts.argmax()
            found.append((float(self.times[top]), float(counts[top])))
            counts[np.abs(self.times - self.times[top]) < PEAK_SPACING_S] = -1
        return found
