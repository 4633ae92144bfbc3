"""Signs that a frame cannot show a crowd, so that a covered lens does not read as an empty square."""

import hashlib

import numpy as np
from PIL import Image

from cpnet.media.pictures import Pixels

THUMBNAIL = (64, 48)
SAMPLED_ROWS = 4 * THUMBNAIL[1]
PRINT_SIZE, PRINT_NOISE, UNLIKE_SHARE = (8, 6), 10, 0.25
DARK_LEVEL = 24
FLAT_STEP = 2.0
# A burnt-in clock or camera name may fill the remainder.
MOST_OF_THE_FRAME = 95


def frame_flags(pixels: Pixels) -> tuple[str, ...]:
    """Flag a frame that cannot show a crowd.

    `dark`: nearly all of the frame is near black. `blank`: nearly all of it is featureless, or static.
    """
    rows = pixels[:: max(1, len(pixels) // SAMPLED_ROWS)]
    thumbnail = Image.fromarray(rows).convert("L").resize(THUMBNAIL, Image.Resampling.BOX)
    grey = np.asarray(thumbnail, np.float32)
    flags = []
    if np.percentile(grey, MOST_OF_THE_FRAME) < DARK_LEVEL:
        flags.append("dark")
    if np.percentile(np.hypot(*np.gradient(grey)), MOST_OF_THE_FRAME) < FLAT_STEP or _is_static(pixels):
        flags.append("blank")
    return tuple(flags)


def _is_static(pixels: Pixels) -> bool:
    """In any real scene, pixels near each other are more alike than pixels far apart. In static they are not."""
    rows = pixels[:: max(1, len(pixels) // THUMBNAIL[1]), :, 1].astype(np.float32)
    if rows.shape[1] < THUMBNAIL[0]:
        return False
    near = np.abs(rows[:, 3:] - rows[:, :-3]).mean()
    far = np.abs(rows - np.roll(rows, (len(rows) // 2, rows.shape[1] // 3), axis=(0, 1))).mean()
    return bool(near > 0.95 * far)


def view_print(pixels: Pixels) -> bytes:
    """A few grey levels that tell one camera's view from another's, and show nobody."""
    rows = pixels[:: max(1, len(pixels) // SAMPLED_ROWS)]
    return Image.fromarray(rows).convert("L").resize(PRINT_SIZE, Image.Resampling.BOX).tobytes()


def are_different_views(first: bytes, second: bytes) -> bool:
    """Compare two frames of one moment by their prints. Another encoding or brightness is the same view."""
    one, other = (levels - levels.mean() for levels in (np.frombuffer(own, np.uint8) for own in (first, second)))
    unexplained = np.square(one - other).mean()
    return bool(unexplained > max(PRINT_NOISE**2, UNLIKE_SHARE * (one.var() + other.var())))


def frame_hash(pixels: Pixels) -> str:
    """Hash the pixels. A live sensor's noise changes the hash; a frozen feed does not."""
    return hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False).hexdigest()[:16]
