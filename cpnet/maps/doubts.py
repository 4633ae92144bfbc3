"""Signs that a frame may hold more people than the model can see."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from cpnet.maps.grid import STRIDE
from cpnet.media.pictures import Floats, Pixels

BLURRED, WASHED_OUT, DISTANT, GRANULAR = DOUBTS = ("blurred", "washed_out", "distant", "granular")
SAMPLED_ROWS, LEAST_SIDE_PX = 48, 32
# The contrast across two pixels, as a share of that across eight, in a frame about 1,000 pixels wide.
BLURRED_BELOW, GRAINY_ABOVE = 0.15, 0.3
LEAST_RANGE, WHITE, GLARE_SHARE = 40, 250, 0.6
BLOCK_CELLS = 4
CRAMPED_PX2 = 55
PATCHES, PATCH_PX, GRAIN_STEP = 12, 16, 24
HALF_THE_FRAME, NEARLY_ALL = 0.5, 0.88
# Real crowds that are so grainy seldom leave each person as many pixels.
SPARSE_PX2 = 600


def doubts(pixels: Pixels, density: Floats) -> tuple[str, ...]:
    """Flag a frame whose count may be far too low, from its pixels and its (rows, columns) people per cell."""
    grey = pixels[..., 1]
    if min(grey.shape) < LEAST_SIDE_PX:
        return (DISTANT,)
    rows = grey[:: max(1, len(grey) // SAMPLED_ROWS)].astype(np.float32)
    unit = max(1, round(max(grey.shape) / 1000))
    fine, coarse = (np.square(rows[:, step:] - rows[:, :-step]).sum() for step in (2 * unit, 8 * unit))
    darkest, brightest = np.percentile(rows[:, ::8], [1, 99])
    found = {
        BLURRED: fine < BLURRED_BELOW * coarse,
        WASHED_OUT: brightest - darkest < LEAST_RANGE or (rows > WHITE).mean() > GLARE_SHARE,
        DISTANT: _is_cramped(density),
        GRANULAR: fine > GRAINY_ABOVE * coarse and _is_granular(grey, float(density.sum())),
    }
    return tuple(flag for flag, holds in found.items() if holds)


def _is_cramped(density: Floats) -> bool:
    """Whether the average person has so few pixels that heads run together."""
    means = np.asarray(Image.fromarray(density).reduce(BLOCK_CELLS))
    return bool(np.square(means).sum() * CRAMPED_PX2 > means.sum() * STRIDE**2)


def _is_granular(grey: Pixels, count: float) -> bool:
    """A crowd that is too far away to resolve looks like gravel: strong, fine contrast in every direction."""
    windows = sliding_window_view(grey, (PATCH_PX, PATCH_PX))
    down, across = (np.linspace(0, places - 1, PATCHES).astype(int) for places in windows.shape[:2])
    patches = windows[down[:, None], across].astype(np.float32)
    corner, right, below = patches[..., :-2, :-2], patches[..., :-2, 2:], patches[..., 2:, :-2]
    steps = np.array([right - corner, below - corner, patches[..., 2:, 2:] - corner, right - below])
    weakest = np.sqrt(np.square(steps).mean(axis=(3, 4)).min(axis=0))
    share = np.mean(weakest > np.maximum(GRAIN_STEP, 0.8 * patches.std(axis=(2, 3))))
    return bool(share > NEARLY_ALL or (share > HALF_THE_FRAME and count * SPARSE_PX2 < share * grey.size))
