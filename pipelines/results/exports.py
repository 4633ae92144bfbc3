"""Writes results flat, as Parquet or as CSV in which text stays text."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.results.query import rebatched, rows_of
from pipelines.results.table import Row

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export(batches: pa.RecordBatchReader, destination: str) -> None:
    """Write the rows as Parquet or as CSV, by the destination's extension."""
    with storage.replacing(storage.canonical(destination)) as file:
        if destination.lower().endswith(".parquet"):
            with pq.ParquetWriter(file, batches.schema) as writer:
                for batch in rebatched(batches):
                    writer.write_batch(batch)
        elif "flags" in batches.schema.names:
            _write_rows(file, batches.schema.names, map(_flat, rows_of(batches)))
        else:
            texts = (with_times_as_text(batch, _cell) for batch in rebatched(batches))
            for number, batch in enumerate(chain([with_times_as_text(_empty(batches.schema), _cell)], texts)):
                pa.csv.write_csv(batch, file, pa.csv.WriteOptions(include_header=not number))


def with_times_as_text(batch: pa.RecordBatch, spell: Callable[[Any], Any]) -> pa.RecordBatch:
    """Spell the values of the columns of times and of text, once for each that differs."""

    def spelt(column: pa.Array) -> pa.Array:
        if not (pa.types.is_timestamp(column.type) or pa.types.is_string(column.type)):
            return column
        encoded = column.dictionary_encode()
        return pa.array(list(map(spell, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices)

    return pa.record_batch(list(map(spelt, batch.columns)), names=batch.schema.names)


def _empty(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)


def write_csv(destination: str, columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file in which no text can run as a formula."""
    with storage.replacing(storage.canonical(destination)) as file:
        _write_rows(file, columns, rows)


def _write_rows(file: IO[bytes], columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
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
