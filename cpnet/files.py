"""Reading a local path or an fsspec URL."""

from pathlib import Path


def read_bytes(location: str) -> bytes:
    if "://" not in location:
        return Path(location).read_bytes()
    import fsspec

    filesystem, path = fsspec.url_to_fs(location)
    return bytes(filesystem.cat_file(path))
