"""Things that the model takes for people and that never move, such as posters, mannequins and rows of seats.

Density is taken away only where a frame looks just like the empty view, and no more than the empty view gets there.
So whoever stands in front of a fixture, or anywhere else, is counted in full.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from cpnet.media.pictures import Floats
from cpnet.profiles.glimpse import BLOCK_PX, COLUMNS, ROWS, Glimpse

Mask = NDArray[np.bool_]
LIKE, NOISE_VARIANCE = 0.5, 4.0
LASTING_SHARE, QUIET_BLOCKS = 0.5, 5.5
# A fixture's density varies with the light, but it is there in nearly all frames.
HIGH_QUANTILE, LOW_QUANTILE, MOST_TIMES_LOW = 0.9, 0.4, 6
# People in a block. Less than this in all of them is a twentieth of a person.
NEGLIGIBLE = 2e-5
# By a window's side in blocks: with less than this share of its density left, a fixture of a few people is gone.
LEFT_SHARES = {11: 0.2, 31: 0.5}
FEW_PEOPLE, CHANGED_SHARE, GONE_SHARE = 3.0, 0.3, 0.02


class Change(NamedTuple):
    """How a frame differs from the empty view."""

    share: float
    """Of the frame."""
    grain: float
    """The strongest fine texture among what is new. A distant crowd has more than near people do."""


@dataclass(frozen=True)
class Fixtures:
    """A view's empty picture, and the people that the model finds in it."""

    empty: NDArray[np.int8]
    """As `Glimpse.textures` gives them."""
    people: Floats
    """For each block, the most that is taken away."""

    def surplus(self, glimpse: Glimpse, counted: Floats) -> Floats:
        """Return how much of each block's count is the fixtures'."""
        blocks, surplus = self._blocks, np.zeros_like(counted)
        is_unchanged = _are_alike(glimpse.textures(blocks), self.empty[blocks])
        surplus[blocks] = np.minimum(counted[blocks], self.people[blocks]) * is_unchanged
        return surplus

    def change(self, glimpse: Glimpse) -> Change:
        """Measure how a frame differs from the empty view."""
        has_changed = ~_are_alike(textures := glimpse.textures(), self.empty)
        grain = np.abs(np.diff(np.diff(textures.reshape(-1, BLOCK_PX, BLOCK_PX), axis=1))).mean(axis=(1, 2))
        return Change(float(has_changed.mean()), float(_around(np.where(has_changed, grain, 0), 3).max()))

    @cached_property
    def _blocks(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.people)


class EmptyView:
    """What most of a camera's frames show at each place, and where each frame shows just that."""

    def __init__(self, glimpses: Sequence[Glimpse], shows_view: Mask) -> None:
        """Frames that do not show the view only count as evidence that something is not always there."""
        textures = np.array([glimpse.textures() for glimpse in glimpses])
        self.textures = np.median(textures[shows_view], axis=0).clip(-127, 127).round().astype(np.int8)
        self._is_unchanged = np.array([_are_alike(own, self.textures) for own in textures])
        self._shows_view = shows_view

    def fixtures(self, counted: Floats, frames: Sequence[int] | slice = slice(None)) -> Fixtures:
        """Find the fixtures, from (frames, blocks) people in all frames or in those given."""
        shows_view = self._shows_view[frames]
        is_unchanged = self._is_unchanged[frames][shows_view]
        # A person's density spills over into the unchanged blocks around her.
        is_quiet = is_unchanged & (_around(is_unchanged, 3) > QUIET_BLOCKS)
        is_lasting = (is_unchanged.mean(axis=0) >= LASTING_SHARE) & is_quiet.any(axis=0)
        ranked = np.sort(np.where(is_quiet, counted[shows_view], np.inf), axis=0)
        ranks = np.outer([HIGH_QUANTILE, LOW_QUANTILE], np.maximum(is_quiet.sum(axis=0) - 1, 0)).astype(int)
        high, low = np.where(is_lasting, np.take_along_axis(ranked, ranks, axis=0), 0)
        people = np.minimum(high, MOST_TIMES_LOW * low)
        people[(people < NEGLIGIBLE) | _was_gone(low, counted, self._is_unchanged[frames])] = 0
        return Fixtures(self.textures, people.astype(np.float32))


def _was_gone(people: Floats, counted: Floats, is_unchanged: Mask) -> Mask:
    """A crowd that is there nearly always looks like a fixture, but for the frames in which it has left."""
    was_gone = np.zeros(len(people), bool)
    for side, left_share in LEFT_SHARES.items():
        usual = _around(people, side)
        has_changed = _around(people * ~is_unchanged, side) > CHANGED_SHARE * usual
        is_gone = has_changed & (_around(counted, side) < left_share * usual)
        was_gone |= _around((is_gone.mean(axis=0) > GONE_SHARE) & (usual > FEW_PEOPLE), side) > 0.5
    return was_gone


def _are_alike(textures: Floats, empty: NDArray[np.int8]) -> Mask:
    """By correlation, which brightness and contrast do not change. Two featureless blocks are alike."""
    known = empty.astype(np.float32)
    pairs = ((textures, known), (textures, textures), (known, known))
    shared, own, theirs = (np.einsum("ij,ij->i", a, b) + NOISE_VARIANCE * known.shape[1] for a, b in pairs)
    return np.asarray(shared > LIKE * np.sqrt(own * theirs))


def _around(values: Floats | Mask, side: int) -> Floats:
    """Sums over a square of blocks about each."""
    maps = values.reshape(-1, ROWS, COLUMNS).astype(np.float32)
    return np.asarray(scipy.ndimage.uniform_filter(maps, (1, side, side)) * side**2).reshape(values.shape)
