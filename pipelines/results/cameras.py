"""The cameras files that a table was counted with, kept beside it so that a report needs only the results."""

import json
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cache

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import digest
from cpnet.errors import UsageError
from cpnet.files import Location, read_bytes
from pipelines import storage
from pipelines.footage.cameras_file import read_cameras
from pipelines.results.redrawn import EARLIER, LAST, ZoneShapes
from pipelines.results.table import CountsTable, results_folder, sql_in


def keep_cameras(folder: Location, cameras_file: Location, counted: Collection[str] = ()) -> None:
    """Keep a copy of the file. Cameras that it neither lists nor has `counted` stay with the file that listed them."""
    folder, content = results_folder(folder), read_bytes(storage.canonical(cameras_file))
    earlier = before = _index(folder)
    if _exists(last := f"{folder}/{LAST}") and (previous := read_bytes(last)) != content:
        ZoneShapes(folder).store()
        with suppress(UsageError):  # An older cpnet took what this one refuses.
            earlier = earlier | dict.fromkeys(read_cameras(last).named, digest(previous))
    taken_over = {*counted, *read_cameras(cameras_file).named}
    earlier = {camera: copy for camera, copy in earlier.items() if camera not in taken_over}
    for copy in set(earlier.values()) - set(before.values()):
        storage.write(f"{folder}/{EARLIER}/{copy}.yaml", previous)
    if earlier != before:
        storage.write(f"{folder}/{EARLIER}/index.json", json.dumps(earlier).encode())
    storage.write(last, content)


def kept_cameras(table: CountsTable, every: str | None = None) -> Cameras:
    """The last cameras file, and from earlier ones the cameras of other archives that have rows."""
    folder = results_folder(table.url)
    cameras = read_cameras(last if _exists(last := f"{folder}/{LAST}") else None, every)
    read = cache(lambda copy: read_cameras(f"{folder}/{EARLIER}/{copy}.yaml"))
    sources = {
        name: read(copy)
        for name, copy in _index(folder).items()
        if next(table.rows(sql_in("camera", [name]), ["camera"]), None)
    }
    groups = {
        title: group
        for source in sources.values()
        for title, group in source.groups.items()
        if all(sources.get(member) is source for member in group.cameras)
    }
    named = {name: source.named[name] for name, source in sources.items()}
    return replace(cameras, named=named | cameras.named, groups=groups | cameras.groups)


def cameras_for(table: CountsTable, cameras_file: Location | None) -> Cameras:
    """Read the cameras file that was named, or else the kept ones."""
    return read_cameras(cameras_file) if cameras_file else kept_cameras(table)


def display_zone(table: CountsTable, cameras_file: Location | None) -> tzinfo:
    """Return the zone to show rows in. They open even if an older cpnet kept a file that this one refuses."""
    with nullcontext() if cameras_file else suppress(UsageError):
        return cameras_for(table, cameras_file).display_timezone
    return UTC


def _index(folder: str) -> dict[str, str]:
    return dict(json.loads(read_bytes(url))) if _exists(url := f"{folder}/{EARLIER}/index.json") else {}


def _exists(url: str) -> bool:
    return bool(storage.filesystem(url).exists(url))
