"""The small grey copy of a frame that a profile looks at, and the blocks that it shares with the density."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cpnet.media.pictures import Floats, Pixels

ROWS, COLUMNS, BLOCK_PX = 48, 64, 6
SIZE = (COLUMNS * BLOCK_PX, ROWS * BLOCK_PX)
TINTED_LEVELS = 3
OTHER_BRIGHTNESS = 1.8


@dataclass(frozen=True)
class Light:
    """How a frame is lit."""

    level: float
    is_tinted: bool
    """Under infrared light, it is not."""

    def is_like(self, other: "Light") -> bool:
        """Tell whether one view would show the same edges under both."""
        dimmer, brighter = sorted([self.level + 1, other.level + 1])
        return self.is_tinted == other.is_tinted and brighter < OTHER_BRIGHTNESS * dimmer


@dataclass(frozen=True)
class Glimpse:
    """A frame at one small size, whatever its own."""

    grey: Pixels
    light: Light

    @classmethod
    def of(cls, pixels: Pixels) -> "Glimpse":
        """Shrink (height, width, 3) pixels."""
        height, width, _ = pixels.shape
        green = np.ascontiguousarray(pixels[:: max(1, height // SIZE[1]), :: max(1, width // SIZE[0]), 1])
        few = pixels[:: max(1, height // 16), :: max(1, width // 16)].astype(np.float32)
        light = Light(float(few.mean()), bool(np.abs(few[..., 0] - few[..., 2]).mean() > TINTED_LEVELS))
        return cls(np.asarray(Image.fromarray(green).resize(SIZE, Image.Resampling.BOX)), light)

    def textures(self, blocks: NDArray[np.intp] | slice = slice(None)) -> Floats:
        """(blocks, pixels of a block): the grey levels, less each block's mean."""
        tiles = self.grey.reshape(ROWS, BLOCK_PX, COLUMNS, BLOCK_PX).swapaxes(1, 2).reshape(ROWS * COLUMNS, -1)
        levels = tiles[blocks].astype(np.float32)
        return np.asarray(levels - levels.mean(axis=1, keepdims=True))


@lru_cache(maxsize=16)
def block_of_cells(rows: int, columns: int) -> NDArray[np.intp]:
    """For each cell of a density map, the number of the block that holds its middle."""
    down, across = (
        ((np.arange(n) + 0.5) * blocks / n).astype(np.intp) for n, blocks in ((rows, ROWS), (columns, COLUMNS))
    )
    return np.asarray(down[:, None] * COLUMNS + across)


def people_by_block(density: Floats) -> Floats:
    """Add up a density map into ROWS x COLUMNS blocks, flat."""
    return np.bincount(block_of_cells(*density.shape).ravel(), density.ravel(), ROWS * COLUMNS).astype(np.float32)
