"""What a folder of labelled data holds, before any image is opened."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache

from cpnet.errors import UnreadableError, UsageError
from cpnet.files import read_bytes
from cpnet.labels.exports import find_exported_labels
from cpnet.labels.layouts import Entry, find_entries
from cpnet.labels.people import Meaning
from pipelines import storage
from pipelines.footage.archives import Archive, Member

MAX_ZIPPED_BYTES = 2**30
MAX_NAMED = 50
_ZIP_LOCK = threading.Lock()


@dataclass(frozen=True)
class Dropped:
    """An input that is left out, and why."""

    name: str
    cause: str
    is_fatal: bool = False


@dataclass
class Inventory:
    """A data set's images, with where their labels are, and the inputs that were dropped."""

    root: str
    layout: str
    entries: list[Entry] = field(default_factory=list)
    failures: list[Dropped] = field(default_factory=list)
    left_out: list[Dropped] = field(default_factory=list)
    """Dropped, but through nobody's fault."""
    notes: list[str] = field(default_factory=list)
    """What the labels were taken to mean."""

    def dropped_lines(self) -> Iterator[str]:
        """Name the first dropped inputs, with their causes."""
        for group in (self.left_out, self.failures):
            yield from (f"Dropped {dropped.name}: {dropped.cause}" for dropped in group[:MAX_NAMED])
            if len(group) > MAX_NAMED:
                yield f"Dropped {len(group) - MAX_NAMED:,} more."

    def name(self, url: str) -> str:
        """Return a file's path within the data set."""
        return url.removeprefix(f"{self.root}/")


def take_inventory(source: str, layout: str | None, meaning: Meaning) -> Inventory:
    """Pair images with their labels.

    `source` is a folder, or a labelling tool's file whose images are in or below its folder.
    """
    is_file = storage.filesystem(source).isfile(source)
    root = source.rpartition("/")[0] if is_file else source
    paths = [file.path for file in storage.walk(root) if not storage.is_hidden(file.path.removeprefix(root))]
    if not is_file and (benchmark := find_entries(root, paths, layout)):
        return _benchmark_inventory(Inventory(root, benchmark[0]), benchmark[1], paths)
    exports = [source] if is_file else paths
    zips = [next(storage.walk(path)) for path in exports if path.lower().endswith(".zip")]
    zipped = [url for file in zips for url in _opened_zip(file)[1]]
    exported = find_exported_labels(root, [*exports, *zipped], [*paths, *zipped], read_file, layout, meaning)
    if not exported:
        raise UsageError(
            f"{source} is not a labelled data set: it is in no benchmark's layout, and holds no labels from CVAT, "
            "Label Studio or LabelMe, none as COCO, VOC, YOLO or MOT, and no CSV file with the columns image, x and y, "
            "or image and count"
        )
    inventory = Inventory(root, exported.tool, exported.entries, notes=exported.notes)
    inventory.failures = [
        Dropped(annotation.image, f"{annotation.where} names it, but it is missing")
        for annotation in exported.without_image
    ]
    inventory.left_out = [Dropped(inventory.name(path), "nobody has labelled it") for path in exported.unlabelled]
    return inventory


def read_file(url: str) -> bytes:
    """Read a file, or a member of a zipped export, named as `export.zip/annotations.xml`."""
    inside = re.fullmatch(r"(.+?\.zip)/.+", url, re.IGNORECASE)
    if not inside or (file := next(storage.walk(inside[1]))).url != inside[1]:  # A folder may be named like a zip.
        return read_bytes(url)
    archive, members = _opened_zip(file)
    if members[url].size > MAX_ZIPPED_BYTES:
        raise UnreadableError(f"{url} is over the limit of 1 GiB")
    with _ZIP_LOCK, _blaming(file):
        return archive.read(members[url])


@contextmanager
def _blaming(export: storage.File) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise UsageError(f"{export.url} is damaged: {error}") from None


@lru_cache(maxsize=4)
def _opened_zip(file: storage.File) -> tuple[Archive, dict[str, Member]]:
    """With its members by URL. It stays open, or each of its images would read its whole directory again."""
    with _blaming(file):
        archive = Archive(storage.open_file(file.url, file.size), file.size, is_zip=True)
        members, _ = archive.members()  # A zip's list is whole, or it does not open.
    return archive, {f"{file.url}/{member.name}": member for member in members if not storage.is_hidden(member.name)}


def _benchmark_inventory(inventory: Inventory, entries: list[Entry], paths: list[str]) -> Inventory:
    present = set(paths)
    for entry in entries:
        labels = tuple(label for label in entry.labels if label in present)
        if entry.labels and not labels:
            inventory.failures.append(Dropped(inventory.name(entry.image), "it has no label file"))
        elif entry.roi and entry.roi not in present:
            inventory.failures.append(Dropped(inventory.name(entry.image), f"{inventory.name(entry.roi)} is missing"))
        else:
            inventory.entries.append(replace(entry, labels=labels))
    claimed = {path for entry in entries for path in (*entry.labels, entry.roi) if path}
    label_folders = {path.rpartition("/")[0] for path in claimed}
    for path in paths:
        if path.endswith(".mat") and path not in claimed and path.rpartition("/")[0] in label_folders:
            inventory.failures.append(Dropped(inventory.name(path), "its image is missing"))
    return inventory
