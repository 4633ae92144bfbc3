"""The scales at which a camera is tried, and what the counts at them tell without labels.

The count of people who move grows with the scale until the model resolves them all, and then stays level.
"""

from collections.abc import Mapping

import numpy as np

from cpnet.counter import Counter
from cpnet.media.pictures import DEFAULT_MAX_SIDE, Floats, Picture

SCALES = (1.0, 0.5, 0.7, 1.4, 2.0)
HALF, A_STEP_DOWN = 0.5, 0.7
MIN_SCALED_PX = 200
LARGE_FRAME_PX2 = 1.5e6
# From top to bottom, which is mostly from far to near.
BANDS = 6
MOST_LOST, MOST_GAINED, MOST_SCATTER = 0.05, 0.1, 0.15
BAND_KEEPS, STRAY_PEOPLE = 0.75, 0.05
# Fewer people than this in all the frames together show nothing.
ENOUGH_PEOPLE = 50
type Moving = Mapping[float, Floats]
"""By scale, the (frames, blocks) people that are no fixtures."""


def useful_scales(counter: Counter, picture: Picture) -> list[float]:
    """List the scales at which a frame is neither tiny nor too slow to count."""
    height, width = np.multiply(picture.pixels.shape[:2], counter.enlargement(picture))
    return [s for s in SCALES if s == 1 or MIN_SCALED_PX**2 <= s**2 * height * width <= 1.01 * DEFAULT_MAX_SIDE**2]


def is_large(picture: Picture) -> bool:
    """Tell whether it has so many pixels that counting fewer is worth while."""
    return picture.pixels[..., 0].size >= LARGE_FRAME_PX2


def telling_scales(counter: Counter, picture: Picture) -> list[float]:
    """List the few scales that learning without labels needs."""
    return [s for s in useful_scales(counter, picture) if s == A_STEP_DOWN or (s == HALF and is_large(picture))]


def share_at_the_limit(moving: Moving) -> float:
    """Return the share of people that are lost a step down. Where many are, the usual scale misses some too."""
    if A_STEP_DOWN not in moving or moving[1].sum() < ENOUGH_PEOPLE:
        return 0.0
    return float(1 - moving[A_STEP_DOWN].sum() / moving[1].sum())


def least_scale(moving: Moving) -> float:
    """Return the smallest scale that counts as the usual one does: in all, frame by frame, and far as well as near."""
    usual, least = _by_band(moving[1]), 1.0
    for scale in (A_STEP_DOWN, HALF):
        if scale not in moving or usual.sum() < ENOUGH_PEOPLE:
            break
        own = _by_band(moving[scale])
        gaps = (own - usual).sum(axis=1) / usual.sum()
        loses_a_band = (own.mean(axis=0) + STRAY_PEOPLE < BAND_KEEPS * usual.mean(axis=0)).any()
        if loses_a_band or not -MOST_LOST <= gaps.sum() <= MOST_GAINED or np.abs(gaps).sum() > MOST_SCATTER:
            break
        least = scale
    return least


def _by_band(people: Floats) -> Floats:
    return np.asarray(people.reshape(len(people), BANDS, -1).sum(axis=2))
