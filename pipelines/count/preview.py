"""`--dry-run`: what a count would do. It opens videos and archives to measure them, and writes nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from typing import Any

from cpnet.cameras.origin import Start
from cpnet.errors import UnreadableError
from cpnet.threads import map_in_threads
from cpnet.video import SECOND
from pipelines.count.decoder import decoder
from pipelines.count.job import Job
from pipelines.count.plan import plan
from pipelines.count.reader import PassingError
from pipelines.count.run import waves
from pipelines.count.summary import EXAMPLES, Summary
from pipelines.count.units import Item, Refusal, Stretch, Unit, item_frames
from pipelines.table import CountsTable


@dataclass
class CameraAhead:
    frames: int = 0
    hours: float = 0.0
    first: datetime | None = None
    last: datetime | None = None
    time_from: set[str] = field(default_factory=set)

    def add(self, item: Item, start: Start) -> None:
        self.frames += item_frames(item)
        self.time_from.add(start.told_by)
        from_s = to_s = 0.0
        if isinstance(item, Stretch):
            from_s, to_s = max(0.0, item.from_s), min(item.to_s, item.video.duration / SECOND)
            self.hours += (to_s - from_s) / 3600
        if start.utc:
            first, last = (start.utc + timedelta(seconds=seconds) for seconds in (from_s, to_s))
            self.first, self.last = min(first, self.first or first), max(last, self.last or last)


@dataclass
class Preview:
    summary: Summary = field(default_factory=Summary)
    files: int = 0
    cameras: dict[str | None, CameraAhead] = field(default_factory=lambda: defaultdict(CameraAhead))
    unmatched: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        cameras = [
            {"camera": name, **vars(ahead), "time_from": sorted(ahead.time_from)}
            for name, ahead in self.cameras.items()
        ]
        totals = {name: self.summary.totals()[name] for name in ("files", "unchanged", "deferred", "passed_over")}
        ahead = {measure: sum(camera[measure] for camera in cameras) for measure in ("frames", "hours")}
        return totals | {"to_count": self.files, **ahead, "cameras": cameras, "unmatched": self.unmatched}

    def lines(self, zone: tzinfo) -> Iterator[str]:
        for name, ahead in sorted(self.cameras.items(), key=lambda pair: pair[0] or ""):
            span = "no known time"
            if ahead.first and ahead.last:
                span = " to ".join(f"{t.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" for t in (ahead.first, ahead.last))
                span += f" (time from {', '.join(sorted(ahead.time_from))})"
            yield f"{name or 'No camera'}: {span}; {ahead.frames:,} frames, {ahead.hours:,.2f} hours of video"
        yield from (f"Unmatched: {path}" for path in self.unmatched)
        yield (
            "{files:,} files: {to_count:,} to count, {unchanged:,} unchanged, {deferred:,} deferred, "
            "{passed_over:,} passed over. Ahead: {frames:,} frames, {hours:,.2f} hours of video."
        ).format(**self.as_json())
        yield from self.summary.notices()


def preview(job: Job) -> Preview:
    result = Preview()
    with plan(job, CountsTable.open(job.out) if job.out else None, result.summary) as planned:
        for units in waves(job, planned, result.summary):
            result.files += len({unit.pending.file.url for unit in units})
            items = ((unit, item) for unit in units for item in unit.items)
            for item, start in map_in_threads(lambda pair: (pair[1], _start(job, *pair)), items):
                if isinstance(item, Refusal):
                    result.summary.note_failure(item.source, item.cause)
                    continue
                result.cameras[item.origin.camera].add(item, start)
                unmatched = result.summary.unmatched and not item.origin.reading and item.source not in result.unmatched
                if unmatched and len(result.unmatched) < 4 * EXAMPLES:
                    result.unmatched.append(item.source)
    return result


def _start(job: Job, unit: Unit, item: Item) -> Start:
    if isinstance(item, Stretch):
        return item.start
    taken, file = None, unit.pending.file
    if not isinstance(item, Refusal) and not item.origin.span():
        with suppress(UnreadableError, PassingError):
            (taken,) = decoder().ask(job.decode_timeout_s, "taken", file, item.member)
    return item.origin.start(taken, "EXIF", file.modified_s, timedelta())
