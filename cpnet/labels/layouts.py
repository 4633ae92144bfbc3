"""Which files of a data set belong together, told from their paths alone."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from cpnet.errors import UsageError
from cpnet.examples import FOLDS
from cpnet.labels.tools import TOOLS, Annotation
from cpnet.media.pictures import SUFFIXES


@dataclass(frozen=True)
class Entry:
    """An image of a data set, and where its labels are."""

    dataset: str
    image: str
    split: str | None
    labels: tuple[str, ...] = ()
    """Where the label file may be. Nowhere, for a picture that is known to hold no people."""
    key: str = ""
    roi: str | None = None
    scene: str | None = None
    fold: int | None = None
    annotation: Annotation | None = None
    """In place of `labels`: what a labelling tool's file says of it."""
    junk_xy: tuple[float, float] | None = None
    """A point that the label files hold, but that marks nobody."""
    is_unlabelled: bool = False


def _matches(pattern: str, paths: Sequence[str]) -> Iterator[re.Match[str]]:
    return filter(None, map(re.compile(pattern + r"\.(?:jpe?g|png)", re.IGNORECASE).fullmatch, paths))


def _shanghaitech(paths: Sequence[str]) -> Iterator[Entry]:
    for match in _matches(r"((.*)/(train|test)_data)/images/([^/]+)", paths):
        folder, root, split, stem = match.groups()
        part = re.search(r"part[ _-]?([ab])(?:_final)?$", root, re.IGNORECASE)
        dataset = f"shanghaitech-{part[1].lower()}" if part else PurePosixPath(root).name
        labels = tuple(f"{folder}/{spelling}/GT_{stem}.mat" for spelling in ("ground_truth", "ground-truth"))
        yield Entry(dataset, match[0], split.lower(), labels, "image_info.location")


def _ucf_qnrf(paths: Sequence[str]) -> Iterator[Entry]:
    for match in _matches(r"(.*/(train|test)/img_\d+)", paths):
        yield Entry("ucf-qnrf", match[0], match[2].lower(), (f"{match[1]}_ann.mat",), "annPoints")


def _ucf_cc_50(paths: Sequence[str]) -> Iterator[Entry]:
    matches = sorted(_matches(r"(.*/(\d+))", paths), key=lambda match: int(match[2]))
    for place, match in enumerate(matches):
        fold = 1 + place * FOLDS // len(matches)
        yield Entry("ucf-cc-50", match[0], None, (f"{match[1]}_ann.mat",), "annPoints", fold=fold)


def _worldexpo(paths: Sequence[str]) -> Iterator[Entry]:
    for match in _matches(r"(.*)/(train|test)_frame/(?:[^/]+/)?(([^/]{6})[^/]*)", paths):
        root, split, stem, scene = match.groups()
        folder = f"{root}/{split}_label/{scene}"
        labels = (f"{folder}/{stem}.mat",)
        yield Entry("worldexpo", match[0], split.lower(), labels, "point_position", f"{folder}/roi.mat", scene)


def _beijing_brt(paths: Sequence[str]) -> Iterator[Entry]:
    for match in _matches(r"(.*/(train|test))/frame/((\d+-\d{8})?[^/]*)", paths):
        folder, split, stem, camera_day = match.groups()
        labels = (f"{folder}/ground_truth/{stem}.mat",)
        yield Entry("beijing-brt", match[0], split.lower(), labels, "loc", scene=camera_day, junk_xy=(402.5, 702.5))


def _unlabelled(paths: Sequence[str]) -> Iterator[Entry]:
    return (replace(entry, dataset="unlabelled", is_unlabelled=True) for entry in _no_people(paths))


def _no_people(paths: Sequence[str]) -> Iterator[Entry]:
    return (Entry("no-people", path, "train") for path in paths if path.lower().endswith(SUFFIXES))


LAYOUTS: dict[str, Callable[[Sequence[str]], Iterator[Entry]]] = {
    "shanghaitech": _shanghaitech,
    "ucf-qnrf": _ucf_qnrf,
    "ucf-cc-50": _ucf_cc_50,
    "worldexpo": _worldexpo,
    "beijing-brt": _beijing_brt,
    # Never recognised by themselves, as they have no label files: unlabelled is not the same as empty.
    "no-people": _no_people,
    "unlabelled": _unlabelled,
}


def find_entries(root: str, paths: Sequence[str], layout: str | None = None) -> tuple[str, list[Entry]] | None:
    """The benchmark layout of the files `paths` under `root`, and its images."""
    if layout in TOOLS:
        return None
    if layout is not None:
        if layout not in LAYOUTS:
            raise UsageError(f"unknown format {layout!r}; choose from {', '.join([*LAYOUTS, *TOOLS])}")
        if entries := list(LAYOUTS[layout](paths)):
            return layout, entries
        raise UsageError(f"{root} holds no images in the {layout} layout")
    present = set(paths)
    candidates = {name: list(find(paths)) for name, find in LAYOUTS.items()}
    found = [name for name, entries in candidates.items() if any(present.intersection(e.labels) for e in entries)]
    if not found:
        return None
    if len(found) > 1:
        raise UsageError(f"{root} holds several data sets ({', '.join(found)}); name the folder of one")
    return found[0], candidates[found[0]]
