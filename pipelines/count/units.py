"""Units: the pieces of a file that are counted, committed and resumed as one. They never depend on the cluster."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cpnet.cameras.origin import Origin, Start
from pipelines.count.plan import Pending
from pipelines.footage.archives import Member

if TYPE_CHECKING:
    from cpnet.media.video.probe import Video

UNIT_FRAMES = 32


@dataclass(frozen=True)
class Still:
    """A picture to count."""

    source: str
    origin: Origin
    member: Member | None


@dataclass(frozen=True)
class Segment:
    """A part of a video to count."""

    source: str
    origin: Origin
    member: Member | None
    video: Video
    start: Start
    slots: range
    """Microseconds into the video."""
    from_s: float
    to_s: float
    """The half-open range of offsets whose earlier rows it replaces. A video's segments leave no gap."""
    damage: str | None
    """Set on the last segment of a video that is cut short."""


@dataclass(frozen=True)
class Rejected:
    """A source that gets a failed row without being decoded."""

    source: str
    origin: Origin
    cause: str
    transient: bool = False


Item = Still | Segment | Rejected


@dataclass(frozen=True)
class Unit:
    """One of a file's numbered pieces."""

    pending: Pending
    number: int
    total: int
    items: tuple[Item, ...]
    provisional: bool
    """Its rows are kept, but the next run repeats it."""
    all_sources: frozenset[str] | None
    """On the first unit of an archive that is being replaced: every source that it now holds."""

    @property
    def frames(self) -> int:
        """How many frames it should give."""
        return sum(map(item_frames, self.items))


def item_frames(item: Item) -> int:
    """Return how many frames an item should give."""
    return len(item.slots) if isinstance(item, Segment) else int(isinstance(item, Still))
