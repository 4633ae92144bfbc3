"""CSV files: a row for each person, as a point or a box, or a row for each image with its count."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

from cpnet.errors import UsageError
from cpnet.labels.tools.annotation import Annotation, load_lines, reading

SYNONYMS = {
    spelling: column
    for column, spellings in {
        "image": ("file", "filename", "file name", "image name", "image path", "path"),
        "label": ("class", "label name"),
        "xmin": ("x min", "x1", "left"),
        "ymin": ("y min", "y1", "top"),
        "xmax": ("x max", "x2", "right"),
        "ymax": ("y max", "y2", "bottom"),
        "x": ("bbox x",),
        "y": ("bbox y",),
        "w": ("bbox width", "box width"),
        "h": ("bbox height", "box height"),
    }.items()
    for spelling in spellings
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
FORMS = (CORNERS, ("x", "y", "w", "h"), ("xmin", "ymin", "w", "h"), ("xmin", "ymin", "width", "height"), ("x", "y"))
# Boxes are often of other things than people too, so any column that may say so is heeded.
BOX_CLASSES = ("label", "class name", "classname", "category", "category name", "class id", "category id", "label id")
HEADER_LINES = 10
Row = dict[str, str]


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the labelled images; none if the columns give no points or boxes. A row without any marks nobody."""
    form, rows = _table(content, name, FORMS)
    if form == ("x", "y") and _sizes_vary(rows):
        form = ("x", "y", "width", "height")
    numbers = _Numbers()
    images: dict[str, Annotation] = {}
    for where, row in rows:
        with reading(where):
            annotation = images.setdefault(row["image"], _annotation(row, where))
            if "width" not in form and row.get("width") and row.get("height"):
                annotation.size = (round(numbers.parse(row["width"])), round(numbers.parse(row["height"])))
            if not (row[form[0]] or row[form[1]]):
                continue
            x, y, *rest = (numbers.parse(row[column]) for column in form)
            label = next(filter(None, map(row.get, BOX_CLASSES if rest else BOX_CLASSES[:1])), None)
            if rest and form != CORNERS:
                annotation.add_box(x, y, rest[0], rest[1], label)
            else:
                annotation.add_outline([x, y, *rest], label)
    yield from images.values()


def read_counts(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the counted images; none if there are no `image` and `count` columns. An empty count is no label."""
    for where, row in _table(content, name, [("count",)])[1]:
        if not (count := row.get("count")):
            if re.search(r"\.\w+(#t=[\d.]+)?[,;\s]+\d+\W*$", row["image"]):
                raise UsageError(f"{where}: its count is not in a cell of its own; separate cells as the header does")
            continue
        if not (whole := re.fullmatch(r"([0-9]+)([.,]00?)?", count)):
            raise UsageError(f"{where}: {count!r} is not a whole number of people; write it without separators")
        annotation = _annotation(row, where)
        annotation.count, annotation.shown = int(whole[1]), row.get("shown") or None
        yield annotation


def _annotation(row: Row, where: str) -> Annotation:
    return Annotation(row["image"], where, camera=row.get("camera") or None)


def _sizes_vary(rows: Sequence[tuple[str, Row]]) -> bool:
    """Whether `width` and `height` cannot be the images', as one image has several."""
    sizes = {(row["image"], row["width"], row["height"]) for _, row in rows if row.get("width") and row.get("height")}
    return len(sizes) > len({image for image, _, _ in sizes})


def _table(content: bytes, name: str, forms: Sequence[Sequence[str]]) -> tuple[Sequence[str], list[tuple[str, Row]]]:
    """The first of `forms` whose columns the file has, and its rows, each with its place."""
    # The header is plain ASCII in any encoding, so a table of something else is never refused for its own.
    if not (header := _header(content.replace(b"\0", b"").decode("utf-8-sig", "ignore").splitlines(), name, forms)):
        return (), []
    lines = load_lines(content, name)
    skipped, delimiter, columns, form = header
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    rows, start = [], skipped
    for cells in reader:
        record, start = lines[start : skipped + reader.line_num], skipped + reader.line_num
        if len(record) > 1:
            _refuse_open_quote(record, delimiter, f"{name}, line {start - len(record) + 1}")
        row = dict(zip(columns, (cell.strip() for cell in cells), strict=False))
        if not any(row.values()) or _columns(cells) == columns:
            continue
        with reading(where := f"{name}, line {skipped + reader.line_num}"):
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than the header; a decimal comma needs semicolons between cells")
            if not row.get("image"):
                raise ValueError("it names no image")
        rows.append((where, row | {"image": unicodedata.normalize("NFKC", row["image"]).replace("\\", "/")}))
    return form, rows


def _refuse_open_quote(record: list[str], delimiter: str, where: str) -> None:
    """A cell may span lines, but one whose quote is never closed would swallow the rows after it."""
    try:
        next(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise UsageError(f"{where}: a quotation mark is not closed") from None


def _header(
    lines: list[str], name: str, forms: Sequence[Sequence[str]]
) -> tuple[int, str, list[str], Sequence[str]] | None:
    """The number of lines up to the header, its delimiter, its columns and their form."""
    for number, line in enumerate(islice(lines, HEADER_LINES), start=1):
        for delimiter in ",;\t":
            columns = _columns(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for form in forms:
                if {"image", *form} <= set(columns):
                    if twice := [column for column in ("image", *form) if columns.count(column) > 1]:
                        raise UsageError(f"{name}, line {number}: two columns could be `{twice[0]}`; remove one")
                    return number, delimiter, columns, form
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
