"""One's own labels: finds a labelling tool's exports among a folder's files, and the images that they mean."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from cpnet.errors import UsageError
from cpnet.labels.layouts import Entry
from cpnet.labels.people import Meaning, pick_people
from cpnet.labels.tools import TOOLS, Annotation
from cpnet.media.pictures import SUFFIXES, load_picture

MODEL_LABELLED = "model-labelled"
"""The start of the names of files of uncorrected predictions, which are never taken for labels."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
UNSAFE_IN_UPLOAD = re.compile(r"[^-\w.]")
Exports = dict[str, list[tuple[str, Annotation]]]
"""By tool, each labelled image with the folder of the file that labels it."""


@dataclass(frozen=True)
class Exported:
    """A labelling tool's exports, matched with the images."""

    tool: str
    entries: list[Entry]
    unlabelled: list[str]
    without_image: list[Annotation]
    notes: list[str]
    """What was taken to be meant, where the files do not say."""


def find_exported_labels(
    root: str,
    label_files: Sequence[str],
    paths: Sequence[str],
    read: Callable[[str], bytes],
    tool: str | None,
    meaning: Meaning,
) -> Exported | None:
    """Read the exports among `label_files`, and match them with the images among `paths`. None if there is none."""
    if not (found := _read_exports(root, label_files, read, tool)):
        return None
    if len(found) > 1:
        raise UsageError(
            f"{root} holds labels in several formats ({', '.join(found)}); choose one with `prepare --format`"
        )
    ((tool, exports),) = found.items()
    if class_names := TOOLS[tool].class_names:
        names = class_names(paths, read)
        for _, annotation in exports:
            annotation.shapes = [s._replace(label=names.get(s.label, s.label)) for s in annotation.shapes]
    images = _Images([path for path in paths if path.lower().endswith(SUFFIXES)])
    matched: dict[str, Annotation] = {}
    without_image = []
    for folder, annotation in exports:
        if not (image := images.meant_by(annotation, folder)):
            without_image += [] if annotation.may_be_missing else [annotation]
        elif earlier := matched.get(image):
            raise UsageError(f"{image} is labelled twice ({earlier.where}; {annotation.where}); keep one")
        else:
            matched[image] = annotation

    paths_by_place = {own.where: path for path, own in matched.items()}

    def aspect_of(annotation: Annotation) -> float:
        picture = load_picture(read(paths_by_place[annotation.where]))
        return picture.height / picture.width

    people, notes = pick_people(list(matched.values()), meaning, aspect_of) if matched else ([], [])
    dataset = posixpath.basename(root)
    entries = [Entry(dataset, image, None, annotation=own) for image, own in zip(matched, people, strict=True)]
    return Exported(tool, entries, [path for path in images.paths if path not in matched], without_image, notes)


def _read_exports(root: str, paths: Sequence[str], read: Callable[[str], bytes], tool: str | None) -> Exports:
    def read_as(names: Iterable[str]) -> Exports:
        found = defaultdict(list)
        for path, name in product(paths, names):
            if path.lower().endswith(TOOLS[name].suffixes) and not posixpath.basename(path).startswith(MODEL_LABELLED):
                for annotation in TOOLS[name].read(read(path), path.removeprefix(f"{root}/")):
                    found[name].append((posixpath.dirname(path), annotation))
        return found

    if tool:
        return read_as([tool])
    found = read_as(TOOLS.keys() - {"counts"})
    shapes = {name: [s for _, annotation in found[name] for s in annotation.shapes] for name in TOOLS if name in found}
    # Any empty text file could be YOLO's. Points say more than boxes, and boxes more than counts.
    marking = [name for name in shapes if shapes[name] or name != "yolo"]
    if any(shape.is_point for own in shapes.values() for shape in own):
        marking = [name for name in marking if not shapes[name] or any(shape.is_point for shape in shapes[name])]
    return {name: found[name] for name in marking} or read_as(["counts"])


class _Images:
    """Exports name images as they lay on another machine, so the longest matching end of a path decides."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self._by_name: dict[str, list[str]] = defaultdict(list)
        folders = {tuple(_parts(path)[:-1]) for path in paths}
        self._folder_ends = {folder[start:] for folder in folders for start in range(len(folder))}
        for path in paths:
            name = _parts(path)[-1]
            for key in {name, posixpath.splitext(name)[0], UNSAFE_IN_UPLOAD.sub("", name.replace(" ", "_"))}:
                self._by_name[key].append(path)

    def meant_by(self, annotation: Annotation, folder: str) -> str | None:
        named = _parts(annotation.image)
        candidates = self._by_name.get(named[-1]) or self._by_name.get(UPLOAD_PREFIX.sub("", named[-1]), [])
        beside = _parts(f"{folder}/{annotation.image}")
        # Cameras, sequences and splits often hold files of the same names, so a folder that is there is binding.
        folders = tuple((beside if named[0] == ".." else named)[:-1])
        if end := next((folders[n:] for n in range(len(folders)) if folders[n:] in self._folder_ends), None):
            candidates = [path for path in candidates if tuple(_parts(path)[-1 - len(end) : -1]) == end]

        def fit(path: str) -> tuple[bool, int, int]:
            parts = _parts(path)
            shared_end = len(posixpath.commonprefix([parts[::-1], named[::-1]]))
            return parts == beside, shared_end, len(posixpath.commonprefix([parts, _parts(folder)]))

        ranked = sorted(candidates, key=fit, reverse=True)
        if len(ranked) > 1 and fit(ranked[0]) == fit(ranked[1]):
            raise UsageError(f"{annotation.where}: {annotation.image} could be {ranked[0]} or {ranked[1]}")
        return ranked[0] if ranked else None


def _parts(path: str) -> list[str]:
    return posixpath.normpath(unicodedata.normalize("NFKC", path).casefold().replace("\\", "/")).split("/")
