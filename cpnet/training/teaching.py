"""Distillation: a teacher's density map is kept with each image, for any number of students."""

from dataclasses import replace

import numpy as np

from cpnet.examples import Example
from cpnet.maps.boxes import Boxes
from cpnet.maps.grid import STRIDE
from cpnet.maps.packing import pack_density
from cpnet.media.pictures import Floats

# The box's own guess weighs as much as this many people in the teacher's map, so it stands where that is empty.
GUESS_WEIGHT = 0.1


def taught(example: Example, density: Floats) -> Example:
    """Give an example the teacher's map of it, and move the heads of body boxes to where the teacher sees them."""
    points_xy = example.points_xy
    if example.boxes and example.boxes.around == "bodies":
        points_xy = _heads_in(example.boxes, density)
    return replace(example, taught=pack_density(density), points_xy=points_xy)


def _heads_in(boxes: Boxes, density: Floats) -> Floats:
    heads_xy = boxes.heads_xy()
    for head_xy, corners, head_px in zip(heads_xy, boxes.corners, boxes.head_px, strict=True):
        left, top, right, bottom = np.rint(corners / STRIDE).astype(int)
        offsets = (np.mgrid[left:right, top:bottom].T.reshape(-1, 2) + 0.5) * STRIDE - head_xy
        # What lies far from the guess is more likely a neighbour's head.
        weights = density[top:bottom, left:right].ravel() * np.exp(
            -np.square(offsets / max(head_px, 1)).sum(axis=1) / 2
        )
        head_xy += weights @ offsets / (weights.sum() + GUESS_WEIGHT)
    return heads_xy
