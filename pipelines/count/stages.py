"""The two working stages, decode and infer. A plain loop and Ray Data run the same functions."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain

from PIL import Image

from cpnet.cameras.origin import Start, digest
from cpnet.cameras.view import View
from cpnet.counter import Counter, Result
from cpnet.errors import UnreadableError
from cpnet.labels.scenes import frame_name
from cpnet.maps.doubts import DOUBTS
from cpnet.maps.drawing import draw_zones, overlay
from cpnet.maps.zone_counts import count_zones, pack_coarse
from cpnet.media.pictures import DEFAULT_MAX_SIDE, Picture, encoded
from cpnet.media.quality import frame_hash, view_print
from cpnet.media.video import SECOND, leeway_for
from cpnet.profiles.counting import Estimate, count_profiled
from cpnet.profiles.profile import MOVED
from pipelines import storage
from pipelines.count.job import Extras, Job
from pipelines.count.units import Item, Rejected, Segment, Still, Unit
from pipelines.footage.decoder import decoder
from pipelines.footage.reader import TransientError
from pipelines.results.corrected_zones import spared_zones
from pipelines.results.peaks import LONGEST_SIDE, Peak, day_url, spell_url
from pipelines.results.settings import outline
from pipelines.results.table import SCHEMA, Row, path_day


@dataclass(frozen=True)
class ItemRows:
    """The rows of one picture or video segment."""

    rows: list[Row]
    start: Start
    transient_failure: bool


@dataclass
class Counted:
    """A unit with its rows."""

    unit: Unit
    items: list[ItemRows]
    """One for each of the unit's items."""
    peaks: dict[str, Peak] = field(default_factory=dict)
    """By the URL that each would be kept at."""


@dataclass(frozen=True)
class Frame:
    """A decoded frame that waits for the model."""

    row: Row
    """It still lacks its count."""
    picture: Picture
    view: View
    extras: Extras


@dataclass(frozen=True)
class Decoded:
    """Units, and their frames that wait for the model. The units' rows are whole once all frames are counted."""

    units: list[Counted]
    waiting: Iterable[Frame]


type Estimates = list[tuple[Frame, Estimate]]


def decoding(job: Job, units: Sequence[Unit]) -> Decoded:
    """Decode the units' frames as they are asked for, and begin their rows. What cannot be read is a failed row."""
    counted = [Counted(unit, []) for unit in units]

    def frames() -> Iterator[Frame]:
        for own in counted:
            for item in own.unit.items:
                own.items.append((yield from _decode_item(job, own.unit, item)))

    return Decoded(counted, frames())


def decode(job: Job, units: Sequence[Unit]) -> Decoded:
    """Decode all of the units' frames now."""
    lazy = decoding(job, units)
    return Decoded(lazy.units, list(lazy.waiting))


def infer(job: Job, counter_of: Callable[[str], Counter], waiting: Sequence[Frame]) -> Estimates:
    """Count frames, each with its camera's model, and complete their rows."""
    found: Estimates = []
    for model in {frame.row["model"] for frame in waiting}:
        frames = [frame for frame in waiting if frame.row["model"] == model]
        pictures, regions = [frame.picture for frame in frames], [frame.view.counted for frame in frames]
        profiles = [job.profiles.get(frame.row["camera"]) for frame in frames]
        estimates = count_profiled(counter_of(model), pictures, regions, profiles)
        for frame, estimate in zip(frames, estimates, strict=True):
            row = _fill_in(frame, estimate.result)
            if estimate.profile:
                row.update(profile=estimate.profile, raw_count=estimate.raw_count, low=estimate.low, high=estimate.high)
                row["zones"] = spared_zones(row)
            if job.output.heatmaps:
                name = frame_name(row["camera"], row["source"], row["timestamp"], row["offset_s"])
                heatmap = _drawn(job, counter_of, frame, estimate, DEFAULT_MAX_SIDE)
                storage.write(f"{job.output.heatmaps}/{name}.jpg", encoded(heatmap, quality=85))
            found.append((frame, estimate))
    return found


def peaks_of(job: Job, counter_of: Callable[[str], Counter], counted: Iterable[Estimates]) -> dict[str, Peak]:
    """Go through all counted frames, and draw the highest for each URL at which a picture may be kept."""
    highest: dict[str, tuple[float, Frame, Estimate]] = {}
    for frame, estimate in chain.from_iterable(counted):
        for url, height in _peak_places(job, frame):
            if url not in highest or height > highest[url][0]:
                highest[url] = height, frame, estimate
    peaks = {}
    for url, (height, frame, estimate) in highest.items():
        picture = _drawn(job, counter_of, frame, estimate, LONGEST_SIDE)
        peaks[url] = Peak.of(frame.row, height, digest(outline(frame.view.counted)), picture)
    return peaks


