"""Checking zones on a real frame, and redrawing them on stored results."""

from collections.abc import Iterator

import pyarrow as pa

from cpnet.cameras.config import Cameras
from cpnet.drawing import encoded, zones_picture
from cpnet.errors import UsageError
from cpnet.flags import frame_flags
from cpnet.images import Floats
from cpnet.labels.scenes import safe_name
from cpnet.times import Window
from cpnet.zones import COARSE, count_zones, unpack_coarse
from pipelines import storage
from pipelines.count.job import Job
from pipelines.frames import decode_frame, draw_frames
from pipelines.results import conditions
from pipelines.table import SCHEMA, CountsTable, Row, sql_in

TRIES = 5


def draw_zones(job: Job, only: str | None, out: str) -> Iterator[str]:
    """Yields each picture's URL. With `only`, frames of no known camera are taken for that camera's."""
    named = job.cameras.named
    if only is not None and only not in named:
        raise UsageError(f"the cameras file has no camera called {only!r}")
    frames = draw_frames(job, TRIES)
    if only is not None:
        frames = {only: frames.get(only) or frames.get(None, [])}
    drawn = 0
    for name in sorted(named.keys() & frames.keys()):
        pictures = [frame.picture.pixels for unit in frames[name] if (frame := decode_frame(job, unit))]
        if pictures:
            clearest = min(pictures, key=lambda pixels: len(frame_flags(pixels)))
            url = f"{storage.canonical(out)}/{safe_name(name)}.png"
            storage.write(url, encoded(zones_picture(clearest, named[name].view), "PNG"))
            drawn += 1
            yield url
    if not drawn:
        raise UsageError("no readable frame belongs to a camera of the cameras file; for a loose frame, give --camera")


def rezone(folder: str, cameras: Cameras, window: Window) -> tuple[int, int]:
    """The numbers of frames whose zones were redrawn, and of those that kept no density to redraw them from."""
    table = CountsTable.open_existing(folder)
    if not cameras.named:
        raise UsageError("the cameras file lists no cameras")
    named = list(cameras.named)
    counted = " AND ".join(["status = 'ok'", *conditions(table, window, named, known=named)])
    lacking = sum(map(len, table.scan(["camera"], f"{counted} AND density IS NULL")))
    days, redrawn = set(), 0
    for row in table.rows(f"{counted} AND density IS NOT NULL", ["path_day", "source", "camera", "count", "density"]):
        _density(row, cameras)  # Any refusal comes before any change.
        days.add(row["path_day"])
    for day in sorted(days):
        predicate = f"{sql_in('path_day', [day])} AND {counted} AND density IS NOT NULL"
        batches = [_rezoned(batch, cameras) for batch in table.scan(SCHEMA.names, predicate)]
        table.commit(pa.Table.from_batches(batches, SCHEMA), predicate)
        redrawn += sum(map(len, batches))
    return redrawn, lacking


def _rezoned(batch: pa.RecordBatch, cameras: Cameras) -> pa.RecordBatch:
    zones = []
    for row in batch.select(["source", "camera", "count", "density"]).to_pylist():
        view = cameras.named[row["camera"]].view
        zones.append(count_zones(_density(row, cameras), COARSE, view.zones, view.counted))
    field = SCHEMA.field("zones")
    return batch.set_column(SCHEMA.get_field_index("zones"), field, pa.array(zones, field.type))


def _density(row: Row, cameras: Cameras) -> Floats:
    try:
        return unpack_coarse(row["density"], row["count"], cameras.named[row["camera"]].view.counted)
    except UsageError as error:
        raise UsageError(f"{row['source']}: {error}; choose a later period with --since") from None
