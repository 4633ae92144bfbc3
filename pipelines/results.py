"""The table's current rows, filtered, sorted and written flat."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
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

BATCH_ROWS = 65_536
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def select(folder: str, window: Window, cameras: list[str]) -> Iterator[pa.RecordBatchReader]:
    if not (table := CountsTable.open(folder)):
        raise UsageError(f"{folder} holds no results; `cpnet count SOURCE --out {folder}` writes them")
    conditions = [sql_in("camera", cameras)] if cameras else []
    for camera in cameras:
        if next(table.rows(sql_in("camera", [camera]), ["camera"]), None) is None:
            raise UsageError(f"the results in {folder} have no camera called {camera!r}")
    for comparison, bound in ((">=", window.since), ("<", window.until)):
        if bound:
            conditions.append(f"timestamp {comparison} {sql_literal(bound)}")
    with scratch_database() as database:
        database.register("counts", table.scan(list(RESULT_COLUMNS), " AND ".join(conditions) or None))
        ordered = database.sql("SELECT * FROM counts ORDER BY camera, timestamp, source, offset_s")
        yield ordered.to_arrow_reader(BATCH_ROWS)


def rows_of(batches: pa.RecordBatchReader) -> Iterator[Row]:
    for batch in batches:
        yield from batch.to_pylist()


def export(batches: pa.RecordBatchReader, destination: str) -> None:
    with storage.replacing(storage.canonical(destination)) as file:
        if destination.lower().endswith(".parquet"):
            with pq.ParquetWriter(file, batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            return
        text = io.TextIOWrapper(file, "utf-8", newline="")
        _write_csv(rows_of(batches), text)
        text.detach()


def _write_csv(rows: Iterable[Row], file: io.TextIOWrapper) -> None:
    writer = csv.writer(file)
    writer.writerow(RESULT_COLUMNS)
    for row in rows:
        flat = row | {"flags": " ".join(row["flags"]), "zones": json.dumps(row["zones"]) if row["zones"] else ""}
        writer.writerow(map(_cell, flat.values()))


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"  # Or a spreadsheet would run it.
    return value.isoformat() if isinstance(value, datetime) else value


def json_line(row: Row) -> str:
    return json.dumps({column: row[column] for column in RESULT_COLUMNS}, default=datetime.isoformat)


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
        note = row["error"] or ", ".join(row["flags"])
        source = f"{row['source']}  ({note})" if note else row["source"]
        line = self.LAYOUT.format(count, row["status"], time, offset, row["camera"] or "-", source)
        # A file's name must not be able to steer the terminal.
        print(line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line))
