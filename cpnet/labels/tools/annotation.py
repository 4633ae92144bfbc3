"""What every labelling tool's export comes down to."""

import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from cpnet.errors import UsageError, describe
from cpnet.maps.boxes import Boxed

IGNORED = "ignore"
"""The label of a part of the image whose people nobody has marked."""


class Shape(NamedTuple):
    """A point, or the box around any larger shape."""

    label: str
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom in the upright image's pixels."""
    is_point: bool
    is_crowd: bool = False
    """It holds many of its kind, which are not marked one by one."""


@dataclass
class Annotation:
    """One image that somebody has looked at. It may hold nobody."""

    image: str
    """As the export names it."""
    where: str
    """The file and the place in it, for messages."""
    size: tuple[int, int] | None = None
    shapes: list[Shape] = field(default_factory=list)
    other_shapes: int = 0
    """Lines, skeletons, boxes of no size and the like, which mark nobody."""
    in_shares: bool = False
    """Its coordinates are shares of the image's sides, and not pixels."""
    boxed: Boxed | None = None
    count: int | None = None
    """In place of shapes: how many people there are."""
    may_be_missing: bool = False
    """It is only implied, as a frame of a video, so nothing is lost if its image is not there."""
    clip: str | None = None
    camera: str | None = None
    shown: str | None = None
    """What the page of `cpnet check` showed of it."""
    _groups: dict[object, int] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of_points(cls, image: str, size: tuple[int, int], points_xy: Iterable[Sequence[float]]) -> "Annotation":
        """An image's heads, to be written for a tool."""
        return cls(image, "", size, [Shape("", (x, y, x, y), is_point=True) for x, y in points_xy])

    @property
    def points_xy(self) -> list[tuple[float, float]]:
        """The shapes that are points."""
        return [shape.corners[:2] for shape in self.shapes if shape.is_point]

    def add(self, x: Any, y: Any, label: str | None = None) -> None:
        """Add a point."""
        self.add_outline([x, y], label)

    def add_box(self, left: Any, top: Any, width: Any, height: Any, label: str | None, is_crowd: bool = False) -> None:
        """Add a box by its corner and size."""
        self.add_outline([left, top, float(left) + float(width), float(top) + float(height)], label, is_crowd)

    def add_ellipse(self, x: Any, y: Any, radius_x: Any, radius_y: Any, label: str | None) -> None:
        """Add the box around an ellipse."""
        x, y, radius_x, radius_y = map(float, (x, y, radius_x, radius_y))
        self.add_outline([x - radius_x, y - radius_y, x + radius_x, y + radius_y], label)

    def add_outline(self, coordinates: Sequence[Any], label: str | None, is_crowd: bool = False) -> None:
        """Add the box around the corners x, y, x, y and so on."""
        numbers = list(map(float, coordinates))
        if not numbers or len(numbers) % 2 or not all(map(math.isfinite, numbers)):
            raise ValueError(f"the point {', '.join(map(str, coordinates))} is not a pair of numbers")
        x, y = numbers[::2], numbers[1::2]
        corners = (min(x), min(y), max(x), max(y))
        # A click with the box tool leaves a box of no size, which nobody sees or means.
        if len(x) == 1 or corners[:2] != corners[2:]:
            self.shapes.append(Shape(plain_label(label), corners, len(x) == 1, is_crowd))
        else:
            self.other_shapes += 1

    def add_part(self, coordinates: Sequence[Any], label: str | None, group: object, is_crowd: bool = False) -> None:
        """Add an outline. Someone who is partly hidden is drawn as several of one `group`, which give one box."""
        if (place := self._groups.get((label, group))) is not None:
            self.add_outline([*coordinates, *self.shapes[place].corners], label, is_crowd)
            joined = self.shapes.pop()
            self.shapes[place] = joined
            return
        place = len(self.shapes)
        self.add_outline(coordinates, label, is_crowd)
        if group is not None and len(self.shapes) > place:
            self._groups[label, group] = place


def plain_label(label: str | None) -> str:
    """Return the form in which labels are compared."""
    return unicodedata.normalize("NFKC", label or "").strip().casefold()


def agreed_names(by_file: dict[str, dict[str, str]]) -> dict[str, str]:
    """Return the names of the classes' numbers, which all these files must give alike."""
    first, names = next(iter(by_file.items()), ("", {}))
    if other := next((path for path, own in by_file.items() if own != names), None):
        raise UsageError(f"{first} and {other} name the classes differently; keep one, or prepare their sets apart")
    return names


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turns a missing or malformed field into a message."""
    try:
        yield
    except UsageError:
        raise
    except KeyError as error:
        raise UsageError(f"{where}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise UsageError(f"{where}: {describe(error)}") from None


def load_json(content: bytes, name: str) -> Any:
    """Parse a JSON file, naming it if it is malformed."""
    with reading(name):
        return json.loads(content)


def load_xml(content: bytes, name: str) -> ElementTree.Element:
    """Parse an XML file, naming it if it is malformed."""
    try:
        return ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        raise UsageError(f"{name}: {error}") from None


def load_lines(content: bytes, name: str) -> list[str]:
    """Decode a text file, naming it if it is not UTF-8."""
    try:
        return content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text; save it as UTF-8") from None
