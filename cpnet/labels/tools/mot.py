"""MOTChallenge's gt/gt.txt: frame, track, left, top, width, height and then, if given, flag, class and visibility."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from cpnet.labels.tools.annotation import IGNORED, Annotation, agreed_names, load_lines, plain_label, reading

MIN_VISIBLE, CROWD = 0.25, 13
# Walking, riding and still people; then dummies, reflections and crowds. MOT15 has no classes, and writes -1.
CLASSES = dict.fromkeys(("1", "2", "7", "-1"), "person") | dict.fromkeys(("8", "12", "13"), IGNORED)
CLASSES |= dict.fromkeys(("3", "4", "5", "6"), "vehicle") | dict.fromkeys(("9", "10", "11"), "occluder")


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the frames that have rows, with numbers for labels; none if it is another file."""
    if posixpath.basename(name) != "gt.txt":
        return
    frames: dict[int, Annotation] = {}
    for number, line in enumerate(load_lines(content, name), start=1):
        if not (cells := re.split(r'"?\s*[,;\s]\s*"?', line.strip(' \t,;"')))[0]:
            continue
        with reading(where := f"{name}, line {number}"):
            frame, _, left, top, width, height, *rest = map(float, cells)
            # With ten columns, the last three are a position in the world.
            flag, label, visible = (*rest, 1)[:3] if len(rest) in (2, 3) else (rest[0] if rest else 1, -1, 1)
            annotation = frames.setdefault(int(frame), Annotation(f"../img1/{int(frame):06}", where, clip=name))
            if not 0 <= visible < MIN_VISIBLE or label == CROWD:
                # Its pixels are numbered from 1. Only walking people are flagged for scoring, but all are labelled.
                annotation.add_box(left - 1, top - 1, width, height, f"{label:g}", not flag and label in (1, -1))
    yield from frames.values()


def class_names(paths: Sequence[str], read_file: Callable[[str], bytes]) -> dict[str, str]:
    """Return MOTChallenge's classes, unless the export lists its own, as CVAT's does."""
    lists = {path: load_lines(read_file(path), path) for path in paths if path.endswith("gt/labels.txt")}
    named = {path: {str(n): plain_label(name) for n, name in enumerate(own, 1) if name} for path, own in lists.items()}
    return agreed_names(named) or CLASSES
