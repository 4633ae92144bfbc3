"""Units: the pieces of a file that are counted, committed and resumed as one. They never depend on the cluster."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cpnet.cameras.origin import Origin, Start
from pipelines.count.archives import Member
from pipelines.count.plan import Pending

if TYPE_CHECKING:
    from cpnet.video.probe import Video

UNIT_FRAMES = 32


@dataclass(frozen=True)
class Still:
    source: str
    origin: Origin
    member: Member | None


@dataclass(frozen=True)
class Stretch:
    source: str
    origin: Origin
    member: Member | None
    video: Video
    start: Start
    slots: range
    """Microseconds into the video."""
    from_s: float
    to_s: float
    """The half-open range of offsets whose earlier rows it replaces. A video's stretches leave no gap."""
    damage: str | None
    """Set on the last stretch of a video that is cut short."""


@dataclass(frozen=True)
class Refusal:
    source: str
    origin: Origin
    cause: str
    passing: bool = False


Item = Still | Stretch | Refusal


@dataclass(frozen=True)
class Unit:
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
        return sum(map(item_frames, self.items))


def item_frames(item: Item) -> int:
    return len(item.slots) if isinstance(item, Stretch) else int(isinstance(item, Still))
