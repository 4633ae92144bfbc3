"""A temporary DuckDB database, for joins and sorts that may not fit in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "memory_limit": "400MB",
    "threads": 2,
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
}


@contextmanager
def scratch_database() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database for the block, with bounded memory and times in UTC."""
    import duckdb

    with (
        tempfile.TemporaryDirectory(prefix="cpnet-") as folder,
        duckdb.connect(config=SETTINGS | {"temp_directory": folder}) as database,
    ):
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield database


def streamed(
    database: duckdb.DuckDBPyConnection, query: str, parameters: object = None, **inputs: pa.RecordBatchReader
) -> Iterator[tuple[Any, ...]]:
    """Yield a query's rows from a cursor of its own, so that the database can be used in the meantime."""
    with database.cursor() as cursor:
        for name, rows in inputs.items():
            cursor.register(name, rows)
        cursor.execute(query, parameters)
        while batch := cursor.fetchmany(1000):
            yield from batch
