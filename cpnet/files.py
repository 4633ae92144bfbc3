"""Reads a local path or a URL."""

import os
from pathlib import Path
from typing import Any

type Location = str | os.PathLike[str]


def read_bytes(location: str) -> bytes:
    """Read a whole file, from a local path or any URL that fsspec knows."""
    if "://" not in location:
        return Path(location).read_bytes()
    import fsspec

    filesystem, path = (s3_filesystem(), location) if location.startswith("s3://") else fsspec.url_to_fs(location)
    return bytes(filesystem.cat_file(path))


def s3_filesystem() -> Any:
    """Return the process's S3 client."""
    from cpnet.s3 import S3

    return S3()
