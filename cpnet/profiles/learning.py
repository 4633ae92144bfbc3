"""Learns a camera's sight from a few dozen of its frames, and chooses among sights by frames that were checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from cpnet.counter import Counter
from cpnet.errors import CpnetError
from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.doubts import GRANULAR
from cpnet.maps.drawing import overlay
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Picture, Pixels
from cpnet.profiles.counting import has_moved
from cpnet.profiles.fixtures import EmptyView, Fixtures
from cpnet.profiles.glimpse import COLUMNS, ROWS, Glimpse, Light, people_by_block
from cpnet.profiles.landmarks import Landmarks, Match, edges_of, learn_landmarks
from cpnet.profiles.profile import Sight
from cpnet.profiles.scales import SCALES, is_large, least_scale, share_at_the_limit

MIN_FRAMES = 12
FIXED_SHARE = 0.6
# Any view gets a little stray density. Where people are missed it makes up for some, so only more than that goes.
STRAY_SHARE = 0.1
ALWAYS = 0.95
PICTURE_PX = 640


class NotLearntError(CpnetError):
    """The frames are too few, or not of one fixed view."""


@dataclass(frozen=True, eq=False)
class Observation:
    """All that learning needs of one frame."""

    glimpse: Glimpse
    flags: tuple[str, ...]
    people: dict[float, Floats]
    """By scale, the people in each block."""
    thumbnail: Pixels
    is_large: bool

    @classmethod
    def of(cls, counter: Counter, picture: Picture, region: Region | None, scales: Iterable[float]) -> "Observation":
        """Count a frame as the model does by itself, and at each of these scales."""
        (result,) = counter.count_pictures([picture], [region])
        (thumbnail := Image.fromarray(picture.pixels)).thumbnail((PICTURE_PX, PICTURE_PX))
        people = {1.0: people_by_block(result.density)}
        observation = cls(Glimpse.of(picture.pixels), result.flags, people, np.asarray(thumbnail), is_large(picture))
        observation.count_at(scales, counter, picture, region)
        return observation

    def count_at(self, scales: Iterable[float], counter: Counter, picture: Picture, region: Region | None) -> None:
        """Add the people at the scales that it lacks."""
        for scale in set(scales) - self.people.keys():
            self.people[scale] = people_by_block(counter.count_pictures([picture], [region], [scale])[0].density)

    def count(self, sight: Sight) -> float:
        """Return what the frame counts with a sight whose view it shows."""
        return sight.gained(float(self.moving(sight.fixtures, sight.scale).sum()))

    def moving(self, fixtures: Fixtures, scale: float) -> Floats:
        """Return the people in each block, less the fixtures."""
        return self.people[scale] - fixtures.surplus(self.glimpse, self.people[scale])

    def raw_count(self, sight: Sight | None) -> float | None:
        """Return what the frame counts with that sight, or with none; None if it shows the camera moved."""
        if not sight:
            return float(self.people[1].sum())
        if self.is_elsewhere(match := self.match(sight), sight.landmarks, sight.light):
            return None
        return max(self.count(sight), self.count(replace(sight, scale=1.0)) if match is Match.UNKNOWN else 0)

    def has_moved(self, sight: Sight) -> bool:
        """Tell whether the frame shows another view than the sight's."""
        return self.is_elsewhere(self.match(sight), sight.landmarks, sight.light)

    def match(self, sight: Sight) -> Match:
        """Compare the frame with a sight's view."""
        return sight.landmarks.match(edges_of(self.glimpse))

    def is_elsewhere(self, match: Match, landmarks: Landmarks, usual: Light) -> bool:
        """Tell the same from its match with a view's landmarks, and that view's light."""
        return has_moved(match, landmarks, usual, self.glimpse, self.flags, self.people[1])