def _fill_in(frame: Frame, result: Result) -> Row:
    row, view = frame.row, frame.view
    row.update(status="ok", count=result.count, width=result.width, height=result.height)
    row.update(flags=[*result.flags, *row["flags"]], frame_hash=frame_hash(frame.picture.pixels))
    row["view"] = view_print(frame.picture.pixels) if row["offset_s"] is not None else None
    row["zones"] = count_zones(result.density, result.grid, view.zones, view.counted)
    row["density"] = pack_coarse(result.density, result.grid, view.counted) if frame.extras.density else None
    row["points"] = result.points().astype(float).round(2).tolist() if frame.extras.points else None
    return row


def _peak_places(job: Job, frame: Frame) -> Iterator[tuple[str, float]]:
    """Where the frame would be kept if it were the highest, and how high it is."""
    row, view, folder = frame.row, frame.view, job.output.folder
    if not (folder and job.output.keep_peaks and row["timestamp"] and set(row["flags"]) <= {*DOUBTS, MOVED}):
        return
    yield day_url(folder, row["camera"], row["timestamp"].date()), row["count"]
    limited = [
        (row["count"], view.limit),
        *((own["count"], z.limit) for own, z in zip(row["zones"], view.zones, strict=True)),
    ]
    if over := [count / max(limit, 1) for count, limit in limited if limit is not None and count > limit]:
        yield spell_url(folder, row["camera"], row["timestamp"]), max(over)


def _drawn(job: Job, counter_of: Callable[[str], Counter], frame: Frame, estimate: Estimate, side: int) -> Image.Image:
    row, result = frame.row, estimate.result
    heads = estimate.all_heads(counter_of(row["model"]), frame.picture, frame.view.counted) if job.output.blur else None
    image = overlay(frame.picture.pixels, result.density, side, heads, f"{result.count:.0f}")
    draw_zones(image, frame.view.zones, {zone["name"]: zone["count"] for zone in row["zones"]})
    return image


def blank_row(job: Job, unit: Unit, item: Item, start: Start, offset: int | None = None) -> Row:
    """Begin a row, with the status `empty`. `offset` is in microseconds."""
    file = unit.pending.file
    return dict.fromkeys(SCHEMA.names) | {
        "source": item.source,
        "offset_s": None if offset is None else offset / SECOND,
        "camera": item.origin.camera,
        "timestamp": start.utc and start.utc + timedelta(microseconds=offset or 0),
        "status": "empty",
        "zones": [],
        "flags": ["ambiguous_time"] if start.ambiguous else [],
        "model": job.model_of(item.origin.settings).name,
        "file": file.url,
        "version": file.version,
        "unit": unit.number,
        "units": unit.total,
        "settings": unit.pending.settings,
        "retry": False,
        "gave_way": False,
        "recording": start.recording,
        # Two recordings from the hour that came twice must not be taken for copies of each other.
        "feed": item.origin.feed if isinstance(item, Segment) and start.utc and not start.ambiguous else None,
        "path_day": path_day(file.url),
    }


def _decode_item(job: Job, unit: Unit, item: Item) -> Generator[Frame, None, ItemRows]:
    rows: list[Row] = []
    file = unit.pending.file
    start = item.start if isinstance(item, Segment) else item.origin.start(None, "", file.modified_s, timedelta())
    try:
        if isinstance(item, Rejected):
            raise (TransientError if item.transient else UnreadableError)(item.cause)
        if isinstance(item, Still):
            (picture,) = decoder().ask(
                job.execution.decode_timeout_s, "still", file, item.member, job.model_of(item.origin.settings).max_side
            )
            start = item.origin.start(picture.taken, "EXIF", file.modified_s, timedelta())
            rows.append(blank_row(job, unit, item, start))
            yield Frame(rows[0], picture, item.origin.settings.view, unit.pending.extras)
        else:
            yield from _decode_segment(job, unit, item, rows)
    except (UnreadableError, TransientError) as error:
        # One row stands for all that was not reached, at the first slot that is missing.
        offset = None
        if isinstance(item, Segment):
            offset = round(rows[-1]["offset_s"] * SECOND) + item.slots.step if rows else item.slots.start
        rows.append(blank_row(job, unit, item, start, offset) | {"status": "failed", "error": str(error)})
        return ItemRows(rows, start, isinstance(error, TransientError))
    return ItemRows(rows, start, False)


def _decode_segment(job: Job, unit: Unit, segment: Segment, rows: list[Row]) -> Iterator[Frame]:
    camera = segment.origin.settings
    model = job.model_of(camera)
    request = (
        segment.member,
        segment.video,
        segment.slots,
        model.max_side,
        0 if model.exact else leeway_for(camera.every),
    )
    for found in (
        decoder().ask(job.execution.decode_timeout_s, "frames", unit.pending.file, *request) if segment.slots else ()
    ):
        rows.append(row := blank_row(job, unit, segment, segment.start, found.time))
        if found.picture:
            row["flags"] += found.flags
            yield Frame(row, found.picture, camera.view, unit.pending.extras)
        else:
            row.update(status="failed", error="the video's data for this moment cannot be decoded")
    if segment.damage:
        first_missing = segment.slots.start + len(segment.slots) * segment.slots.step
        rows.append(
            blank_row(job, unit, segment, segment.start, first_missing) | {"status": "failed", "error": segment.damage}
        )
