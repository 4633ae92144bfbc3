"""Decides whether a file is one that was counted before, by its size and time or else by two of its frames."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product, takewhile
from typing import Any, NamedTuple

from cpnet.cameras.origin import Origin
from cpnet.errors import UnreadableError
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.media.quality import frame_hash
from cpnet.media.video import LEEWAYS, SECOND
from pipelines.count.follow.changes import Key
from pipelines.count.job import Job
from pipelines.count.listing import former_origin, origin_of
from pipelines.footage.archives import Member
from pipelines.footage.decoder import decoder
from pipelines.footage.kinds import Kind, kind_of
from pipelines.footage.reader import TransientError
from pipelines.results.table import UNDATED, path_day
from pipelines.storage import File

WHOLE_MILLISECOND = "000000"


class Earlier(NamedTuple):
    """What the table holds of a source that this run has not listed as it was."""

    source: str
    version: str
    path_day: str
    file: str
    camera: str | None
    settings: str
    is_whole: bool
    """Its file was counted to the end."""
    is_replaced: bool
    """Something else now has its file's path."""
    is_blank: bool
    recording: str | None
    first_s: float | None
    """Of its first frame that is neither dark nor blank, if it has one."""
    first_hash: str | None
    last_s: float | None
    last_hash: str | None
    has_failed: bool

    @property
    def key(self) -> Key:
        """What finds its rows."""
        return Key(self.source, self.version, self.path_day)


class Arrival(NamedTuple):
    """A picture or video that the table does not know by its path, and the sources that it might be."""

    file: File
    root: str
    source: str
    member: Member | None
    siblings: int
    """How many pictures and videos its file holds."""
    candidates: list[Earlier]


class Match(NamedTuple):
    """An earlier source that an arrival is."""

    earlier: Earlier
    origin: Origin
    is_all: bool
    """The earlier rows leave nothing to count."""


class Recogniser:
    """Compares arrivals with their candidates. Several threads may share one."""

    def __init__(self, job: Job, exists: Callable[[str], bool]) -> None:
        self._job, self._exists = job, exists

    def __call__(self, arrival: Arrival) -> tuple[Arrival, list[Match]]:
        """Return its matches, the likeliest first."""
        origin = origin_of(self._job.footage.cameras, arrival.file, arrival.root, arrival.source)
        frames, matches = _Frames(self._job, arrival, origin), []

        def likeness(earlier: Earlier) -> tuple[bool, bool, int]:
            pairs = zip(*(reversed(path.split("/")) for path in (earlier.source, arrival.source)), strict=False)
            shared_end = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
            return earlier.first_hash is not None, earlier.version == arrival.file.version, len(shared_end)

        for earlier in sorted(arrival.candidates, key=likeness, reverse=True):
            with suppress(UnreadableError, TransientError):
                if (is_all := self._compare(arrival, origin, earlier, frames)) is not None:
                    matches.append(Match(earlier, origin, is_all and earlier.is_whole))
        return arrival, matches

    def _compare(self, arrival: Arrival, origin: Origin, earlier: Earlier, frames: _Frames) -> bool | None:
        """None if it is other footage; otherwise, whether the earlier rows say all about it."""
        cameras = self._job.footage.cameras
        same_name = os.path.basename(earlier.source) == os.path.basename(arrival.source)
        same_version = earlier.version == arrival.file.version
        starts, former_starts = (
            origin.named_starts(),
            former_origin(cameras, earlier.source, earlier.file).named_starts(),
        )
        same_day = len({path_day(earlier.source), path_day(arrival.source)} - {UNDATED}) < 2
        same_time = same_day and (not (starts and former_starts) or starts == former_starts)
        # A frozen camera writes the same picture under other times, and dead ones all write the same.
        if not same_version and not (same_time and (same_name or not earlier.is_blank)):
            return None
        # A name that tells a time for the first time, or another one, leaves the rows' times wrong.
        is_timed = not starts or starts == former_starts or not earlier.first_hash
        if not earlier.is_replaced and self._exists(earlier.file):
            same_camera = not (origin.camera and earlier.camera) or origin.camera == earlier.camera
            if not (same_name and same_camera and same_time and (same_version or not earlier.is_blank)):
                return None
        # Only a time in nanoseconds or an ETag is too fine to be shared by chance.
        elif same_version and same_name and not earlier.version.endswith(WHOLE_MILLISECOND):
            return is_timed
        if (
            earlier.first_s is None
            or earlier.last_s is None
            or earlier.first_hash not in frames.hashes(earlier.first_s)
        ):
            return None
        if same_version or kind_of(arrival.source) is Kind.STILL:
            return is_timed
        same_end = earlier.last_hash in frames.hashes(earlier.last_s)
        started = frames.video().started
        if (earlier.recording and started and earlier.recording != started.isoformat()) or not (same_name or same_end):
            return None
        is_complete = frames.video().duration / SECOND <= earlier.last_s + origin.settings.every.total_seconds()
        return is_timed and is_complete and same_end and not earlier.has_failed


class _Frames:
    """An arrival's frames, each decoded at most once."""

    def __init__(self, job: Job, arrival: Arrival, origin: Origin) -> None:
        self._job, self._arrival, self._origin = job, arrival, origin
        self.hashes = cache(self._hashes)
        self.video = cache(lambda: self._ask("probe", origin.known)[0])

    def _hashes(self, offset_s: float) -> set[str]:
        """Under each size cap and leeway that it may have been counted with."""
        kind, time, pictures = kind_of(self._arrival.source), round(offset_s * SECOND), []
        for max_side in {self._job.model_of(self._origin.settings).max_side, DEFAULT_MAX_SIDE}:
            if kind is Kind.STILL:
                pictures += self._ask("still", max_side)
            elif kind is Kind.VIDEO:
                video = self.video().from_time(time)
                # Half-width frames were once counted as they are stored.
                for shown, leeway in product({video, replace(video, pixel_aspect=1.0)}, LEEWAYS.values()):
                    pictures += [found.picture for found in self._ask("frames", shown, [time], max_side, leeway)]
        return {frame_hash(picture.pixels) for picture in pictures if picture}

    def _ask(self, request: str, *arguments: object) -> list[Any]:
        timeout_s, arrival = self._job.execution.decode_timeout_s, self._arrival
        return list(decoder().ask(timeout_s, request, arrival.file, arrival.member, *arguments))
