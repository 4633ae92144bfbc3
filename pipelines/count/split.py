"""Cuts a file into units. Videos and archives are opened for that, unless their path rules them out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from cpnet.cameras.origin import Origin
from cpnet.errors import UnreadableError
from cpnet.media.times import day_in_path, day_span
from cpnet.media.video import SECOND
from pipelines.count.job import Job
from pipelines.count.listing import origin_of
from pipelines.count.plan import Pending
from pipelines.count.summary import NO_FOOTAGE, NO_SLOT, OUTSIDE_WINDOW
from pipelines.count.units import UNIT_FRAMES, Item, Rejected, Segment, Still, Unit, item_frames
from pipelines.footage.archives import Member
from pipelines.footage.decoder import decoder
from pipelines.footage.kinds import REMEDIES, Kind, extension, kind_of, non_footage_label
from pipelines.footage.reader import TransientError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


@dataclass
class Split:
    """A file's units, or why it has none."""

    pending: Pending
    units: list[Unit] = field(default_factory=list)
    """Those that are still to do."""
    passed_over: str | None = None
    non_footage: Counter[str] = field(default_factory=Counter)


class _PassOver(Exception):
    pass


def opens_file(job: Job, pending: Pending) -> bool:
    """Tell whether splitting a file means reading it. If not, that takes less than sending it anywhere."""
    if kind_of(url := pending.file.url) is not Kind.STILL:
        return True
    return bool(job.footage.window) and not origin_of(job.footage.cameras, pending.file, pending.root, url).span()


def split(job: Job, pending: Pending) -> Split:
    """Cut a file into units, leaving out those that are done."""
    result = Split(pending)
    url = pending.file.url
    try:
        items = _Splitter(job, result).items(url, None)
    except _PassOver as reason:
        result.passed_over = str(reason)
        return result
    groups = list(packed(items, item_frames, UNIT_FRAMES))
    whole_archive = kind_of(url) is Kind.ARCHIVE and not any(item.source == url for item in items)
    sources = frozenset(item.source for item in items) if whole_archive and pending.has_rows else None
    # A member that could not be measured shifts the numbers of the units after it.
    provisional = any(isinstance(item, Rejected) and item.transient for item in items)
    for number, group in enumerate(groups):
        # An archive's first unit also clears the rows about the archive as a whole.
        redo = provisional or (number == 0 and kind_of(url) is Kind.ARCHIVE)
        if redo or (number, len(groups)) not in pending.done_units:
            result.units.append(
                Unit(pending, number, len(groups), tuple(group), provisional, None if number else sources)
            )
    return result


def packed[T](things: Iterable[T], frames: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive things, as many together as have at most `limit` frames."""
    group: list[T] = []
    total = 0
    for thing in things:
        size = max(1, frames(thing))
        if group and total + size > limit:
            yield group
            group, total = [], 0
        group.append(thing)
        total += size
    if group:
        yield group


class _Splitter:
    def __init__(self, job: Job, result: Split) -> None:
        self._job, self._result, self._file = job, result, result.pending.file

    def items(self, source: str, member: Member | None) -> list[Item]:
        origin = origin_of(self._job.footage.cameras, self._file, self._result.pending.root, source)
        kind = kind_of(source)
        if self._file.problem:
            return [Rejected(source, origin, self._file.problem, transient=True)]
        if kind is Kind.UNSUPPORTED:
            return [Rejected(source, origin, REMEDIES[extension(source)])]
        if kind is Kind.ARCHIVE and member:
            return [Rejected(source, origin, "an archive inside an archive is not opened; unpack the outer one")]
        try:
            if kind is Kind.ARCHIVE:
                return self._archive(origin)
            if kind is Kind.VIDEO:
                return self._video(source, origin, member)
            if self._job.footage.window and not member:
                self._check_still_in_window(origin)
        except (UnreadableError, TransientError) as error:
            return [Rejected(source, origin, str(error), transient=isinstance(error, TransientError))]
        return [Still(source, origin, member)]

    def _ask(self, request: str, *arguments: Any) -> Any:
        (answer,) = decoder().ask(self._job.execution.decode_timeout_s, request, self._file, *arguments)
        return answer

    def _archive(self, origin: Origin) -> list[Item]:
        url = self._file.url
        members, damage = self._ask("members")
        # Rows about the archive as a whole belong to its first unit.
        items: list[Item] = [Rejected(url, origin, damage)] if damage else []
        for member in members:
            if label := non_footage_label(member.name.replace("../", "")):
                self._result.non_footage[label] += 1
            else:
                items += self.items(f"{url}/{member.name}", member)
        if not items:
            raise _PassOver(NO_FOOTAGE)
        return items

    def _video(self, source: str, origin: Origin, member: Member | None) -> list[Item]:
        every = origin.settings.every // MICROSECOND
        # An archive's units must be the same in every run, so its members are never passed over.
        if not member and (span := origin.span()):
            self._check_in_window(*span)
            replaces_rows = self._result.pending.has_rows
            if span[1] and not replaces_rows and not _slots(span[0], (span[1] - span[0]) // MICROSECOND, every):
                raise _PassOver(NO_SLOT)
        video = self._ask("probe", member, origin.known)
        length = video.duration * MICROSECOND
        start = origin.start(video.started, "container", self._file.modified_s, length)
        if not member:
            self._check_in_window(start.utc, start.utc and start.utc + length, origin)
        slots = _slots(start.utc, video.duration, every)
        segments: list[Item] = []
        for first in range(0, len(slots) or 1, UNIT_FRAMES):
            own, last = slots[first : first + UNIT_FRAMES], first + UNIT_FRAMES >= len(slots)
            from_s = own.start / SECOND if first else -math.inf
            to_s = math.inf if last else own.stop / SECOND
            damage = video.damage if last else None
            part = video.from_time(own.start)
            segments.append(Segment(source, origin, member, part, start, own, from_s, to_s, damage))
        return segments

    def _check_still_in_window(self, origin: Origin) -> None:
        taken = None if origin.span() else self._ask("taken", None)
        moment = origin.start(taken, "EXIF", self._file.modified_s, timedelta()).utc
        self._check_in_window(moment, moment, origin)

    def _check_in_window(self, start: datetime | None, end: datetime | None, origin: Origin | None = None) -> None:
        """Without a time, a date in the path decides. Without that either, the file is counted."""
        if not start and origin and (day := day_in_path(self._file.path.removeprefix(self._result.pending.root))):
            start, end = day_span(day, origin.zone)
        if start and self._job.footage.window.excludes(start, end):
            raise _PassOver(OUTSIDE_WINDOW)


def _slots(start: datetime | None, length: int, every: int) -> range:
    """Offsets of the wall clock's multiples of `every`. Without a clock, the grid starts with the file."""
    return range(-((start - EPOCH) // MICROSECOND) % every if start else 0, length, every)
