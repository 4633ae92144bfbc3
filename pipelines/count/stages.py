"""The two working stages, decode and infer. A plain loop and Ray Data run the same functions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from cpnet.cameras.origin import Start
from cpnet.counter import Counter
from cpnet.errors import UnreadableError
from cpnet.flags import frame_hash
from cpnet.images import Picture
from cpnet.video import SECOND
from pipelines.count.decoder import decoder
from pipelines.count.job import Job
from pipelines.count.reader import PassingError
from pipelines.count.units import Item, Refusal, Still, Stretch, Unit
from pipelines.table import SCHEMA, Row, path_day


@dataclass(frozen=True)
class ItemRows:
    rows: list[Row]
    start: Start
    passing_failure: bool


@dataclass(frozen=True)
class Counted:
    unit: Unit
    items: list[ItemRows]
    """One for each of the unit's items."""


@dataclass(frozen=True)
class Decoded:
    units: list[Counted]
    waiting: list[tuple[Row, Picture]]
    """The rows that still lack their count."""


def decode(job: Job, units: Sequence[Unit]) -> Decoded:
    waiting: list[tuple[Row, Picture]] = []
    return Decoded([Counted(u, [_decode_item(job, u, item, waiting) for item in u.items]) for u in units], waiting)


def infer(counter: Counter, decoded: Decoded) -> list[Counted]:
    results = counter.count_pictures([picture for _, picture in decoded.waiting])
    for (row, picture), result in zip(decoded.waiting, results, strict=True):
        row.update(status="ok", count=result.count, width=result.width, height=result.height)
        row.update(flags=[*result.flags, *row["flags"]], frame_hash=frame_hash(picture.pixels))
    return decoded.units


def blank_row(job: Job, unit: Unit, item: Item, start: Start, offset: int | None = None) -> Row:
    """An `empty` row. `offset` is in microseconds."""
    file = unit.pending.file
    return dict.fromkeys(SCHEMA.names) | {
        "source": item.source,
        "offset_s": None if offset is None else offset / SECOND,
        "camera": item.origin.camera,
        "timestamp": start.utc and start.utc + timedelta(microseconds=offset or 0),
        "status": "empty",
        "zones": [],
        "flags": ["ambiguous_time"] if start.ambiguous else [],
        "model": job.model,
        "file": file.url,
        "version": file.version,
        "unit": unit.number,
        "units": unit.total,
        "settings": unit.pending.settings,
        "retry": False,
        "gave_way": False,
        "recording": start.recording,
        # Two recordings from the hour that came twice must not be taken for copies of each other.
        "feed": item.origin.feed if isinstance(item, Stretch) and start.utc and not start.ambiguous else None,
        "path_day": path_day(file.url),
    }


def _decode_item(job: Job, unit: Unit, item: Item, waiting: list[tuple[Row, Picture]]) -> ItemRows:
    rows: list[Row] = []
    file = unit.pending.file
    start = item.start if isinstance(item, Stretch) else item.origin.start(None, "", file.modified_s, timedelta())
    try:
        if isinstance(item, Refusal):
            raise (PassingError if item.passing else UnreadableError)(item.cause)
        if isinstance(item, Still):
            (picture,) = decoder().ask(job.decode_timeout_s, "still", file, item.member, job.max_side)
            start = item.origin.start(picture.taken, "EXIF", file.modified_s, timedelta())
            rows.append(blank_row(job, unit, item, start))
            waiting.append((rows[0], picture))
        else:
            for row in _decode_stretch(job, unit, item, waiting):
                rows.append(row)
    except (UnreadableError, PassingError) as error:
        # One row stands for all that was not reached, at the first slot that is missing.
        offset = None
        if isinstance(item, Stretch):
            offset = round(rows[-1]["offset_s"] * SECOND) + item.slots.step if rows else item.slots.start
        rows.append(blank_row(job, unit, item, start, offset) | {"status": "failed", "error": str(error)})
        return ItemRows(rows, start, isinstance(error, PassingError))
    return ItemRows(rows, start, False)


def _decode_stretch(job: Job, unit: Unit, stretch: Stretch, waiting: list[tuple[Row, Picture]]) -> Iterator[Row]:
    request = (stretch.member, stretch.video, stretch.slots, job.max_side)
    for found in decoder().ask(job.decode_timeout_s, "frames", unit.pending.file, *request) if stretch.slots else ():
        row = blank_row(job, unit, stretch, stretch.start, found.time)
        if found.picture:
            row["flags"] += found.flags
            waiting.append((row, found.picture))
        else:
            row.update(status="failed", error="the video's data for this moment cannot be decoded")
        yield row
    if stretch.damage:
        first_missing = stretch.slots.start + len(stretch.slots) * stretch.slots.step
        yield blank_row(job, unit, stretch, stretch.start, first_missing) | {
            "status": "failed",
            "error": stretch.damage,
        }
