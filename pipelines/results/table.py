"""The results: a Delta Lake table that is also the ledger of what has been counted."""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError, TableNotFoundError

from cpnet.errors import CpnetError, UsageError, describe
from cpnet.files import Location
from cpnet.media.times import Window, day_in_path
from pipelines import storage
from pipelines.results.delta import FAILURES, Handle, Overtaken, repeated, storage_options

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
ABOUT = json.dumps({"cpnet_format": FORMAT_VERSION})
TABLE_NAME = "counts.delta"
LOGS_FOLDER = "count-logs"
UNDATED = "undated"
COMPACTED_BYTES = 64 * 2**20
Row = dict[str, Any]

ZONE = pa.struct({"name": pa.string(), "count": pa.float64(), "per_m2": pa.float64()})
RESULT_COLUMNS = {
    "source": pa.string(),
    "offset_s": pa.float64(),
    "camera": pa.string(),
    "timestamp": pa.timestamp("us", "UTC"),
    "status": pa.string(),
    "error": pa.string(),
    "count": pa.float64(),
    "zones": pa.list_(ZONE),
    "flags": pa.list_(pa.string()),
    "width": pa.int32(),
    "height": pa.int32(),
    "model": pa.string(),
    "frame_hash": pa.string(),
    "points": pa.list_(pa.list_(pa.float32())),
    "low": pa.float64(),
    "high": pa.float64(),
    "profile": pa.string(),
}
LEDGER_COLUMNS = {
    "density": pa.binary(),
    "file": pa.string(),
    "version": pa.string(),
    "unit": pa.int32(),
    "units": pa.int32(),
    "settings": pa.string(),
    "retry": pa.bool_(),
    "gave_way": pa.bool_(),
    "recording": pa.string(),
    "feed": pa.string(),
    "path_day": pa.string(),
    "view": pa.binary(),
    "raw_count": pa.float64(),
}
SCHEMA = pa.schema(RESULT_COLUMNS | LEDGER_COLUMNS)


class RivalRunError(CpnetError):
    """Another run has committed since this one opened the table."""

    def __init__(self, url: str) -> None:
        super().__init__(f"another run is writing to {url}, so this one stops; nothing was counted twice")


def path_day(file: str) -> str:
    """A file's partition. It depends on the URL alone, so no change of settings can hide a file's earlier rows."""
    return str(day_in_path(file) or UNDATED)


def sql_literal(value: str | datetime) -> str:
    """Quote a text or a time for SQL."""
    return "'" + (value if isinstance(value, str) else value.isoformat()).replace("'", "''") + "'"


def sql_in(column: str, values: Collection[str]) -> str:
    """Write the SQL condition that a column has one of these values."""
    return f"{column} IN ({', '.join(map(sql_literal, sorted(values)))})"


def sql_camera(camera: str | None) -> str:
    """Write the SQL condition that a row is of this camera, or of none."""
    return sql_in("camera", [camera]) if camera else "camera IS NULL"


