"""YOLO's text files, one for each image. A row is a class's number and a box or an outline, in shares of the image."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

import yaml

from cpnet.errors import UsageError, describe
from cpnet.labels.tools.annotation import Annotation, agreed_names, load_lines, plain_label, reading

FIRST_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*(\d+(\.0*)?([ \t]+[\d.,eE+-]+){4}|\Z)")
NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the file's labelled image, with numbers for labels; none if it is other text."""
    # A UTF-16 file is recognised too, so that it is refused and not passed over.
    if name.endswith("gt/gt.txt") or not FIRST_ROW.match(content.replace(b"\0", b"").removeprefix(b"\xff\xfe")):
        return
    image = re.sub(r"(^|/)labels/", r"\1images/", posixpath.splitext(name)[0])
    annotation = Annotation(image, name, in_shares=True)
    for number, line in enumerate(load_lines(content, name), start=1):
        if line.strip():
            with reading(f"{name}, line {number}"):
                _add(annotation, *map(float, line.split()))
    yield annotation


def _add(annotation: Annotation, label: float, *numbers: float) -> None:
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("a row is a class and then a box's x, y, width and height, or an outline's corners")
    if max(numbers) > 1.5:
        raise ValueError("YOLO's coordinates are shares of the image, from 0 to 1")
    if len(numbers) > 4:
        annotation.add_outline(numbers, f"{label:g}")
    else:
        x, y, width, height = numbers
        annotation.add_box(x - width / 2, y - height / 2, width, height, f"{label:g}")


def class_names(paths: Sequence[str], read_file: Callable[[str], bytes]) -> dict[str, str]:
    """Find what the classes' numbers stand for, in a data set's YAML file or list of names."""
    found = {}
    for path in paths:
        names: list[str] | dict[int, str] | None = None
        if posixpath.basename(path) in NAME_LISTS:
            names = load_lines(read_file(path), path)
        elif path.lower().endswith((".yaml", ".yml")):
            names = _listed(read_file(path), path)
        if names:
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            found[path] = {str(number): name for number, text in numbered if (name := plain_label(str(text)))}
    return agreed_names(found)


def _listed(content: bytes, name: str) -> list[str] | dict[int, str] | None:
    try:
        settings = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise UsageError(f"{name}: {describe(error)}") from None
    if not isinstance(settings, dict):
        return None
    if "kpt_shape" in settings:
        raise UsageError(f"{name} is of a pose data set, whose rows cannot be told from outlines; export boxes")
    names = settings.get("names")
    return names if isinstance(names, list | dict) else None