class Footage:
    """Frames of one camera. It raises NotLearntError unless most of them show one fixed view."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        usable = [own for own in observations if not {"dark", "blank"} & set(own.flags)]
        if len(usable) < MIN_FRAMES:
            raise NotLearntError(f"it has {len(usable)} usable frames, and needs {MIN_FRAMES}")
        landmarks, matches = learn_landmarks([edges_of(own.glimpse) for own in usable])
        shown = [own for own, match in zip(usable, matches, strict=True) if match is Match.SAME]
        if not landmarks or len(shown) < MIN_FRAMES:
            raise NotLearntError("its pictures are not of one fixed view")
        self._landmarks, self._shown = landmarks, shown
        self._light = sorted((own.glimpse.light for own in shown), key=lambda light: light.level)[len(shown) // 2]
        self.moved = sum(
            own.is_elsewhere(match, landmarks, self._light) for own, match in zip(usable, matches, strict=True)
        )
        """How many frames show another view."""
        if len(shown) < FIXED_SHARE * (len(shown) + self.moved):
            raise NotLearntError("its pictures are not of one fixed view; if it was moved, give a later --since")
        # A frame without the landmarks may be the one in which a crowd has left.
        self.evidence = shown + [own for own, match in zip(usable, matches, strict=True) if match is Match.UNKNOWN]
        self._empty = EmptyView([own.glimpse for own in self.evidence], np.arange(len(self.evidence)) < len(shown))

    def sights(self, may_shrink: bool = False) -> list[Sight]:
        """List the ways to count the camera. The first is the one to take without labels.

        With `may_shrink`, that counts large frames at a smaller scale, if their counts stay the same.
        """
        scales = [scale for scale in SCALES if all(scale in own.people for own in self.evidence)]
        fixtures = {s: self._empty.fixtures(np.array([own.people[s] for own in self.evidence])) for s in scales}
        moving = {s: np.array([own.moving(fixtures[s], s) for own in self._shown]) for s in scales}
        first = least_scale(moving) if may_shrink and all(own.is_large for own in self._shown) else 1
        found = []
        for scale in sorted(scales, key=lambda scale: scale != first):
            counted = np.array([own.people[scale].sum() for own in self._shown])
            found.append(self._sight(fixtures[scale], scale, float(moving[scale].sum(axis=1).max())))
            stray_share = max(STRAY_SHARE, share_at_the_limit(moving) if scale == 1 else 0)
            if moving[scale].sum() >= (1 - stray_share) * counted.sum():
                found.insert(-1, self.plain_sight(scale))
        return found

    def plain_sight(self, scale: float = 1.0) -> Sight:
        """Return the sight that takes nothing away."""
        nothing = Fixtures(self._empty.textures, np.zeros(ROWS * COLUMNS, np.float32))
        return self._sight(nothing, scale, max(float(own.people[scale].sum()) for own in self._shown))

    def _sight(self, fixtures: Fixtures, scale: float, most_people: float) -> Sight:
        changed, grain = np.max([fixtures.change(own.glimpse) for own in self._shown], axis=0).tolist()
        is_granular = bool(np.mean([GRANULAR in own.flags for own in self.evidence]) > ALWAYS)
        seen = (self._landmarks, fixtures, self._light, scale, most_people, changed, is_granular)
        return Sight(*seen, most_grain=grain if scale < 1 else None)

    def typical(self, number: int) -> list[Observation]:
        """Pick frames of the view, evenly from the emptiest to the fullest."""
        ranked = sorted(self._shown, key=lambda own: float(own.people[1].sum()))
        number = min(number, len(ranked))
        return [ranked[int((place + 0.5) * len(ranked) / number)] for place in range(number)]

    def without_fixtures(self, frames: Sequence[Observation], people: Floats) -> Floats:
        """Take what never moves from another model's (frames, blocks) people."""
        fixtures = self._empty.fixtures(people, list(map(self.evidence.index, frames)))
        return np.array([own - fixtures.surplus(f.glimpse, own) for f, own in zip(frames, people, strict=True)])

    def fits(self, sight: Sight) -> bool:
        """Tell whether a sight that was learnt earlier is of the same view."""
        matches = [own.match(sight) for own in self._shown]
        return matches.count(Match.SAME) > FIXED_SHARE * len(matches)

    def surplus(self, sight: Sight) -> Floats:
        """Return the people that a sight takes from each block of the usual frame."""
        taken = [sight.fixtures.surplus(own.glimpse, own.people[sight.scale]) for own in self._shown]
        return np.asarray(np.mean(taken, axis=0))

    def picture(self, sight: Sight, counter: Counter) -> Image.Image:
        """Draw the empty view, glowing where the sight's fixtures are. Heads are blurred, also outside the region."""
        same_size = [own.thumbnail for own in self._shown if own.thumbnail.shape == self._shown[0].thumbnail.shape]
        surplus = self.surplus(sight).reshape(ROWS, COLUMNS)
        caption = f"{surplus.sum():.1f} not counted"
        empty = np.median(same_size, axis=0).astype(np.uint8)
        blurred = with_heads_blurred(Image.fromarray(empty), counter(empty).density)
        return overlay(np.asarray(blurred), surplus, PICTURE_PX, surplus, caption)
