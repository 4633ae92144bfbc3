"""A density map as a small file, to be kept beside its picture."""

import io

import numpy as np
from PIL import Image

from cpnet.media.pictures import Floats, encoded

# Square roots in 8 bits: the steps are fine where a thin crowd's values lie, and reach two people a cell.
LEVELS_PER_ROOT = 180


def pack_density(density: Floats) -> bytes:
    """Encode a map as a PNG file."""
    levels = np.rint(np.sqrt(density) * LEVELS_PER_ROOT).clip(max=255)
    return encoded(Image.fromarray(levels.astype(np.uint8)), "PNG")


def unpack_density(content: bytes) -> Floats:
    """Decode what `pack_density` gave."""
    return np.square(np.asarray(Image.open(io.BytesIO(content)), np.float32) / LEVELS_PER_ROOT)