class CountsTable:
    """A view of the table as it was when opened, plus this object's own commits."""

    def __init__(self, url: str, at_version: int | None = None) -> None:
        self.url, self._delta = url, Handle(url, at_version)
        try:
            version = json.loads(self._delta.table.metadata().description or "")["cpnet_format"]
        except ValueError, KeyError, TypeError:
            raise UsageError(f"{url} is a Delta table, but not one of cpnet's") from None
        if version > FORMAT_VERSION:
            raise UsageError(f"{url} was written by a newer cpnet (format {version}); upgrade cpnet")
        self.is_outdated = version < FORMAT_VERSION

    @classmethod
    def open(cls, folder: Location) -> CountsTable | None:
        """Open the table in `folder`; None if there is none."""
        url = _table_url(folder)
        if not storage.filesystem(url).exists(f"{url}/_delta_log"):
            return None
        try:
            return cls(url)
        except TableNotFoundError:  # Its creation was interrupted.
            return None

    @classmethod
    def open_existing(cls, folder: Location) -> CountsTable:
        """Open the table in `folder`, or raise UsageError."""
        if not (table := cls.open(folder)):
            raise UsageError(f"{folder} holds no results; `cpnet count SOURCE --out {folder}` writes them")
        return table

    @classmethod
    def create(cls, folder: Location) -> CountsTable:
        """Create the table. That is a commit, so a place that cannot hold it is found before any counting."""
        url = _table_url(folder)
        try:
            if storage.is_local(url):
                storage.filesystem(url).makedirs(url, exist_ok=True)
            create = partial(DeltaTable.create, url, SCHEMA, "error", "path_day", description=ABOUT)
            repeated(url, lambda: create(storage_options=storage_options(url)))
        except FAILURES as error:
            if not cls.open(folder):
                raise UsageError(f"cannot keep results in {folder}: {_need(url, error)} ({describe(error)})") from error
        # One that was there may be our own, whose answer was lost. If a rival has added to it, a commit will tell.
        return cls(url, at_version=0)

    def scan(self, columns: Sequence[str], predicate: str | None = None) -> pa.RecordBatchReader:
        """Stream these columns of the rows that match the SQL `predicate`."""
        schema, stored = pa.schema([SCHEMA.field(column) for column in columns]), self._columns()

        present = [column for column in columns if column in stored]

        def begin(delta: DeltaTable) -> Iterator[pa.RecordBatch]:
            reader = pa.RecordBatchReader.from_stream(delta.scan(present, predicate))
            return chain(list(islice(reader, 1)), reader)

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for batch in self._delta.read(begin):
                    arrays = [batch[name] if name in stored else pa.nulls(len(batch)) for name in columns]
                    yield pa.record_batch(arrays, names=list(columns)).cast(schema)
            except FAILURES as error:
                raise CpnetError(f"cannot read {self.url}; the same command resumes: {describe(error)}") from error

        return pa.RecordBatchReader.from_batches(schema, batches())

    def rows(self, predicate: str, columns: Sequence[str] = SCHEMA.names) -> Iterator[Row]:
        """Yield the rows that match the SQL `predicate`, as dictionaries."""
        for batch in self.scan(columns, predicate):
            yield from batch.to_pylist()

    def rows_at_most(self, window: Window) -> int:
        """Bound the number of rows in a period, by the files' statistics alone."""
        files = pa.table(self._delta.read(lambda delta: delta.get_add_actions(flatten=True)))
        sizes, firsts, lasts = (
            files[name].to_pylist() if name in files.column_names else [None] * len(files)
            for name in ("num_records", "min.timestamp", "max.timestamp")
        )
        spans = zip(sizes, firsts, lasts, strict=True)
        return sum(size or 0 for size, first, last in spans if not (first and window.excludes(first, last)))

    def _columns(self) -> set[str]:
        return {field.name for field in self._delta.table.schema().fields}

    def commit(self, rows: pa.Table | pa.RecordBatchReader, replacing: str | None) -> None:
        """Atomically delete the rows that match `replacing`, and add `rows`, which must all match it."""
        mode: Any = "overwrite" if replacing else "append"
        # Format 1 lacks some columns.
        options: Any = {"predicate": replacing, "schema_mode": None if self._columns() >= {*SCHEMA.names} else "merge"}
        self._change(
            lambda delta, properties: write_deltalake(delta, rows, mode=mode, commit_properties=properties, **options),
            repeatable=isinstance(rows, pa.Table),
        )
        what = f"{len(rows)} rows" if isinstance(rows, pa.Table) else "rewritten partitions"
        log.debug("Committed %s as version %d of %s", what, self._delta.version, self.url)

    def mark_upgraded(self) -> None:
        """Record that the table has had the mends of the present format."""
        if self.is_outdated:
            self._change(
                lambda delta, properties: delta.alter.set_table_description(ABOUT, commit_properties=properties)
            )
            self.is_outdated = False

    def _change(self, change: Callable[[DeltaTable, CommitProperties], object], repeatable: bool = True) -> None:
        try:
            self._delta.commit(change, repeatable)
        except Overtaken:
            raise RivalRunError(self.url) from None
        except FAILURES as error:
            raise CpnetError(f"cannot write to {self.url}; the same command resumes: {describe(error)}") from error

    def compact(self) -> None:
        """Merge small files, and delete those that were superseded over a week ago. The rows stay the same."""

        def tidy(delta: DeltaTable) -> None:
            with suppress(CommitFailedError):
                delta.optimize.compact(target_size=COMPACTED_BYTES)
                delta.vacuum(dry_run=False)
                delta.create_checkpoint()

        self._delta.tidy(tidy)


def results_folder(folder: Location) -> str:
    """Return the results folder's URL, whether the user named it or the table in it."""
    return storage.canonical(folder).removesuffix(f"/{TABLE_NAME}")


def _need(url: str, error: Exception) -> str:
    if storage.is_local(url):
        return "it must be a writable folder on a disk with hard links"
    if re.search("403 Forbidden|Access ?Denied", str(error)):
        return "these keys need s3:GetObject, s3:PutObject and s3:DeleteObject there"
    return "the store must be reachable, and support conditional writes"


def _table_url(folder: Location) -> str:
    if unusable := re.search(r"[\[\]|\x00-\x1f]", url := f"{results_folder(folder)}/{TABLE_NAME}"):
        raise UsageError(
            f"Delta Lake cannot keep results under a path with {unusable[0]!r} in it: {url}; choose another"
        )
    return url
