"""Writes results flat, as Parquet or as CSV in which text stays text."""

import csv
import io
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.results.query import COLUMNS, rows_of
from pipelines.results.table import Row

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export(batches: pa.RecordBatchReader, destination: str) -> None:
    """Write the rows as Parquet or as CSV, by the destination's extension."""
    if not destination.lower().endswith(".parquet"):
        write_csv(destination, COLUMNS, map(_flat, rows_of(batches)))
        return
    with storage.replacing(storage.canonical(destination)) as file, pq.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_csv(destination: str, columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file in which no text can run as a formula."""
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
