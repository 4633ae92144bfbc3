"""Prints rows of results, as a table or as JSON lines."""

import json
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Any

import pyarrow as pa

from pipelines.logs import escaped
from pipelines.results.exports import with_times_as_text
from pipelines.results.query import COLUMNS, rebatched
from pipelines.results.scratch import scratch_database
from pipelines.results.table import Row


def row_printer(as_json: bool, zone: tzinfo) -> Callable[[dict[str, Any]], None]:
    """Return a function that prints one row, as JSON or in a table with times in `zone`."""
    return (lambda row: print(json_line(row))) if as_json else TablePrinter(zone)


def print_periods(batches: pa.RecordBatchReader, as_json: bool) -> None:
    """Print the rows of `results --by`. There may be millions, so DuckDB formats them."""
    layout = "{:<25}  {:>8}  {:>8}  {:>8}  {:>8}  {}"
    figures = "".join(f"coalesce(format('{{:.2f}}', {own}), '-'), " for own in ("mean", "peak", "peak_per_m2"))
    place = """coalesce("group" || ' (group)', concat_ws(' / ', coalesce(camera, '-'), zone))"""
    line = (
        "to_json(periods)"
        if as_json
        else f"format('{layout}', start, {figures} format('{{:.0f}}%', 100 * coverage), {place})"
    )

    def spell(value: str | datetime) -> str:
        return value.isoformat() if isinstance(value, datetime) else value if as_json else escaped(value)

    if not as_json:
        print(layout.format("start", "mean", "peak", "per m2", "coverage", "place"))
    with scratch_database() as database:
        database.execute("SET preserve_insertion_order = true")
        for batch in rebatched(batches):
            database.register("periods", pa.table(with_times_as_text(batch, spell)))
            print("\n".join(database.sql(f"SELECT {line} AS line FROM periods").to_arrow_table()["line"].to_pylist()))


def json_line(row: Row) -> str:
    """Encode a row's public columns as one line of JSON."""
    return json.dumps({column: row[column] for column in COLUMNS}, default=datetime.isoformat)


class TablePrinter:
    """Prints rows as they come, so the columns have fixed widths and the long ones go last."""

    LAYOUT = "{:>9}  {:<6}  {:<25}  {:>8}  {:<12}  {}"

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._has_header = False

    def __call__(self, row: Row) -> None:
        """Print a row, after the header if it is the first."""
        if not self._has_header:
            print(self.LAYOUT.format("count", "status", "time", "offset_s", "camera", "source"))
            self._has_header = True
        count = "-" if row["count"] is None else f"{row['count']:.1f}"
        time = row["timestamp"].astimezone(self._zone).isoformat(" ", "seconds") if row["timestamp"] else "-"
        offset = "-" if row["offset_s"] is None else f"{row['offset_s']:.10g}"
        zones = [f"{zone['name']} {zone['count']:.1f}" for zone in row["zones"]]
        interval = [] if row["low"] is None else [f"{row['low']:.1f} to {row['high']:.1f}"]
        note = row["error"] or ", ".join([*interval, *row["flags"], *zones])
        source = f"{row['source']}  ({note})" if note else row["source"]
        line = self.LAYOUT.format(count, row["status"], time, offset, row["camera"] or "-", source)
        print(escaped(line))
