"""What every labelling tool's export comes down to."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cpnet.errors import UsageError, describe


@dataclass
class Annotation:
    """One image that somebody has looked at. It may hold nobody."""

    image: str
    """As the export names it."""
    where: str
    """The file and the place in it, for messages."""
    size: tuple[int, int] | None = None
    points_xy: list[tuple[float, float]] = field(default_factory=list)
    """In the upright image's pixels."""
    classes: list[str] = field(default_factory=list)
    """One for each point."""
    other_shapes: int = 0
    clip: str | None = None
    camera: str | None = None

    def add(self, x: Any, y: Any, name: str | None = None) -> None:
        """Add a point, in pixels, with its label."""
        if not (math.isfinite(float(x)) and math.isfinite(float(y))):
            raise ValueError(f"the point {x}, {y} is not a pair of numbers")
        self.points_xy.append((float(x), float(y)))
        self.classes.append((name or "").strip().casefold())


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turns a missing or malformed field into a message."""
    try:
        yield
    except UsageError:
        raise
    except KeyError as error:
        raise UsageError(f"{where}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise UsageError(f"{where}: {describe(error)}") from None


def load_json(content: bytes, name: str) -> Any:
    """Parse a JSON file, naming it if it is malformed."""
    with reading(name):
        return json.loads(content)
