"""Fetches the cameras file from storage."""

from cpnet.cameras.config import DEFAULT_EVERY, Camera, Cameras, parse_cameras, parse_every
from cpnet.errors import UsageError
from cpnet.files import Location, read_bytes
from pipelines import storage

MAX_CAMERAS_BYTES = 8 * 2**20


def read_cameras(file: Location | None, every: str | None = None) -> Cameras:
    """Read and check a cameras file, or give the defaults. `every` replaces its general interval."""
    interval = None if every is None else parse_every(every)
    if file is None:
        return Cameras(Camera(every=interval or DEFAULT_EVERY))
    url = storage.canonical(file)
    if not storage.filesystem(url).isfile(url):
        raise UsageError(f"the cameras file {file} does not exist")
    if storage.filesystem(url).size(url) > MAX_CAMERAS_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_CAMERAS_BYTES // 2**20} MiB for a cameras file")
    return parse_cameras(read_bytes(url), str(file), interval)
