"""The public data behind the bundled models: which images of each set are used, and how often."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from cpnet.errors import UnreadableError, UsageError
from cpnet.examples import Example
from cpnet.labels.convert import make_example
from cpnet.labels.layouts import Entry
from cpnet.labels.people import Meaning
from cpnet.maps.regions import FRAME, Region
from cpnet.media.pictures import DEFAULT_MAX_SIDE, encoded
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.bundle.composites import COMPOSITES
from pipelines.datasets.inventory import read_file, take_inventory

log = logging.getLogger(__name__)
COMPACT_QUALITY = 80
BODIES = Meaning("person", "bodies")

# Many of their points lie on bare ground.
MISLABELLED = {"shanghaitech-b": ("IMG_108",), "beijing-brt": ("1-20170419103708", "1-20170419103726")}


@dataclass(frozen=True)
class Source:
    """A part of a public data set."""

    folder: str
    """Under the folder that holds all the sets."""
    layout: str
    share: float
    """Of all pictures that go into crops."""
    uses: Callable[[Entry], bool] = lambda _: True
    meaning: Meaning = Meaning()  # noqa: RUF009 (it is frozen)
    max_side: int = 800
    labels_all: bool = True
    """Otherwise people in the background are often unmarked, so only what is near a box can be trusted."""
    is_taught: bool = True
    pasted_on: str | None = None
    """Another source. This one's people are cut out, and pasted on that one's training pictures."""


def _number(entry: Entry) -> int:
    return int(re.findall(r"\d+", Path(entry.image).stem)[-1])


def _has_people(entry: Entry) -> bool:
    return bool(entry.annotation and entry.annotation.boxed)


def _is_voc(entry: Entry) -> bool:
    return Path(entry.image).stem.isdigit()


def is_held_out_empty(entry: Entry) -> bool:
    """Tell whether it is one of the VOC photographs without people that are kept for scoring."""
    return _is_voc(entry) and not _has_people(entry) and _number(entry) % 11 < 2


def is_mislabelled(example: Example) -> bool:
    """Tell whether it is a training image whose labels are known to be wrong."""
    return Path(example.name).stem in MISLABELLED.get(example.dataset, ())


def _is_training_empty(entry: Entry) -> bool:
    return _is_voc(entry) and not _has_people(entry) and not is_held_out_empty(entry)


def _is_varied_scut(entry: Entry) -> bool:
    """Part A's frames are nearly copies of one another."""
    return "PartA" not in entry.image or _number(entry) % 8 == 0


SOURCES = {
    "shanghaitech-a": Source("shanghaitech/part_A_final", "shanghaitech", 0.23, max_side=DEFAULT_MAX_SIDE),
    "shanghaitech-b": Source("shanghaitech/part_B_final", "shanghaitech", 0.23, max_side=DEFAULT_MAX_SIDE),
    "scut-head": Source("scut", "voc", 0.1, _is_varied_scut, Meaning("head", "heads")),
    "beijing-brt": Source("brt", "beijing-brt", 0.04, lambda entry: entry.split == "train"),
    "voc-people": Source("voc", "voc", 0.18, lambda e: _is_voc(e) and _has_people(e), BODIES, labels_all=False),
    "voc-empty": Source("voc", "voc", 0.12, _is_training_empty, BODIES),
    # At their own size, its people are too small even for the teacher.
    "hit-uav": Source("uav/normal_xml", "voc", 0.03, lambda e: _number(e) % 4 == 0, BODIES, is_taught=False),
    "coco": Source("coco", "coco", 0.03, meaning=BODIES),
    "bsds500": Source("bsds/BSDS500/data/images", "unlabelled", 0.03),
    "no-people": Source("empty/train", "no-people", 0.02, max_side=1024),
    COMPOSITES: Source("coco/panoptic_segmentation", "coco", 0.05, is_taught=False, pasted_on="voc-empty"),
}


def examples_of(name: str, data: str) -> Iterator[Example]:
    """Read a source's training images from the folder `data`, in which each set lies as it was published."""
    source = SOURCES[name]
    inventory = take_inventory(storage.canonical(f"{data}/{source.folder}"), source.layout, source.meaning)

    def convert(entry: Entry) -> Example | None:
        try:
            own = replace(entry, dataset=name)
            example, _ = make_example(own, inventory.name(entry.image), read_file, source.max_side, _place)
        except (UnreadableError, UsageError) as error:
            log.warning(f"Dropped {entry.image}: {error}")
            return None
        return example if example.split == "test" else _for_training(example, source)

    tested = set()
    # Test images are read, first, only to know their copies.
    entries = sorted(filter(source.uses, inventory.entries), key=lambda entry: (entry.split != "test", entry.image))
    for example in filter(None, map_in_threads(convert, entries)):
        if example.split == "test":
            tested.add(example.digest)
        elif example.digest not in tested:
            yield example


def _place(entry: Entry, _: object) -> tuple[None, str | None]:
    return None, entry.scene


def _for_training(example: Example, source: Source) -> Example:
    if source.max_side < DEFAULT_MAX_SIDE:
        # Compact, all the sets together travel to a rented GPU in a minute.
        example = replace(example, image=encoded(Image.fromarray(example.pixels()), "WEBP", quality=COMPACT_QUALITY))
    if example.boxes and not source.labels_all:
        margins = np.outer(example.boxes.head_px, [-1, -1, 1, 1])
        near = (example.boxes.corners + margins) / np.tile([example.width, example.height], 2)
        example = example.ignoring(Region.of(FRAME - shapely.union_all(shapely.box(*near.T))))
    return replace(example, split="train")
