"""Occupancy by the quarter of an hour, the hour or the day, on the display zone's clock."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta, tzinfo
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cpnet.cameras.config import Cameras
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.media.times import Window, parse_duration
from pipelines.report.load import Results
from pipelines.report.series import DAY_S, HOUR_S, Values
from pipelines.report.tracks import GroupTrack, Track, period_of, tracks_of
from pipelines.results.cameras import cameras_for
from pipelines.results.table import CountsTable

MAX_PERIODS = 2_000_000
FIGURES = ("mean", "peak", "mean_per_m2", "peak_per_m2", "coverage")


def clock_edges(start: float, end: float, step_s: int, zone: tzinfo) -> Values:
    """Return the starts of the periods that cover `start` to `end`, and the end of the last.

    Periods of up to an hour have their true length, so a day may have 23 or 25 hours. Longer ones follow the clock.
    """
    first, days = datetime.fromtimestamp(start, zone).date(), math.ceil(step_s / DAY_S)
    dates = [first + timedelta(days=n) for n in range(0, math.ceil((end - start) / DAY_S) + 2 * days + 2, days)]
    midnights = [datetime.combine(day, time(), zone) for day in dates]
    if step_s <= HOUR_S:
        edges = np.concatenate([np.arange(a.timestamp(), b.timestamp(), step_s) for a, b in pairwise(midnights)])
    else:
        edges = np.unique(
            [(own + timedelta(seconds=s)).timestamp() for own in midnights for s in range(0, DAY_S, step_s)]
        )
    return edges[edges.searchsorted(start, "right") - 1 : edges.searchsorted(end) + 1]


def read_periods(
    folder: Location,
    by: str,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    cameras: Location | None = None,
) -> pa.RecordBatchReader:
    """Stream what `cpnet results --by` prints: a row for each camera, zone or group, and each period."""
    step_s = parse_duration(by).total_seconds()
    if step_s < 60 or step_s % 1 or (HOUR_S % step_s and (step_s % HOUR_S or DAY_S % step_s) and step_s % DAY_S):
        raise UsageError(f"--by {by} must be at least 1m and divide an hour, or be hours that divide a day, or be days")
    table = CountsTable.open_existing(folder)
    known = cameras_for(table, cameras)
    zone = known.display_timezone
    results = Results(table, Window.parse(since, until, zone), only, list(known.named))
    start, end = period_of(results, known)
    if (end - start) / step_s > MAX_PERIODS:
        raise UsageError(f"that is over the limit of {MAX_PERIODS:,} periods; give --since, or a longer --by")
    moment = pa.timestamp("us", str(zone))
    names = dict.fromkeys(("camera", "zone", "group"), pa.string()) | {"start": moment, "end": moment}
    schema = pa.schema(
        names | {"frames": pa.int64()} | dict.fromkeys(FIGURES, pa.float64()) | {"incomplete": pa.bool_()}
    )
    edges = clock_edges(start, end, int(step_s), zone)
    return pa.RecordBatchReader.from_batches(schema, _batches(results, known, edges, schema) if end > start else [])


def _batches(results: Results, cameras: Cameras, edges: Values, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    times = pa.array(np.rint(edges * 1e6).astype(np.int64), schema.field("start").type)

    def batch(camera: str | None, group: str | None, track: Track) -> pa.RecordBatch:
        own, area = track.series.aggregate(edges), track.area_m2 or np.nan
        names = [pa.repeat(pa.scalar(name, pa.string()), len(edges) - 1) for name in (camera, track.zone, group)]
        figures = (own.mean, own.peak, own.mean / area, own.peak / area, own.coverage)
        arrays = [pa.array(values, mask=np.isnan(values)) for values in figures]
        return pa.record_batch([*names, times[:-1], times[1:], own.frames, *arrays, own.incomplete], schema)

    for own in tracks_of(results, cameras):
        if isinstance(own, GroupTrack):
            yield batch(None, own.name, own.track)
        else:
            yield from (batch(own.name or None, None, track) for track in own.tracks)
