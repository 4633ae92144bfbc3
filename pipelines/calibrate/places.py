"""Single frames of an archive, fetched by where they are."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from cpnet.cameras.config import Cameras
from cpnet.errors import UnreadableError, UsageError
from cpnet.media.pictures import Picture
from cpnet.media.quality import frame_hash
from cpnet.media.video import LEEWAYS, SECOND, Known, leeway_for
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
    max_side: int | None = None
    """The size cap under which the frame has that hash, if that is known."""

    @classmethod
    def of(cls, row: Row) -> Place:
        """Take it from a row."""
        return cls(*(row[column] for column in PLACE_COLUMNS))

    @property
    def name(self) -> str:
        """Its source, and for a video the second as a media fragment, `a.mp4#t=12.5`."""
        return self.source if self.offset_s is None else f"{self.source}#t={self.offset_s:.6f}".rstrip("0").rstrip(".")


class Fetched(NamedTuple):
    """A decoded frame."""

    picture: Picture
    time: datetime | None
    is_as_hashed: bool
    """Not so if a recorder has written over the file."""


type Decode = Callable[[int, int], Picture | None]
"""By a size cap and a leeway."""


class Fetcher:
    """Decodes frames. Call it on a pool's threads, whose decoder processes end with them."""

    def __init__(self, cameras: Cameras, max_side: int, timeout_s: float) -> None:
        self._cameras, self._max_side, self._timeout_s = cameras, max_side, timeout_s
        self._ask_once = lru_cache(maxsize=8)(self._ask)

    def __call__(self, place: Place, max_side: int | None = None) -> Fetched | None:
        """Decode a frame, within this cap or the usual one; None if it is gone or damaged."""
        try:
            file = next(storage.walk(place.file))
            origin = former_origin(self._cameras, place.source, place.file)
            decode, max_side = cache(self._decoder(place, file, origin.known)), max_side or self._max_side
            usual = leeway_for(origin.settings.every)
            leeways = [usual] if place.offset_s is None else [usual, *LEEWAYS.values()]
            hashed = _leeway_as_hashed(decode, leeways, place, max_side)
            if not (picture := decode(max_side, usual if hashed is None else hashed)):
                return None
            time = place.timestamp
            if not time and place.offset_s is None:
                time = origin.start(picture.taken, "EXIF", file.modified_s, timedelta()).utc
        except UnreadableError, UsageError, PermissionError, StopIteration:
            return None
        except TransientError:
            # One unreadable file must not stop a count. If all storage is gone, this raises, and nothing is learnt.
            with suppress(UsageError, PermissionError):
                next(storage.walk(place.file))
            return None
        return Fetched(picture, time, hashed is not None)

    def _decoder(self, place: Place, file: File, known: Known) -> Decode:
        member = None
        if place.source != place.file:
            members, _ = self._ask_once("members", file)
            member = next(own for own in members if f"{file.url}/{own.name}" == place.source)
        if place.offset_s is None:
            return lambda max_side, _: self._ask("still", file, member, max_side)
        time = round(place.offset_s * SECOND)
        video = self._ask_once("probe", file, member, known).from_time(time)
        sample = partial(self._ask, "frames", file, member, video, [time])
        return lambda max_side, leeway: (found := sample(max_side, leeway)) and found.picture

    def _ask(self, request: str, file: File, *arguments: Any) -> Any:
        return next(iter(list(decoder().ask(self._timeout_s, request, file, *arguments))), None)


def _leeway_as_hashed(decode: Decode, leeways: list[int], place: Place, max_side: int) -> int | None:
    if not place.frame_hash:
        return leeways[0]
    for leeway in leeways:
        if (picture := decode(place.max_side or max_side, leeway)) and frame_hash(picture.pixels) == place.frame_hash:
            return leeway
    return None


def spanned(times: Iterable[datetime | None]) -> timedelta | None:
    """Return the time that the middle four fifths of these span; None if most are unknown."""
    known = sorted(filter(None, everything := list(times)))
    return known[-1 - len(known) // 10] - known[len(known) // 10] if 2 * len(known) > len(everything) else None
