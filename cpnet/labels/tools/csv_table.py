"""A CSV file with a row for each head. A row without x and y says that its image holds nobody."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from cpnet.errors import UsageError
from cpnet.labels.tools.annotation import Annotation, reading

SYNONYMS = dict.fromkeys(("file", "filename", "file name", "image name", "image path", "path"), "image")
HEADER_LINES = 10


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the labelled images of a CSV file; none if it has no `image`, `x` and `y` columns."""
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from None
    if not (header := _header(lines, name)):
        return
    skipped, delimiter, columns = header
    rows = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    numbers = _Numbers()
    images: dict[str, Annotation] = {}
    for cells in rows:
        row = dict(zip(columns, (cell.strip() for cell in cells), strict=False))
        if not any(row.values()) or _columns(cells) == columns:
            continue
        with reading(where := f"{name}, line {skipped + rows.line_num}"):
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than the header; a decimal comma needs semicolons between cells")
            if not row.get("image"):
                raise ValueError("it names no image")
            path = unicodedata.normalize("NFKC", row["image"]).replace("\\", "/")
            annotation = images.setdefault(path, Annotation(path, where, camera=row.get("camera") or None))
            if row.get("width") and row.get("height"):
                annotation.size = (round(numbers.parse(row["width"])), round(numbers.parse(row["height"])))
            if row["x"] or row["y"]:
                annotation.add(numbers.parse(row["x"]), numbers.parse(row["y"]), row.get("label"))
    yield from images.values()


def _header(lines: list[str], name: str) -> tuple[int, str, list[str]] | None:
    """The number of lines up to the header, its delimiter and its columns."""
    for number, line in enumerate(islice(lines, HEADER_LINES), start=1):
        for delimiter in ",;\t":
            columns = _columns(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if {"image", "x", "y"} <= set(columns):
                if twice := [column for column in ("image", "x", "y") if columns.count(column) > 1]:
                    raise UsageError(f"{name}, line {number}: two columns could be `{twice[0]}`; remove one")
                return number, delimiter, columns
    return None


def _columns(cells: list[str]) -> list[str]:
    names = (cell.strip().casefold().replace("_", " ") for cell in cells)
    return [SYNONYMS.get(name, name) for name in names]


class _Numbers:
    """Takes a decimal point or a decimal comma, but only one of them in a file."""

    def __init__(self) -> None:
        self._marks: set[str] = set()

    def parse(self, text: str) -> float:
        if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text):
            raise ValueError(f"{text!r} is not a number of pixels; write it without units or thousands separators")
        self._marks |= set(text) & set(".,")
        if len(self._marks) > 1:
            raise ValueError(f"{text} mixes decimal points and commas with earlier lines; remove thousands separators")
        return float(text.replace(",", "."))
