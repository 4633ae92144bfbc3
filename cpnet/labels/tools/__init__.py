"""Head points as labelling tools export them."""

from collections.abc import Callable, Iterator

from cpnet.labels.tools import cvat, label_studio, labelme, table
from cpnet.labels.tools.marked import Marked

Reader = Callable[[bytes, str], Iterator[Marked]]
"""(content, file name) -> its labelled images; none, if the file is not of that tool."""

TOOLS: dict[str, tuple[tuple[str, ...], Reader]] = {
    "cvat": ((".xml",), cvat.read),
    "label-studio": ((".json",), label_studio.read),
    "labelme": ((".json",), labelme.read),
    "csv": ((".csv", ".tsv"), table.read),
}

__all__ = ["TOOLS", "Marked"]
