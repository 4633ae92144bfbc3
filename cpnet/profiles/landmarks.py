"""The lasting edges of a camera's view, by which a frame shows whether the camera has been moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray
from PIL import Image

from cpnet.profiles.glimpse import SIZE, Glimpse

Edges = NDArray[np.complex64]
CELL_PX = 3
WIDTH, HEIGHT = (side // CELL_PX for side in SIZE)
FAINT_STEP = 0.03
SHAKE_CELLS = 2
ZOOMS = (1, 0.8, 0.87, 0.93, 1.08, 1.16, 1.25, 1.4)
# Correlations. Unrelated pictures stay below the first at any shift.
CHANCE, LEAST_USUAL = 0.07, 0.15
# As shares of a view's usual correlation.
PLAINLY_SAME, TOO_FAINT = 0.75, 0.25
CLEARLY_BETTER = 1.25


class Match(Enum):
    """How a frame relates to a view."""

    SAME = "same"
    SHIFTED = "shifted"
    UNKNOWN = "unknown"
    """It shows too little of the view: it is turned away, covered, dark, or filled by a crowd."""


def edges_of(glimpse: Glimpse) -> Edges:
    """Each cell's edge, with its angle doubled and its strength levelled, so that lighting hardly changes it."""
    grey = np.asarray(Image.fromarray(glimpse.grey).reduce(CELL_PX), np.float32)
    down, across = np.gradient(np.log(grey + 0.2 * grey.mean() + 1))
    return np.asarray(np.square(across + 1j * down) / (across**2 + down**2 + FAINT_STEP**2), np.complex64)


@dataclass(frozen=True)
class Landmarks:
    """The edges that a view's frames share."""

    edges: Edges
    usual: float
    """How well its own frames correlate with them."""

    def match(self, frame: Edges) -> Match:
        """Compare a frame's edges with the view's."""
        frame = _unit(frame)
        if np.vdot(self.edges, frame).real > PLAINLY_SAME * self.usual:
            return Match.SAME
        by_shift = scipy.fft.fftshift(scipy.fft.ifft2(scipy.fft.fft2(frame) * self._zoomed_spectra).real, axes=(1, 2))
        in_place = by_shift[0, *(slice(s // 2 - SHAKE_CELLS, s // 2 + SHAKE_CELLS + 1) for s in (HEIGHT, WIDTH))].max()
        least = max(CHANCE, TOO_FAINT * self.usual)
        if by_shift.max() > max(least, CLEARLY_BETTER * in_place):
            return Match.SHIFTED
        return Match.SAME if in_place > least else Match.UNKNOWN

    @cached_property
    def _zoomed_spectra(self) -> Edges:
        middle = np.array([HEIGHT - 1, WIDTH - 1]) / 2
        zoomed = [scipy.ndimage.affine_transform(self.edges, [1 / z] * 2, middle * (1 - 1 / z), order=1) for z in ZOOMS]
        return np.asarray(scipy.fft.fft2(list(map(_unit, zoomed))).conj())


def learn_landmarks(frames: Sequence[Edges]) -> tuple[Landmarks | None, list[Match]]:
    """Find the view that the frames show most often, if they share any, and how each relates to it."""
    units = np.array([_unit(frame) for frame in frames])
    details = np.array([_unit(_detail(frame)) for frame in units])
    likeness = np.tensordot(details.conj(), units, ((1, 2), (1, 2))).real
    np.fill_diagonal(likeness, 0)
    nearest = likeness[np.quantile(likeness, 0.6, axis=1).argmax()]
    is_member = nearest >= np.quantile(nearest, 0.6)
    for _ in range(2):
        total = details[is_member].sum(axis=0)
        # A frame correlates with any mean that it is a part of.
        left_out = [np.vdot(_unit(total - details[n]), units[n]).real for n in np.flatnonzero(is_member)]
        landmarks = Landmarks(_unit(total), float(np.median(left_out)))
        matches = [landmarks.match(frame) for frame in frames]
        is_member = np.array([match is Match.SAME for match in matches])
        if landmarks.usual < LEAST_USUAL or is_member.sum() < 2:
            return None, matches
    return landmarks, matches


def _detail(edges: Edges) -> Edges:
    """Broad areas of one direction, such as planks or kerbs, would fit at any shift."""
    return np.asarray(edges - scipy.ndimage.uniform_filter(edges, 5))


def _unit(edges: Edges) -> Edges:
    return np.asarray(edges / (np.linalg.norm(edges) or 1), np.complex64)
