"""The cells of a density map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

STRIDE = 4
"""Pixels per density cell, along each axis."""


@dataclass(frozen=True)
class Grid:
    """Cells laid over a frame. The last row and column may be cut short by its edge."""

    width: int
    height: int
    cell: int = STRIDE

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return -(-self.height // self.cell), -(-self.width // self.cell)

    def edges(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the edges of the columns and of the rows, from 0 to 1."""
        x, y = (np.append(np.arange(0, length, self.cell), length) / length for length in (self.width, self.height))
        return x, y
