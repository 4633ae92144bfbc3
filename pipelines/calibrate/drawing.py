"""Draws frames that are spread over a camera's footage. The same footage always gives the same ones."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, zip_longest

from cpnet.media.video import SECOND
from cpnet.threads import map_in_threads
from pipelines.calibrate.places import Place
from pipelines.count.job import Job
from pipelines.count.listing import origin_of
from pipelines.count.plan import Pending
from pipelines.count.split import split
from pipelines.count.units import Segment, Still
from pipelines.footage.kinds import Kind, kind_of

FRAMES = 64
LONGEST_FILE = timedelta(hours=1)
LISTED_FILES, OPENED_FILES, OPENED_ARCHIVES = 1024, 96, 8


def spread[T](things: Sequence[T], time_of: Callable[[T], datetime | None], number: int) -> list[T]:
    """Take things at random, but from each part of their period in turn, so that a busy hour is only an hour."""
    shuffled = random.Random(0).sample(things, len(things))
    times = list(map(time_of, shuffled))
    if len(known := list(filter(None, times))) < len(times) or not known:
        return shuffled[:number]
    first, length = min(known), max(known) - min(known) + timedelta(seconds=1)
    parts = defaultdict(list)
    for thing, time in zip(shuffled, known, strict=True):
        parts[number * (time - first) // length].append(thing)
    return [thing for thing in chain.from_iterable(zip_longest(*parts.values())) if thing is not None][:number]


def named_time(job: Job, pending: Pending) -> datetime | None:
    """Return the start that a file's path gives."""
    return span[0] if (span := _span(job, pending)) else None


def _span(job: Job, pending: Pending) -> tuple[datetime, datetime | None] | None:
    return origin_of(job.footage.cameras, pending.file, pending.root, pending.file.url).span()


def draw_places(job: Job, files: Sequence[Pending]) -> dict[str | None, list[Place]]:
    """Draw frames from some of these files, by camera."""
    archives = [pending for pending in files if kind_of(pending.file.url) is Kind.ARCHIVE]
    loose = [pending for pending in files if kind_of(pending.file.url) is not Kind.ARCHIVE]
    loose = [
        pending
        for pending in loose
        if not (span := _span(job, pending))
        or not job.footage.window.excludes(span[0], span[1] or span[0] + LONGEST_FILE)
    ]
    opened = spread(loose, partial(named_time, job), OPENED_FILES) + archives[:OPENED_ARCHIVES]
    places: dict[str | None, list[Place]] = defaultdict(list)
    for found in map_in_threads(partial(places_in, job), opened):
        for camera, own in found.items():
            places[camera] += own
    return {camera: spread(own, lambda place: place.timestamp, FRAMES) for camera, own in places.items()}


def places_in(job: Job, pending: Pending) -> dict[str | None, list[Place]]:
    """Draw frames from one file, by camera."""
    places = defaultdict(list)
    for item in (item for unit in split(job, pending).units for item in unit.items):
        if isinstance(item, Still):
            span = item.origin.span()
            places[item.origin.camera].append(Place(item.source, pending.file.url, None, span[0] if span else None))
        elif isinstance(item, Segment):
            places[item.origin.camera] += _moments(item, pending.file.url)
    return {camera: spread(own, lambda place: place.timestamp, FRAMES) for camera, own in places.items() if own}


def _moments(segment: Segment, file: str) -> Iterator[Place]:
    start = segment.start.utc
    return (
        Place(segment.source, file, slot / SECOND, start and start + timedelta(microseconds=slot))
        for slot in segment.slots
    )
