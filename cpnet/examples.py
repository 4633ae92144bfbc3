"""Labelled images, and their split into training, validation and test."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import SupportsBytes

import numpy as np
from numpy.typing import NDArray

from cpnet.errors import UsageError
from cpnet.maps.boxes import Boxes
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Pixels, load_picture

SPLITS = ("train", "val", "test")
FOLDS = 5
VALIDATION_EVERY = 10


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled image."""

    dataset: str
    name: str
    split: str | None
    """`train` or `test`, as the data set's authors divided it; None where folds decide, or where nobody did."""
    image: SupportsBytes
    """The picture file's bytes, or something that fetches them."""
    width: int
    height: int
    points_xy: Floats
    """The heads that lie in the image, in its pixels."""
    count: int
    """The labelled count, which scores use. As in published scores, it includes labels outside the image."""
    digest: str
    """Of the original file, by which a model knows the images that it was trained on."""
    _: KW_ONLY
    fold: int | None = None
    camera: str | None = None
    scene: str | None = None
    """A scene, clip or camera-day: images that are too alike to be split."""
    region: Region | None = None
    """The part that is counted. Heads outside it are in neither `points_xy` nor `count`."""
    boxes: Boxes | None = None
    """One for each of `points_xy`, where people were labelled with boxes."""
    ignored: Region | None = None
    """The part whose people nobody has marked. The network sees it, but neither the loss nor a score does."""
    taught: bytes | None = None
    """A teacher's density map of the whole image, packed."""

    @property
    def is_count_only(self) -> bool:
        """Whether its label is a bare number, which can score a model but not train one."""
        return self.is_undivided and self.count > len(self.points_xy)

    @property
    def is_unlabelled(self) -> bool:
        """Whether all of it is ignored."""
        return self.ignored is not None and bool(self.ignored.shape.area == 1)

    @property
    def is_undivided(self) -> bool:
        """Whether it is of one's own labels, which no benchmark has put in a split."""
        return not (self.split or self.fold)

    def pixels(self) -> Pixels:
        """Decode the image, as (height, width, 3) uint8 RGB."""
        return load_picture(bytes(self.image), max_side=max(self.width, self.height)).pixels

    def seen(self) -> tuple[Pixels, Floats]:
        """What the network sees of the image, and the heads in those pixels."""
        if not self.region:
            return self.pixels(), self.points_xy
        corner = np.array(self.region.box(self.width, self.height)[:2], np.float32)
        return self.region.cut(self.pixels()), self.points_xy - corner

    def within(self, region: Region) -> "Example":
        """Restrict it to a region, dropping the heads outside. A bare count is taken to be of that region."""
        return replace(self._keeping(region.holds(self.points_xy, self.width, self.height)), region=region)

    def ignoring(self, region: Region) -> "Example":
        """Leave a part out of the loss and the scores, with the heads in it."""
        return replace(self._keeping(~region.holds(self.points_xy, self.width, self.height)), ignored=region)

    def _keeping(self, kept: NDArray[np.bool_]) -> "Example":
        boxes = self.boxes and Boxes(self.boxes.corners[kept], self.boxes.around)
        count = self.count if self.is_count_only else int(kept.sum())
        return replace(self, points_xy=self.points_xy[kept], boxes=boxes, count=count)


def select_split(examples: Sequence[Example], split: str, fold: int | None = None) -> list[Example]:
    """Pick a split's examples. `val` is a tenth of each data set's training images, and `train` is the rest.

    Labels that nobody has divided serve whichever purpose they are given for.
    """
    folded = {example.dataset for example in examples if example.fold is not None}
    if folded and fold not in range(1, FOLDS + 1):
        raise UsageError(f"{folded.pop()} is cross-validated: choose the test fold with --fold 1 to {FOLDS}")
    if fold is not None and not folded:
        raise UsageError("--fold was given, but the data has no folds")

    def is_test(example: Example) -> bool:
        return example.split == "test" if example.fold is None else example.fold == fold

    if split == "test":
        return [example for example in examples if is_test(example) or example.is_undivided]
    by_dataset = defaultdict(list)
    for example in examples:
        if not is_test(example):
            # A camera-day may be spread over several rounds of labelling.
            by_dataset["" if example.is_undivided else example.dataset].append(example)
    chosen = []
    for members in by_dataset.values():
        held_out = _held_out([example for example in members if not example.is_unlabelled])
        chosen += [example for example in members if (example in held_out) == (split == "val")]
    return chosen


def _held_out(examples: list[Example]) -> set[Example]:
    """Whole scenes, spread evenly from the thinnest crowd to the densest."""
    groups = defaultdict(list)
    for example in examples:
        groups[example.scene or example.name].append(example)
    if len(groups) < 2:
        return set()
    ranked = sorted(groups.values(), key=lambda group: (np.mean([e.count for e in group]), group[0].name))
    first = min(VALIDATION_EVERY, len(ranked)) // 2
    held_out = {example for group in ranked[first::VALIDATION_EVERY] for example in group}
    smallest = min(ranked, key=len)
    return held_out if 2 * len(held_out) <= len(examples) else set(smallest)


def fingerprint(examples: Sequence[Example]) -> str:
    """A hash of the images, labels and splits, whatever their order or location."""
    digests = []
    for example in examples:
        digest = hashlib.sha256(f"{example.digest} {example.width} {example.height}".encode())
        digest.update(example.points_xy.tobytes())
        digest.update(repr((example.count, example.split, example.fold, example.scene, example.region)).encode())
        if example.boxes or example.ignored or example.taught:
            digest.update(repr((example.boxes and example.boxes.corners.tolist(), example.ignored)).encode())
            digest.update(example.taught or b"")
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
