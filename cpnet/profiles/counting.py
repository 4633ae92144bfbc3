"""Counts frames with their cameras' profiles. A frame's count depends on that frame, the model and the profile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cpnet.counter import Counter, Result
from cpnet.maps.doubts import GRANULAR, WASHED_OUT
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Picture
from cpnet.profiles.correction import Correction
from cpnet.profiles.glimpse import COLUMNS, ROWS, Glimpse, Light, block_of_cells, people_by_block
from cpnet.profiles.landmarks import Landmarks, Match, edges_of
from cpnet.profiles.profile import MOVED, Profile, Sight

# A crowd can hide the view if there are people in this share of a grid of 8 by 6 places.
FILLED_SHARE, PLACE_BLOCKS = 0.3, 8
# With fewer of the landmarks in the places that are free, those cannot show whether it is the same view.
TELLING_SHARE = 0.15
UNUSUAL_PEOPLE, UNUSUAL_CHANGE = 1.5, 0.05


@dataclass(frozen=True)
class Estimate:
    """A frame's result under its profile."""

    result: Result
    plain: Result
    """As the model gave it."""
    raw_count: float
    """Before the correction."""
    profile: str | None = None
    """The name of what was applied."""
    low: float | None = None
    high: float | None = None
    scale: float = 1.0

    def all_heads(self, counter: Counter, picture: Picture, region: Region | None) -> Floats:
        """Return the density of every head in the picture, counted or not, for blurring them."""
        if not region and self.scale == 1:
            return self.plain.density
        return np.asarray(np.maximum(self.plain.density, counter.count_pictures([picture], [None])[0].density))


def count_profiled(
    counter: Counter, pictures: Sequence[Picture], regions: Sequence[Region | None], profiles: Sequence[Profile | None]
) -> list[Estimate]:
    """Count each picture within its region, with its profile if it has one."""
    frames = [_Frame(counter, *own) for own in zip(pictures, regions, profiles, strict=True)]
    results = counter.count_pictures(pictures, regions, [frame.scale for frame in frames])
    return [frame.estimate(result) for frame, result in zip(frames, results, strict=True)]


def has_moved(
    match: Match, landmarks: Landmarks, usual: Light, glimpse: Glimpse, flags: Sequence[str], people: Floats
) -> bool:
    """Tell whether a frame with these people by block shows another view. Night, fog or a crowd only hide landmarks."""
    if match is not Match.UNKNOWN:
        return match is Match.SHIFTED
    if "dark" in flags or WASHED_OUT in flags or not glimpse.light.is_like(usual):
        return False
    is_free = people.reshape(ROWS // PLACE_BLOCKS, PLACE_BLOCKS, COLUMNS // PLACE_BLOCKS, -1).sum(axis=(1, 3)) <= 0.5
    if np.mean(~is_free) <= FILLED_SHARE:
        return True
    free = np.kron(is_free, np.ones(np.floor_divide(landmarks.edges.shape, is_free.shape), np.float32))
    if (length := np.linalg.norm(shown := landmarks.edges * free)) ** 2 < TELLING_SHARE:
        return False
    return Landmarks(shown / length, landmarks.usual).match(edges_of(glimpse) * free) is not Match.SAME


class _Frame:
    def __init__(self, counter: Counter, picture: Picture, region: Region | None, profile: Profile | None) -> None:
        self._counter, self._picture, self._region = counter, picture, region
        self._name: str | None = None
        self._sight: Sight | None = None
        self._correction: Correction | None = None
        if profile and profile.suits(picture.width, picture.height):
            self._name, self._sight, self._correction = profile.name, profile.sight, profile.correction
        elif profile and profile.sight:
            # At another size the model errs in other ways. Only what is known of the view itself still holds.
            self._name, self._sight = profile.sight_name, replace(profile.sight, scale=1.0, gain=None)
        self.scale = 1.0
        if self._sight:
            self._glimpse = Glimpse.of(picture.pixels)
            self._match = self._sight.landmarks.match(edges_of(self._glimpse))
            self.scale = self._sight.scale if self._match is Match.SAME else 1.0

    def estimate(self, plain: Result) -> Estimate:
        result, plain = self._seen(self._sight, plain) if self._sight else (plain, plain)
        if not self._correction or MOVED in result.flags:
            return Estimate(result, plain, result.count, self._name, scale=self.scale)
        count, low, high = (float(own[0]) for own in self._correction(np.array([result.count])))
        return Estimate(_scaled(result, count), plain, result.count, self._name, low, high, self.scale)

    def _seen(self, sight: Sight, plain: Result) -> tuple[Result, Result]:
        """The sight's result, and the model's own that it was made from."""
        if self._match is not Match.SAME and has_moved(
            self._match, sight.landmarks, sight.light, self._glimpse, plain.flags, people_by_block(plain.density)
        ):
            return replace(plain, flags=(*plain.flags, MOVED)), plain
        result = self._without_fixtures(sight, plain)
        if sight.scale != 1 and (self._match is Match.UNKNOWN or self._is_unusual(sight, result)):
            # A scale that suits a few near people may not resolve a crowd.
            other_scale = sight.scale if self.scale == 1 else 1.0
            (other,) = self._counter.count_pictures([self._picture], [self._region], [other_scale])
            if (recounted := self._without_fixtures(sight, other)).count > result.count:
                result, plain = recounted, other
        result = _scaled(result, sight.gained(result.count)) if sight.gain else result
        is_usual_grain = sight.is_granular and self._match is Match.SAME
        flags = tuple(flag for flag in result.flags if not (flag == GRANULAR and is_usual_grain))
        return replace(result, flags=flags), plain

    def _is_unusual(self, sight: Sight, result: Result) -> bool:
        change = sight.fixtures.change(self._glimpse)
        return (
            result.count > UNUSUAL_PEOPLE * sight.most_people
            or change.share > sight.most_changed + UNUSUAL_CHANGE
            or (sight.most_grain is not None and change.grain > sight.most_grain)
        )

    def _without_fixtures(self, sight: Sight, result: Result) -> Result:
        if not sight.fixtures.people.any():
            return result
        counted = people_by_block(result.density)
        kept = 1 - sight.fixtures.surplus(self._glimpse, counted) / np.maximum(counted, np.float32(1e-12))
        density = np.asarray(result.density * kept.take(block_of_cells(*result.density.shape)), np.float32)
        return replace(result, count=float(density.sum(dtype=np.float64)), density=density)


def _scaled(result: Result, count: float) -> Result:
    return replace(result, count=count, density=result.density * np.float32(count / (result.count or 1)))
