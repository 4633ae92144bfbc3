"""Boxes around heads or bodies, as (n, 4) arrays of left, top, right and bottom in pixels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cpnet.media.pictures import Floats

type Boxed = Literal["heads", "bodies"]
# As shares of a body box's shorter side, measured on PASCAL VOC 2007's people whose heads have a box too.
HEAD_SIZE, HEAD_DEPTH = 0.38, 0.23


@dataclass(frozen=True, eq=False)
class Boxes:
    """One box for each of an image's people. A person who was marked by a point has a box of no size."""

    corners: Floats
    around: Boxed

    @property
    def head_px(self) -> Floats:
        """About how wide each head is."""
        sides = self.corners[:, 2:] - self.corners[:, :2]
        return np.asarray(sides.mean(axis=1) if self.around == "heads" else HEAD_SIZE * sides.min(axis=1))

    def heads_xy(self) -> Floats:
        """Return where each head most likely is."""
        heads_xy = (self.corners[:, :2] + self.corners[:, 2:]) / 2
        if self.around == "bodies":
            heads_xy[:, 1] = self.corners[:, 1] + self.head_px * HEAD_DEPTH / HEAD_SIZE
        return heads_xy
