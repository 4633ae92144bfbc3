"""One's own labels: finds a labelling tool's exports among a folder's files, and the images that they mean."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from cpnet.errors import UsageError
from cpnet.labels.layouts import Entry
from cpnet.labels.tools import TOOLS, Annotation
from cpnet.media.pictures import SUFFIXES

MODEL_LABELLED = "model-labelled"
"""The start of the names of files of uncorrected predictions, which are never taken for labels."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


@dataclass(frozen=True)
class Exported:
    """A labelling tool's exports, matched with the images."""

    tool: str
    entries: list[Entry]
    unlabelled: list[str]
    without_image: list[Annotation]


def find_exported_labels(
    root: str,
    label_files: Sequence[str],
    paths: Sequence[str],
    read: Callable[[str], bytes],
    tool: str | None,
    label: str | None,
) -> Exported | None:
    """Read the exports among `label_files`, and match them with the images among `paths`. None if there is none."""
    found: dict[str, list[tuple[str, Annotation]]] = defaultdict(list)
    for path in label_files:
        for name, (suffixes, reader) in TOOLS.items():
            is_labels = path.lower().endswith(suffixes) and not posixpath.basename(path).startswith(MODEL_LABELLED)
            if is_labels and tool in (None, name):
                for annotation in reader(read(path), path.removeprefix(f"{root}/")):
                    found[name].append((posixpath.dirname(path), annotation))
    if not found:
        return None
    if len(found) > 1:
        raise UsageError(
            f"{root} holds labels in several formats ({', '.join(found)}); choose one with `prepare --format`"
        )
    ((tool, exports),) = found.items()
    _check_classes([annotation for _, annotation in exports], label)
    images = _Images([path for path in paths if path.lower().endswith(SUFFIXES)])
    entries: dict[str, Entry] = {}
    without_image = []
    for folder, annotation in exports:
        if not (image := images.meant_by(annotation, folder)):
            without_image.append(annotation)
        elif (earlier := entries.get(image)) and earlier.annotation:
            raise UsageError(f"{image} is labelled twice ({earlier.annotation.where}; {annotation.where}); keep one")
        else:
            entries[image] = Entry(posixpath.basename(root), image, None, annotation=_heads(annotation, label))
    return Exported(tool, list(entries.values()), [path for path in images.paths if path not in entries], without_image)


def _check_classes(exports: list[Annotation], label: str | None) -> None:
    classes = sorted({name for annotation in exports for name in annotation.classes})
    if label is None and len(classes) > 1:
        raise UsageError(
            f"the points have several labels ({', '.join(classes)}); say which marks heads with `prepare --label`"
        )
    if label is not None and label.casefold() not in classes:
        raise UsageError(f"no point has the label {label!r}; the labels are {', '.join(classes)}")


def _heads(annotation: Annotation, label: str | None) -> Annotation:
    if annotation.other_shapes and not annotation.points_xy and label is None:
        raise UsageError(
            f"{annotation.where}: {annotation.image} has shapes but no points; mark heads as points, "
            "or name their label with `prepare --label` if it really holds nobody"
        )
    wanted = [label is None or name == label.casefold() for name in annotation.classes]
    return replace(annotation, points_xy=list(compress(annotation.points_xy, wanted)))


class _Images:
    """Exports name images as they lay on another machine, so the longest matching end of a path decides."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._folders = {_parts(path)[-2] for path in paths}
        for path in paths:
            name = _parts(path)[-1]
            for key in {name, posixpath.splitext(name)[0], name.replace(" ", "_")}:
                self._by_name[key].append(path)

    def meant_by(self, annotation: Annotation, folder: str) -> str | None:
        named = _parts(annotation.image)
        candidates = self._by_name.get(named[-1]) or self._by_name.get(UPLOAD_PREFIX.sub("", named[-1]), [])
        if len(named) > 1 and named[-2] in self._folders:  # Cameras' folders often hold files of the same names.
            candidates = [path for path in candidates if _parts(path)[-2] == named[-2]]
        beside = _parts(f"{folder}/{annotation.image}")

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
