"""Single frames of an archive, fetched by where they are."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from cpnet.cameras.config import Cameras
from cpnet.errors import UnreadableError, UsageError
from cpnet.media.pictures import Picture
from cpnet.media.quality import frame_hash
from cpnet.media.video import LEEWAYS, SECOND, leeway_for
from pipelines import storage
from pipelines.count.listing import former_origin
from pipelines.footage.decoder import decoder
from pipelines.footage.reader import TransientError
from pipelines.results.table import Row
from pipelines.storage import File

PLACE_COLUMNS = ("source", "file", "offset_s", "timestamp", "frame_hash")


class Place(NamedTuple):
    """Where a frame is, as a row would name it."""

    source: str
    file: str
    offset_s: float | None = None
    timestamp: datetime | None = None
    frame_hash: str | None = None
    """Tells whether a video's very frame was counted, or a key frame near it."""

    @classmethod
    def of(cls, row: Row) -> Place:
        """Take it from a row."""
        return cls(*(row[column] for column in PLACE_COLUMNS))

    @property
    def name(self) -> str:
        """Its source, and for a video the second as a media fragment, `a.mp4#t=12.5`."""
        return self.source if self.offset_s is None else f"{self.source}#t={self.offset_s:.6f}".rstrip("0").rstrip(".")


class Fetcher:
    """Decodes frames. Call it on a pool's threads, whose decoder processes end with them."""

    def __init__(self, cameras: Cameras, max_side: int, timeout_s: float) -> None:
        self._cameras, self._max_side, self._timeout_s = cameras, max_side, timeout_s
        self._ask_once = lru_cache(maxsize=8)(self._ask)

    def __call__(self, place: Place) -> tuple[Picture, datetime | None] | None:
        """Decode a frame, and give it with its time; None if it is gone or damaged."""
        try:
            file = next(storage.walk(place.file))
            origin, member = former_origin(self._cameras, place.source, place.file), None
            if place.source != place.file:
                members, _ = self._ask_once("members", file)
                member = next(own for own in members if f"{file.url}/{own.name}" == place.source)
            if place.offset_s is None:
                picture = self._ask("still", file, member, self._max_side)
                return picture, place.timestamp or origin.start(picture.taken, "EXIF", file.modified_s, timedelta()).utc
            time = round(place.offset_s * SECOND)
            video = self._ask_once("probe", file, member, origin.known).from_time(time)
            ask = partial(self._ask, "frames", file, member, video, [time], self._max_side)
            sample = _as_counted(ask, leeway_for(origin.settings.every), place.frame_hash)
        except UnreadableError, UsageError, PermissionError, StopIteration:
            return None
        except TransientError:
            # One unreadable file must not stop a count. If all storage is gone, this raises, and nothing is learnt.
            with suppress(UsageError, PermissionError):
                next(storage.walk(place.file))
            return None
        return (sample.picture, place.timestamp) if sample and sample.picture else None

    def _ask(self, request: str, file: File, *arguments: Any) -> Any:
        return next(iter(list(decoder().ask(self._timeout_s, request, file, *arguments))), None)


def _as_counted(sample_within: Callable[[int], Any], usual_leeway: int, wanted_hash: str | None) -> Any:
    usual = sample_within(usual_leeway)
    if not wanted_hash:
        return usual
    others = (sample_within(leeway) for leeway in LEEWAYS.values() if leeway != usual_leeway)
    decoded = (own for own in chain([usual], others) if own and own.picture)
    return next((own for own in decoded if frame_hash(own.picture.pixels) == wanted_hash), usual)


def spanned(times: Iterable[datetime | None]) -> timedelta | None:
    """Return the time that the middle four fifths of these span; None if most are unknown."""
    known = sorted(filter(None, everything := list(times)))
    return known[-1 - len(known) // 10] - known[len(known) // 10] if 2 * len(known) > len(everything) else None
