"""The table's current rows, filtered, sorted and written flat."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cpnet.errors import UsageError
from cpnet.times import Window
from pipelines import storage
from pipelines.scratch import scratch_database
from pipelines.table import RESULT_COLUMNS, CountsTable, Row, sql_in, sql_literal

COLUMNS = (*RESULT_COLUMNS, "points")
BATCH_ROWS = 65_536
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def conditions(table: CountsTable, window: Window, cameras: list[str], known: Collection[str] = ()) -> list[str]:
    """SQL for the rows in the window, of those cameras. A camera that is neither `known` nor counted is a mistake."""
    for camera in cameras:
        if camera not in known and next(table.rows(sql_in("camera", [camera]), ["camera"]), None) is None:
            raise UsageError(f"the results in {table.url} have no camera called {camera!r}")
    bounds = [f"timestamp {sign} {sql_literal(t)}" for sign, t in ((">=", window.since), ("<", window.until)) if t]
    return [sql_in("camera", cameras), *bounds] if cameras else bounds


@contextmanager
def select(folder: str, window: Window, cameras: list[str]) -> Iterator[pa.RecordBatchReader]:
    table = CountsTable.open_existing(folder)
    predicate = " AND ".join(conditions(table, window, cameras)) or None
    with scratch_database() as database:
        database.register("counts", table.scan(COLUMNS, predicate))
        ordered = database.sql("SELECT * FROM counts ORDER BY camera, timestamp, source, offset_s")
        yield ordered.to_arrow_reader(BATCH_ROWS)


def rows_of(batches: pa.RecordBatchReader) -> Iterator[Row]:
    for batch in batches:
        yield from batch.to_pylist()


def export(batches: pa.RecordBatchReader, destination: str) -> None:
    if not destination.lower().endswith(".parquet"):
        write_csv(destination, COLUMNS, map(_flat, rows_of(batches)))
        return
    with storage.replacing(storage.canonical(destination)) as file, pq.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_csv(destination: str, columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with storage.replacing(storage.canonical(destination)) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in rows)
        text.detach()


def _flat(row: Row) -> Iterable[Any]:
    lists = {column: json.dumps(row[column]) if row[column] else "" for column in ("zones", "points")}
    return (row | lists | {"flags": " ".join(row["flags"])}).values()


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"  # Or a spreadsheet would run it.
    return value.isoformat() if isinstance(value, datetime) else value


def json_line(row: Row) -> str:
    return json.dumps({column: row[column] for column in COLUMNS}, default=datetime.isoformat)


class TablePrinter:
    """Prints rows as they come, so the columns have fixed widths and the long ones go last."""

    LAYOUT = "{:>9}  {:<6}  {:<25}  {:>8}  {:<12}  {}"

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._has_header = False

    def __call__(self, row: Row) -> None:
        if not self._has_header:
            print(self.LAYOUT.format("count", "status", "time", "offset_s", "camera", "source"))
            self._has_header = True
        count = "-" if row["count"] is None else f"{row['count']:.1f}"
        time = row["timestamp"].astimezone(self._zone).isoformat(" ", "seconds") if row["timestamp"] else "-"
        offset = "-" if row["offset_s"] is None else f"{row['offset_s']:.10g}"
        zones = [f"{zone['name']} {zone['count']:.1f}" for zone in row["zones"]]
        note = row["error"] or ", ".join([*row["flags"], *zones])
        source = f"{row['source']}  ({note})" if note else row["source"]
        line = self.LAYOUT.format(count, row["status"], time, offset, row["camera"] or "-", source)
        # A file's name must not be able to steer the terminal.
        print(line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line))
