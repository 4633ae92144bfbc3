"""`--dry-run`: what a count would do. It opens videos and archives to measure them, and writes nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from typing import Any

from cpnet.cameras.origin import Start
from cpnet.errors import UnreadableError
from cpnet.media.video import SECOND
from cpnet.threads import map_in_threads
from pipelines.count.job import Job, Model
from pipelines.count.plan import plan
from pipelines.count.run import chunks
from pipelines.count.summary import EXAMPLES, Summary
from pipelines.count.units import Item, Rejected, Segment, Unit, item_frames
from pipelines.footage.decoder import decoder
from pipelines.footage.reader import TransientError
from pipelines.results.table import CountsTable


@dataclass
class CameraEstimate:
    """The work that one camera's files would be."""

    frames: int = 0
    hours: float = 0.0
    first: datetime | None = None
    last: datetime | None = None
    time_from: set[str] = field(default_factory=set)

    def add(self, item: Item, start: Start) -> None:
        """Add an item's frames and time span."""
        self.frames += item_frames(item)
        self.time_from.add(start.time_source)
        from_s = to_s = 0.0
        if isinstance(item, Segment):
            from_s, to_s = max(0.0, item.from_s), min(item.to_s, item.video.duration / SECOND)
            self.hours += (to_s - from_s) / 3600
        if start.utc:
            first, last = (start.utc + timedelta(seconds=seconds) for seconds in (from_s, to_s))
            self.first, self.last = min(first, self.first or first), max(last, self.last or last)


@dataclass
class Preview:
    """What a count would do."""

    summary: Summary = field(default_factory=Summary)
    files: int = 0
    cameras: dict[str | None, CameraEstimate] = field(default_factory=lambda: defaultdict(CameraEstimate))
    unmatched: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """Return it as `--dry-run --json` prints it."""
        cameras = [
            {"camera": name, **vars(ahead), "time_from": sorted(ahead.time_from)}
            for name, ahead in self.cameras.items()
        ]
        totals = {name: self.summary.totals()[name] for name in ("files", "unchanged", "deferred", "passed_over")}
        ahead = {measure: sum(camera[measure] for camera in cameras) for measure in ("frames", "hours")}
        return totals | {"to_count": self.files, **ahead, "cameras": cameras, "unmatched": self.unmatched}

    def lines(self, zone: tzinfo) -> Iterator[str]:
        """Describe it for a person, with times in `zone`."""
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
        yield from self.summary.notice_lines()


def preview(job: Job, model: Model) -> Preview:
    """Plan and measure a job, without counting."""
    job, _ = job.with_model(model)
    result = Preview()
    with plan(job, CountsTable.open(job.output.folder) if job.output.folder else None, result.summary) as planned:
        for units in chunks(planned.job, planned, result.summary):
            result.files += len({unit.pending.file.url for unit in units})
            items = ((unit, item) for unit in units for item in unit.items)
            for item, start in map_in_threads(lambda pair: (pair[1], _start(job, *pair)), items):
                if isinstance(item, Rejected):
                    result.summary.note_failure(item.source, item.cause)
                    continue
                result.cameras[item.origin.camera].add(item, start)
                unmatched = (
                    result.summary.notices.unmatched and not item.origin.reading and item.source not in result.unmatched
                )
                if unmatched and len(result.unmatched) < 4 * EXAMPLES:
                    result.unmatched.append(item.source)
    return result


def _start(job: Job, unit: Unit, item: Item) -> Start:
    if isinstance(item, Segment):
        return item.start
    taken, file = None, unit.pending.file
    if not isinstance(item, Rejected) and not item.origin.span():
        with suppress(UnreadableError, TransientError):
            (taken,) = decoder().ask(job.execution.decode_timeout_s, "taken", file, item.member)
    return item.origin.start(taken, "EXIF", file.modified_s, timedelta())
