"""What a folder of labelled data holds, before any image is opened."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cpnet.errors import UnreadableError, UsageError
from cpnet.labels.layouts import Entry, find_entries
from cpnet.labels.own import find_own_labels
from pipelines import storage

MAX_ZIPPED_BYTES = 2**30
MAX_NAMED = 50


@dataclass(frozen=True)
class Dropped:
    name: str
    cause: str
    is_fatal: bool = False


@dataclass
class Inventory:
    root: str
    layout: str
    entries: list[Entry] = field(default_factory=list)
    failures: list[Dropped] = field(default_factory=list)
    left_out: list[Dropped] = field(default_factory=list)
    """Dropped, but through nobody's fault."""

    def dropped_lines(self) -> Iterator[str]:
        for group in (self.left_out, self.failures):
            yield from (f"Dropped {dropped.name}: {dropped.cause}" for dropped in group[:MAX_NAMED])
            if len(group) > MAX_NAMED:
                yield f"Dropped {len(group) - MAX_NAMED:,} more."

    def name(self, url: str) -> str:
        return url.removeprefix(f"{self.root}/")


def take_inventory(source: str, layout: str | None, label: str | None) -> Inventory:
    """`source` is a folder, or a labelling tool's file whose images are in or below its folder."""
    is_file = storage.filesystem(source).isfile(source)
    root = source.rpartition("/")[0] if is_file else source
    paths = [file.path for file in storage.walk(root) if not storage.is_hidden(file.path.removeprefix(root))]
    if not is_file and (benchmark := find_entries(root, paths, layout)):
        return _benchmark_inventory(Inventory(root, benchmark[0]), benchmark[1], paths)
    exports = [source] if is_file else paths
    zipped = [member for path in exports if path.lower().endswith(".zip") for member in _zip_members(path)]
    own = find_own_labels(root, [*exports, *zipped], [*paths, *zipped], read_file, layout, label)
    if not own:
        raise UsageError(
            f"{source} is not a labelled data set: it is in no benchmark's layout, and holds no points from CVAT, "
            "Label Studio or LabelMe, nor a CSV file with the columns image, x and y"
        )
    inventory = Inventory(root, own.tool, own.entries)
    inventory.failures = [
        Dropped(marked.image, f"{marked.where} names it, but it is missing") for marked in own.without_image
    ]
    inventory.left_out = [Dropped(inventory.name(path), "nobody has labelled it") for path in own.unlabelled]
    return inventory


def read_file(url: str) -> bytes:
    """A file, or a member of a zipped export, as `export.zip/annotations.xml`."""
    inside = re.fullmatch(r"(.+?\.zip)/(.+)", url, re.IGNORECASE)
    if not inside or not storage.filesystem(url).isfile(inside[1]):
        return storage.read(url)
    with _opened_zip(inside[1]) as export:
        if export.getinfo(inside[2]).file_size > MAX_ZIPPED_BYTES:
            raise UnreadableError(f"{url} is over the limit of 1 GiB")
        return export.read(inside[2])


def _zip_members(url: str) -> list[str]:
    with _opened_zip(url) as export:
        return [f"{url}/{name}" for name in export.namelist() if not storage.is_hidden(name)]


@contextmanager
def _opened_zip(url: str) -> Iterator[zipfile.ZipFile]:
    try:
        with storage.filesystem(url).open(url) as file, zipfile.ZipFile(file) as export:
            yield export
    except zipfile.BadZipFile as error:
        raise UsageError(f"{url} is damaged: {error}") from None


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
