"""Head points as labelling tools export them."""

from collections.abc import Callable, Iterator

from cpnet.labels.tools import csv_table, cvat, label_studio, labelme
from cpnet.labels.tools.annotation import Annotation

Reader = Callable[[bytes, str], Iterator[Annotation]]
"""(content, file name) -> its labelled images; none, if the file is not of that tool."""

TOOLS: dict[str, tuple[tuple[str, ...], Reader]] = {
    "cvat": ((".xml",), cvat.read),
    "label-studio": ((".json",), label_studio.read),
    "labelme": ((".json",), labelme.read),
    "csv": ((".csv", ".tsv"), csv_table.read),
}

__all__ = ["TOOLS", "Annotation"]
