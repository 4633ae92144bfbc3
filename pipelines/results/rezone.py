"""Counts the people in new zones from the coarse density maps of stored results."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache

import pyarrow as pa

from cpnet.cameras.config import Cameras
from cpnet.errors import UsageError
from cpnet.maps.zone_counts import COARSE, check_coarse, count_zones, unpack_coarse
from cpnet.media.times import Window
from cpnet.profiles.profile import MOVED, sight_in
from pipelines.footage.cameras_file import read_cameras
from pipelines.footage.kinds import Kind, kind_of
from pipelines.results.cameras import keep_cameras
from pipelines.results.corrected_zones import spared_zones
from pipelines.results.query import conditions
from pipelines.results.settings import with_zones, zones_hash
from pipelines.results.table import SCHEMA, CountsTable, Row, sql_in

MOVE_COLUMNS = ("camera", "profile", "flags", "timestamp")


def rezone(folder: str, cameras_file: str, since: str | None, until: str | None) -> tuple[int, int]:
    """Redraw the zones, and return the numbers of frames redrawn and of frames that kept no density."""
    cameras = read_cameras(cameras_file)
    window, table = Window.parse(since, until, cameras.display_timezone), CountsTable.open_existing(folder)
    if not cameras.named:
        raise UsageError("the cameras file lists no cameras")
    named = list(cameras.named)
    counted = " AND ".join(["status = 'ok'", *conditions(table, window, named, known=named)])
    if not (since or until):
        _refuse_moves(table.rows(f"{counted} AND density IS NOT NULL AND timestamp IS NOT NULL", MOVE_COLUMNS))
    lacking = sum(map(len, table.scan(["camera"], f"{counted} AND density IS NULL")))
    redrawable = f"({counted} AND density IS NOT NULL) IS TRUE"
    days, redrawn = set(), 0
    for row in table.rows(f"{counted} AND density IS NOT NULL", ["path_day", "source", "camera", "density"]):
        _check(row, cameras)  # Any refusal comes before any change.
        days.add(row["path_day"])
    for day in sorted(days):
        in_day = sql_in("path_day", [day])
        # A file has the new zones only if all its frames have, so those that keep any old ones are found first.
        behind = f"{in_day} AND status = 'ok' AND {sql_in('camera', named)} AND NOT ({redrawable})"
        unchanged = {row["file"] for row in table.rows(behind, ["file"])}
        batches = [_rezoned(batch, cameras) for batch in table.scan(SCHEMA.names, f"{in_day} AND {redrawable}")]
        redrawn += sum(map(len, batches))
        renewed = {file for batch in batches for file in batch["file"].unique().to_pylist()} - unchanged
        batches += table.scan(SCHEMA.names, f"{in_day} AND NOT ({redrawable})")
        table.commit(pa.Table.from_batches([_renewed(batch, renewed, cameras) for batch in batches], SCHEMA), in_day)
    if not redrawn:
        raise UsageError(f"no frame of these cameras in {folder} was counted with --keep-density")
    keep_cameras(folder, cameras_file)
    return redrawn, lacking


def _refuse_moves(rows: Iterable[Row]) -> None:
    """One set of polygons cannot suit the frames from before a lasting move and those from after it."""
    latest: dict[tuple[str, str, bool], datetime] = {}
    for row in rows:
        key = row["camera"], sight_in(row["profile"]), MOVED in row["flags"]
        if key not in latest or row["timestamp"] > latest[key]:
            latest[key] = row["timestamp"]
    for (camera, sight, has_moved), last in latest.items():
        if has_moved and (unmoved := latest.get((camera, sight, False), last)) < last:
            raise UsageError(
                f"{camera} was moved after {unmoved.isoformat()}; "
                "give --since or --until, for the period that its zones are drawn for"
            )


def _rezoned(batch: pa.RecordBatch, cameras: Cameras) -> pa.RecordBatch:
    zones = []
    for row in batch.select(["camera", "count", "raw_count", "profile", "density"]).to_pylist():
        view = cameras.named[row["camera"]].view
        density = unpack_coarse(row["density"], row["count"], view.counted)
        zones.append(spared_zones(row | {"zones": count_zones(density, COARSE, view.zones, view.counted)}))
    field = SCHEMA.field("zones")
    return batch.set_column(SCHEMA.get_field_index("zones"), field, pa.array(zones, field.type))


def _renewed(batch: pa.RecordBatch, files: set[str], cameras: Cameras) -> pa.RecordBatch:
    """Record in these files' settings that they have the present zones, so that --recount leaves them be."""

    @cache
    def renewed(settings: str, camera: str | None, is_archive: bool) -> str:
        own = None if is_archive else cameras.settings_of(camera)
        return with_zones(settings, zones_hash(cameras, own))

    rows = zip(*(batch[name].to_pylist() for name in ("settings", "camera", "file")), strict=True)
    hashes = [
        renewed(own, camera, kind_of(file) is Kind.ARCHIVE) if file in files else own for own, camera, file in rows
    ]
    return batch.set_column(SCHEMA.get_field_index("settings"), "settings", pa.array(hashes, pa.string()))


def _check(row: Row, cameras: Cameras) -> None:
    try:
        check_coarse(row["density"], cameras.named[row["camera"]].view.counted)
    except UsageError as error:
        raise UsageError(f"{row['source']}: {error}; choose a later period with --since") from None
