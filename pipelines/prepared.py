"""Prepared data: Parquet files of examples, and a manifest that is written last and names them."""

import io
import json
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cpnet.errors import UsageError, describe
from cpnet.examples import Example
from cpnet.regions import Region
from pipelines import storage

FORMAT_VERSION = 1
MANIFEST = "_manifest.json"
FILE_BYTES = 128 * 2**20
SCHEMA = pa.schema(
    {
        "dataset": pa.string(),
        "name": pa.string(),
        "split": pa.string(),
        "image": pa.binary(),
        "width": pa.int32(),
        "height": pa.int32(),
        "points_xy": pa.list_(pa.list_(pa.float32())),
        "count": pa.int32(),
        "digest": pa.string(),
        "fold": pa.int32(),
        "camera": pa.string(),
        "scene": pa.string(),
        "region": pa.string(),
    }
)


def is_prepared(folder: str) -> bool:
    return bool(storage.filesystem(folder).exists(f"{folder}/{MANIFEST}"))


def write_prepared(folder: str, examples: Iterable[Example], max_side: int) -> None:
    """Replace whatever was prepared there. An interrupted write leaves the earlier data whole."""
    superseded = _manifest(folder)["files"] if is_prepared(folder) else []
    run = uuid.uuid4().hex[:8]
    files: list[str] = []
    for rows in _file_loads(examples):
        files.append(f"examples-{run}-{len(files):04}.parquet")
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, SCHEMA), content, row_group_size=32)
        storage.write(f"{folder}/{files[-1]}", content.getvalue())
    manifest = {"format": FORMAT_VERSION, "max_side": max_side, "files": files}
    storage.write(f"{folder}/{MANIFEST}", json.dumps(manifest, indent=2).encode())
    for name in superseded:
        if "/" not in name and storage.filesystem(folder).exists(f"{folder}/{name}"):
            storage.filesystem(folder).rm_file(f"{folder}/{name}")


def read_prepared(folder: str) -> tuple[list[Example], int]:
    """The examples, and the size cap that they were prepared with."""
    manifest = _manifest(folder)
    examples = []
    for name in manifest["files"]:
        try:
            table = pq.read_table(io.BytesIO(storage.read(f"{folder}/{name}")))
        except (FileNotFoundError, pa.ArrowException) as error:
            raise UsageError(f"{folder}/{name} is missing or damaged; prepare again ({describe(error)})") from error
        for row in table.to_pylist():
            points_xy = np.array(row["points_xy"], np.float32).reshape(-1, 2)
            examples.append(
                Example(**row | {"points_xy": points_xy, "region": row["region"] and Region(row["region"])})
            )
    return examples, manifest["max_side"]


def _manifest(folder: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(storage.read(f"{folder}/{MANIFEST}"))
        version = manifest["format"]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{folder}/{MANIFEST} is damaged or not cpnet's; prepare into another folder") from None
    if version > FORMAT_VERSION:
        raise UsageError(f"{folder} was prepared by a newer cpnet (format {version}); upgrade cpnet")
    return manifest


def _file_loads(examples: Iterable[Example]) -> Iterator[list[dict[str, Any]]]:
    rows, size = [], 0
    for example in examples:
        region = example.region and example.region.wkt
        rows.append(vars(example) | {"points_xy": example.points_xy.tolist(), "region": region})
        size += len(example.image)
        if size >= FILE_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
