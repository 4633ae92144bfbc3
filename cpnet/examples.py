"""Labelled images, and their split into training, validation and test."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from cpnet.density import Floats
from cpnet.errors import UsageError
from cpnet.images import Pixels, load_picture

SPLITS = ("train", "val", "test")
FOLDS = 5
VALIDATION_EVERY = 10


@dataclass(frozen=True, eq=False)
class Example:
    dataset: str
    name: str
    split: str | None
    """`train` or `test`, as the data set's authors divided it; None where folds decide."""
    image: bytes
    width: int
    height: int
    points_xy: Floats
    """The heads that lie in the image, in its pixels."""
    count: int
    """The labelled count, which scores use. As in published scores, it includes labels outside the image."""
    fold: int | None = None
    scene: str | None = None
    roi_xy: Floats | None = None
    """A polygon, outside which the image is blacked out."""

    def pixels(self) -> Pixels:
        pixels = load_picture(self.image, max_side=max(self.width, self.height)).pixels
        if self.roi_xy is not None:
            mask = Image.new("1", (self.width, self.height))
            ImageDraw.Draw(mask).polygon(self.roi_xy.ravel().tolist(), fill=1)
            pixels[~np.asarray(mask)] = 0
        return pixels


def select_split(examples: Sequence[Example], split: str, fold: int | None = None) -> list[Example]:
    """`val` is a tenth of each data set's training images, and `train` is the rest."""
    folded = {example.dataset for example in examples if example.fold is not None}
    if folded and fold not in range(1, FOLDS + 1):
        raise UsageError(f"{folded.pop()} is cross-validated: choose the test fold with --fold 1 to {FOLDS}")
    if fold is not None and not folded:
        raise UsageError("--fold was given, but the data has no folds")

    def is_test(example: Example) -> bool:
        return example.split == "test" if example.fold is None else example.fold == fold

    if split == "test":
        return [example for example in examples if is_test(example)]
    by_dataset = defaultdict(list)
    for example in examples:
        if not is_test(example):
            by_dataset[example.dataset].append(example)
    chosen = []
    for members in by_dataset.values():
        held_out = _held_out(members)
        chosen += [example for example in members if (example in held_out) == (split == "val")]
    return chosen


def _held_out(examples: list[Example]) -> set[Example]:
    """Whole scenes, spread evenly from the thinnest crowd to the densest."""
    several_scenes = len({example.scene for example in examples}) > 1
    groups = defaultdict(list)
    for example in examples:
        groups[example.scene if several_scenes else example.name].append(example)
    if len(groups) < 2:
        return set()
    ranked = sorted(groups.values(), key=lambda group: (np.mean([e.count for e in group]), group[0].name))
    first = min(VALIDATION_EVERY, len(ranked)) // 2
    return {example for group in ranked[first::VALIDATION_EVERY] for example in group}


def fingerprint(examples: Sequence[Example]) -> str:
    """A hash of the images, labels and splits, whatever their order or location."""
    digests = []
    for example in examples:
        digest = hashlib.sha256(example.image)
        digest.update(example.points_xy.tobytes())
        digest.update(b"" if example.roi_xy is None else example.roi_xy.tobytes())
        digest.update(repr((example.count, example.split, example.fold, example.scene)).encode())
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
