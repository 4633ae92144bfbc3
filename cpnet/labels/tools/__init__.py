"""People as labelling tools export them: points, boxes or counts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cpnet.labels.tools import coco, csv_table, cvat, label_studio, labelme, mot, voc, yolo
from cpnet.labels.tools.annotation import Annotation


class Tool(NamedTuple):
    """How to read one tool's files."""

    suffixes: tuple[str, ...]
    read: Callable[[bytes, str], Iterator[Annotation]]
    """(content, file name) -> its labelled images; none, if the file is not of that tool."""
    class_names: Callable[[Sequence[str], Callable[[str], bytes]], dict[str, str]] | None = None
    """Where labels are numbers: (the data set's files, a way to read one) -> their names."""


TOOLS = {
    "cvat": Tool((".xml",), cvat.read),
    "label-studio": Tool((".json",), label_studio.read),
    "labelme": Tool((".json",), labelme.read),
    "csv": Tool((".csv", ".tsv"), csv_table.read),
    "coco": Tool((".json",), coco.read),
    "voc": Tool((".xml",), voc.read),
    "yolo": Tool((".txt",), yolo.read, yolo.class_names),
    "mot": Tool((".txt",), mot.read, mot.class_names),
    "counts": Tool((".csv", ".tsv"), csv_table.read_counts),
}

__all__ = ["TOOLS", "Annotation"]
