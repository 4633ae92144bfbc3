"""Prepared data: Parquet files of examples, and a manifest that is written last and names them."""

import io
import json
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cpnet.errors import UsageError, describe
from cpnet.examples import Example
from cpnet.files import read_bytes
from cpnet.maps.boxes import Boxes
from cpnet.maps.regions import Region
from cpnet.threads import map_in_threads
from pipelines import storage

FORMAT_VERSION = 2
MANIFEST = "_manifest.json"
FILE_BYTES = 128 * 2**20
GROUP_ROWS = 8
# Enough for the window within which training shuffles.
KEPT_BYTES = 2**30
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
        "boxes": pa.list_(pa.list_(pa.float32())),
        "boxed": pa.string(),
        "ignored": pa.string(),
        "taught": pa.binary(),
    }
)


def is_prepared(folder: str) -> bool:
    """Tell whether the folder holds prepared data."""
    return bool(storage.filesystem(folder).exists(f"{folder}/{MANIFEST}"))


def write_prepared(folder: str, examples: Iterable[Example], max_side: int) -> None:
    """Replace whatever was prepared there. An interrupted write leaves the earlier data whole."""
    superseded = _manifest(folder)["files"] if is_prepared(folder) else []
    run = uuid.uuid4().hex[:8]
    files: list[str] = []
    for rows in _file_loads(examples):
        files.append(f"examples-{run}-{len(files):04}.parquet")
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, SCHEMA), content, row_group_size=GROUP_ROWS)
        storage.write(f"{folder}/{files[-1]}", content.getvalue())
    manifest = {"format": FORMAT_VERSION, "max_side": max_side, "files": files}
    storage.write(f"{folder}/{MANIFEST}", json.dumps(manifest, indent=2).encode())
    for name in superseded:
        if "/" not in name and storage.filesystem(folder).exists(f"{folder}/{name}"):
            storage.filesystem(folder).rm_file(f"{folder}/{name}")


@dataclass(frozen=True, slots=True)
class StoredImage:
    """An image that stays in its Parquet file until it is needed."""

    file: str
    group: int
    row: int

    def __bytes__(self) -> bytes:
        return bytes(_images(self.file, self.group)[self.row].as_py())


def stored_files(examples: Iterable[Example]) -> set[str]:
    """Return the Parquet files that these examples' images are read from."""
    return {example.image.file for example in examples if isinstance(example.image, StoredImage)}


def read_prepared(folder: str) -> tuple[list[Example], int]:
    """The examples, and the size cap that they were prepared with. Only their labels are read."""
    manifest = _manifest(folder)
    files = [f"{folder}/{name}" for name in manifest["files"]]
    return [example for found in map_in_threads(_labels, files) for example in found], manifest["max_side"]


def _labels(url: str) -> list[Example]:
    with _opened(url) as file:
        rows = file.read([name for name in file.schema_arrow.names if name != "image"]).to_pylist()
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    images = (StoredImage(url, group, row) for group, size in enumerate(sizes) for row in range(size))
    examples = []
    for row, image in zip(rows, images, strict=True):
        row["points_xy"] = np.array(row["points_xy"], np.float32).reshape(-1, 2)
        row |= {part: Region(row[part]) for part in ("region", "ignored") if row.get(part)}
        if around := row.pop("boxed", None):
            row["boxes"] = Boxes(np.array(row["boxes"], np.float32).reshape(-1, 4), around)
        examples.append(Example(**row, image=image))
    return examples


@cachetools.cached(cachetools.LRUCache(KEPT_BYTES, getsizeof=lambda images: images.nbytes), lock=threading.Lock())
def _images(url: str, group: int) -> pa.ChunkedArray:
    with _opened(url) as file:
        return file.read_row_group(group, ["image"])["image"]


@contextmanager
def _opened(url: str) -> Iterator[pq.ParquetFile]:
    try:
        with storage.filesystem(url).open(url, "rb", cache_type="none") as file:
            yield pq.ParquetFile(file, pre_buffer=True)
    except (FileNotFoundError, pa.ArrowException) as error:
        raise UsageError(f"{url} is missing or damaged; prepare again ({describe(error)})") from error


def _manifest(folder: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(read_bytes(f"{folder}/{MANIFEST}"))
        version = manifest["format"]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{folder}/{MANIFEST} is damaged or not cpnet's; prepare into another folder") from None
    if version > FORMAT_VERSION:
        raise UsageError(f"{folder} was prepared by a newer cpnet (format {version}); upgrade cpnet")
    return manifest


def _file_loads(examples: Iterable[Example]) -> Iterator[list[dict[str, Any]]]:
    rows, size = [], 0
    for example in examples:
        image = bytes(example.image)
        row: dict[str, Any] = vars(example) | {"image": image, "points_xy": example.points_xy.tolist()}
        row |= {part: row[part].wkt for part in ("region", "ignored") if row[part]}
        if example.boxes:
            row |= {"boxes": example.boxes.corners.tolist(), "boxed": example.boxes.around}
        rows.append(row)
        size += len(image)
        if size >= FILE_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
