"""A second opinion on a camera: the large model counts a few frames, by which the fast one's scale and gain are chosen.

The teacher errs too. So it is followed only where the two differ clearly, and in a way that a scale or a gain explains.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from cachetools import LRUCache, cached

from cpnet import DEFAULT_MODEL, LARGE_MODEL
from cpnet.counter import Counter
from cpnet.errors import CpnetError
from cpnet.media.pictures import Floats, Picture
from cpnet.profiles.correction import Counts, Curve
from cpnet.profiles.learning import Footage, Observation
from cpnet.profiles.profile import Sight
from cpnet.weights import Weights, read_weights

# A model that was trained for its cameras knows them better than the teacher does.
STUDENTS = (DEFAULT_MODEL, "cpnet")
BUDGET_PIXELS, FRAMES = 9 * 10**6, (6, 16)
CLEAR, EXPLAINED = 0.2, 0.6
SCALE_COST, GAIN_COST = 0.02, 0.05
FEW_PEOPLE, DENSE_CROWD = 2, 100


def is_student(weights: Weights) -> bool:
    """Tell whether the teacher knows better than this model."""
    return any(weights.content == _bundled(name).content for name in STUDENTS)


_bundled = cache(read_weights)


@cached(LRUCache(1), condition=threading.Condition())
def teacher_beside(counter: Counter) -> Counter | CpnetError:
    """Load the teacher on the hardware of `counter`, or give the reason why it cannot be had."""
    try:
        return counter.with_weights(replace(_bundled(LARGE_MODEL), max_side=counter.max_side))
    except CpnetError as error:
        return error


def frames_to_teach(teacher: Counter, picture: Picture, scale: float) -> int:
    """Return how many frames of this size the teacher has time for, at this scale."""
    pixels = picture.pixels[..., 0].size * (teacher.enlargement(picture) * scale) ** 2
    return int(np.clip(BUDGET_PIXELS // pixels, *FRAMES))


@dataclass(frozen=True)
class Opinion:
    """The teacher's counts of some frames. What never moves may be people or not, so each count is a range."""

    frames: Sequence[Observation]
    least: Counts
    most: Counts

    @classmethod
    def of(cls, footage: Footage, frames: Sequence[Observation], people: Floats) -> "Opinion":
        """Take the teacher's (frames, blocks) people."""
        least, most = (own.sum(axis=1, dtype=float) for own in (footage.without_fixtures(frames, people), people))
        # In dense crowds the teacher is no better than its students, and too low a count is the graver error.
        plain = np.array([frame.raw_count(None) for frame in frames], float)
        return cls(frames, least, np.where(plain > DENSE_CROWD, np.maximum(most, plain), most))

    def disagreement(self, sight: Sight) -> float:
        """Return a sight's error on the frames, if the teacher is right."""
        counted = self._counts(sight)
        nearest = self._nearest(counted)
        return float(np.abs(counted - nearest).sum() / max(nearest.sum(), FEW_PEOPLE * len(self.frames)))

    def would_change(self, sight: Sight) -> bool:
        """Tell whether the teacher differs clearly, and has seen enough people to be followed."""
        return self.disagreement(sight) > CLEAR and bool(self.least.mean() >= FEW_PEOPLE)

    def best(self, sights: Sequence[Sight]) -> Sight:
        """Choose a sight, with a gain if it needs one. The first stands unless another is much nearer the teacher."""
        usual = sights[0]
        if not self.would_change(usual):
            return usual

        def cost(sight: Sight) -> float:
            return self.disagreement(sight) + SCALE_COST * (sight.scale != 1) + GAIN_COST * bool(sight.gain)

        counted = [self._counts(sight) for sight in sights]
        gains = [Curve.fit(own, self._nearest(own), has_offset=False) for own in counted]
        best = min([*sights, *(replace(s, gain=gain) for s, gain in zip(sights, gains, strict=True))], key=cost)
        return best if self.disagreement(best) < EXPLAINED * self.disagreement(usual) else usual

    def _nearest(self, counted: Counts) -> Counts:
        return np.clip(counted, self.least, self.most)

    def _counts(self, sight: Sight) -> Counts:
        return np.array([own.count(sight) for own in self.frames])
