"""Counts frames with their cameras' profiles. A frame's count depends on that frame, the model and the profile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cpnet.counter import Counter, Result
from cpnet.maps.doubts import GRANULAR, WASHED_OUT
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Picture
from cpnet.profiles.glimpse import COLUMNS, ROWS, Glimpse, Light, block_of_cells, people_by_block
from cpnet.profiles.landmarks import Match, edges_of
from cpnet.profiles.profile import MOVED, Profile, Sight

# A crowd hides the view if there are people in this share of a grid of 8 by 6 places.
FILLED_SHARE, PLACE_BLOCKS = 0.3, 8
UNUSUAL_PEOPLE, UNUSUAL_CHANGE = 1.5, 0.05


@dataclass(frozen=True)
class Estimate:
    """A frame's result under its profile."""

    result: Result
    plain: Result
    """As the model gave it."""
    raw_count: float
    """Before the correction."""
    low: float | None = None
    high: float | None = None

    def all_heads(self, counter: Counter, picture: Picture, region: Region | None) -> Floats:
        """Return the density of every head in the picture, counted or not, for blurring them."""
        return (counter.count_pictures([picture], [None])[0] if region else self.plain).density


def count_profiled(
    counter: Counter, pictures: Sequence[Picture], regions: Sequence[Region | None], profiles: Sequence[Profile | None]
) -> list[Estimate]:
    """Count each picture within its region, with its profile if it has one."""
    frames = [_Frame(counter, *own) for own in zip(pictures, regions, profiles, strict=True)]
    results = counter.count_pictures(pictures, regions, [frame.scale for frame in frames])
    return [frame.estimate(result) for frame, result in zip(frames, results, strict=True)]


def has_moved(match: Match, usual: Light, light: Light, flags: Sequence[str], people: Floats) -> bool:
    """Tell whether a frame with these people by block shows another view. Night, fog or a crowd only hide landmarks."""
    if match is not Match.UNKNOWN:
        return match is Match.SHIFTED
    places = people.reshape(ROWS // PLACE_BLOCKS, PLACE_BLOCKS, COLUMNS // PLACE_BLOCKS, -1).sum(axis=(1, 3))
    is_filled = bool(np.mean(places > 0.5) > FILLED_SHARE)
    return not (is_filled or "dark" in flags or WASHED_OUT in flags) and light.is_like(usual)


class _Frame:
    def __init__(self, counter: Counter, picture: Picture, region: Region | None, profile: Profile | None) -> None:
        self._counter, self._picture, self._region, self._profile = counter, picture, region, profile
        self.scale = 1.0
        if profile and profile.sight:
            self._glimpse = Glimpse.of(picture.pixels)
            self._match = profile.sight.landmarks.match(edges_of(self._glimpse))
            self.scale = profile.sight.scale if self._match is Match.SAME else 1.0

    def estimate(self, plain: Result) -> Estimate:
        sight = self._profile.sight if self._profile else None
        result, plain = self._seen(sight, plain) if sight else (plain, plain)
        if not self._profile or not self._profile.correction or MOVED in result.flags:
            return Estimate(result, plain, result.count)
        count, low, high = (float(own[0]) for own in self._profile.correction(np.array([result.count])))
        return Estimate(_scaled(result, count), plain, result.count, low, high)

    def _seen(self, sight: Sight, plain: Result) -> tuple[Result, Result]:
        """The sight's result, and the model's own that it was made from."""
        if self._match is not Match.SAME:
            people = people_by_block(plain.density)
            is_moved = has_moved(self._match, sight.light, self._glimpse.light, plain.flags, people)
            return replace(plain, flags=(*plain.flags, MOVED)) if is_moved else plain, plain
        result = self._without_fixtures(sight, plain)
        if self.scale != 1 and self._is_unusual(sight, result):
            # A scale that suits a few near people may not resolve a crowd.
            (usual,) = self._counter.count_pictures([self._picture], [self._region])
            if (recounted := self._without_fixtures(sight, usual)).count > result.count:
                result, plain = recounted, usual
        result = _scaled(result, sight.gained(result.count)) if sight.gain else result
        flags = tuple(flag for flag in result.flags if not (flag == GRANULAR and sight.is_granular))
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
