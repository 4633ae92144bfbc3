"""The table's current rows, filtered and sorted."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, tzinfo

import pyarrow as pa

from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.media.times import Window
from pipelines.results.scratch import scratch_database
from pipelines.results.table import RESULT_COLUMNS, CountsTable, Row, sql_in, sql_literal

COLUMNS = tuple(RESULT_COLUMNS)
BATCH_ROWS = 65_536


def conditions(table: CountsTable, window: Window, cameras: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """SQL for the rows in the window, of those cameras. A camera that is neither `known` nor counted is a mistake."""
    if isinstance(cameras, str):
        raise UsageError(f"give cameras as a list, such as [{cameras!r}]")
    for camera in cameras:
        if camera not in known and next(table.rows(sql_in("camera", [camera]), ["camera"]), None) is None:
            raise UsageError(f"the results in {table.url} have no camera called {camera!r}")
    bounds = [f"timestamp {sign} {sql_literal(t)}" for sign, t in ((">=", window.since), ("<", window.until)) if t]
    return [sql_in("camera", cameras), *bounds] if cameras else bounds


def read_results(
    folder: Location,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    timezone: tzinfo = UTC,
) -> pa.RecordBatchReader:
    """Stream the rows that `cpnet results` prints, sorted by camera, time and source.

    `only` names cameras. `timezone` is that of a `since` or `until` without an offset.
    """
    window, table = Window.parse(since, until, timezone), CountsTable.open_existing(folder)
    rows = table.scan(COLUMNS, " AND ".join(conditions(table, window, only)) or None)

    def ordered() -> Iterator[pa.RecordBatch]:
        with scratch_database() as database:
            database.register("counts", rows)
            query = database.sql("SELECT * FROM counts ORDER BY camera, timestamp, source, offset_s")
            yield from (batch.cast(rows.schema) for batch in query.to_arrow_reader(BATCH_ROWS))

    return pa.RecordBatchReader.from_batches(rows.schema, ordered())


def with_local_time(batches: pa.RecordBatchReader, zone: tzinfo) -> pa.RecordBatchReader:
    """Add the column `local_time`: the timestamp in that zone."""
    local = pa.field("local_time", pa.timestamp("us", str(zone)))
    extended = (batch.append_column(local, batch["timestamp"].cast(local.type)) for batch in batches)
    return pa.RecordBatchReader.from_batches(batches.schema.append(local), extended)


def rebatched(batches: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Join small batches, as each costs time and a Parquet row group."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= BATCH_ROWS:
            yield pa.concat_batches(waiting)
            waiting = []
    if waiting:
        yield pa.concat_batches(waiting)


def rows_of(batches: pa.RecordBatchReader) -> Iterator[Row]:
    """Yield each row as a dictionary."""
    for batch in batches:
        yield from batch.to_pylist()
