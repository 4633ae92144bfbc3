"""From a few frames that a person has counted, to a camera's corrected counts and their intervals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import scipy
from numpy.typing import NDArray

Counts = NDArray[np.float64]
MIN_CHECKS = 10
# A little over 90%, as errors have heavier tails than a normal distribution's.
COVERAGE = 0.91
# Errors grow faster than the root of the count, as neighbours are missed together.
ERROR_POWER = 0.7
LEAST_SPREAD = 0.02
LEAST_SLOPE, LEAST_KEPT = 0.3, 0.05
MARGIN, WIDENING = 1.15, 0.25
# Among many ways to count, one will beat the first on twenty frames by luck.
CLEARLY_BETTER = 0.88
FOLDS, OUTER_FOLDS = 10, 25


@dataclass(frozen=True)
class Curve:
    """A straight line over the counts that were checked, which fades out beyond them."""

    raw: tuple[float, float, float]
    """The least and the most that it holds for, and the count from which it lowers nothing."""
    corrected: tuple[float, float]

    @classmethod
    def fit(cls, raw: Counts, truth: Counts, has_offset: bool) -> "Curve":
        """Fit a gain, or a gain and an offset."""
        slope, offset = float((truth.sum() + 1) / (raw.sum() + 1)), 0.0
        if has_offset:
            weights = 1 / (raw + 2 + raw.mean() / 4)
            raw_mean, true_mean = (np.average(own, weights=weights) for own in (raw, truth))
            leverage = weights * (raw - raw_mean)
            slope = max(LEAST_SLOPE, float((leverage @ truth + slope) / (leverage @ raw + 1)))
            offset = true_mean - slope * raw_mean
        least, most = max(float(raw.min()) / MARGIN, 1.0), float(raw.max()) * MARGIN + 1.5
        least = min(max(least, float(-offset / (slope - LEAST_KEPT))), 0.9 * most) if offset < 0 else least
        # However much the camera overcounts, a crowd of four times any that was checked keeps its count.
        untouched = max(1.25 * most, min(2 * most, 4 * truth.max()))
        ends = (float(max(slope * end + offset, LEAST_KEPT * end)) for end in (least, most))
        return cls((least, most, float(untouched)), (next(ends), next(ends)))

    def __call__(self, raw: Counts) -> Counts:
        """Correct counts. A larger one stays larger."""
        changes = np.subtract(self.corrected, self.raw[:2])
        return np.asarray(raw + np.interp(raw, [0, *self.raw], [0, *changes, max(changes[1], 0)]))


@dataclass(frozen=True)
class Correction:
    """A camera's curve, and the error that remained on frames that it was not fitted to."""

    curve: Curve
    spread: float
    error: float
    """The sum of |count - truth| over the sum of the truth."""
    frames: int
    checked_on: date

    def __call__(self, raw: Counts) -> tuple[Counts, Counts, Counts]:
        """Return the corrected counts, and the low and high ends of their 90% intervals."""
        count = self.curve(raw)
        nearest = np.clip(raw, *self.curve.raw[:2])
        # Beyond what was checked, the truth may as well follow the gain as not.
        continued = raw * self.curve(nearest) / nearest
        reach = self.spread * (count + 1) ** ERROR_POWER + WIDENING * np.abs(raw - nearest)
        return count, np.maximum(np.minimum(count, continued) - reach, 0), np.maximum(count, continued) + reach

    def __str__(self) -> str:
        day = self.checked_on
        return f"±{self.error:.0%}, checked on {self.frames} frames on {day.day} {day:%B %Y}"


def learn_correction(ways: Counts, truth: Counts, checked_on: date) -> tuple[int, Correction]:
    """Choose among (ways, frames) counts, the first unless another is clearly better, and correct that one.

    The error is cross-validated over the choice too.
    """
    held_out = np.empty(len(truth))
    for fitted in _folds(len(truth), OUTER_FOLDS):
        way, curve = _choose(ways[:, fitted], truth[fitted])
        held_out[~fitted] = curve(ways[way, ~fitted])
    errors = held_out - truth
    typical = math.sqrt(np.mean(np.square(errors / (held_out + 1) ** ERROR_POWER)))
    spread = max(float(scipy.special.stdtrit(len(truth) - 1, (1 + COVERAGE) / 2)) * typical, LEAST_SPREAD)
    way, curve = _choose(ways, truth)
    return way, Correction(curve, spread, float(np.abs(errors).sum() / max(truth.sum(), 1)), len(truth), checked_on)


def _choose(ways: Counts, truth: Counts) -> tuple[int, Curve]:
    errors = np.array([[_held_out_error(raw, truth, has_offset) for has_offset in (False, True)] for raw in ways])
    errors[0] *= CLEARLY_BETTER
    way, has_offset = divmod(int(errors.argmin()), 2)
    curve = Curve.fit(ways[way], truth, bool(has_offset))
    if np.abs(ways[0] - truth).sum() * CLEARLY_BETTER <= errors.min():
        return 0, replace(curve := Curve.fit(ways[0], truth, False), corrected=curve.raw[:2])
    return way, curve


def _held_out_error(raw: Counts, truth: Counts, has_offset: bool) -> float:
    return sum(
        float(np.abs(Curve.fit(raw[fitted], truth[fitted], has_offset)(raw[~fitted]) - truth[~fitted]).sum())
        for fitted in _folds(len(truth), FOLDS)
    )


def _folds(frames: int, most: int) -> Iterator[NDArray[np.bool_]]:
    folds = min(frames, most)
    return (np.arange(frames) % folds != fold for fold in range(folds))
