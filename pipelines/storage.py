"""Local disks and S3 behind one set of calls. A canonical URL is an absolute local path or `s3://bucket/key`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import fsspec

from cpnet.errors import UsageError

S3_PAGE = 1000


@dataclass(frozen=True, slots=True)
class File:
    url: str
    size: int
    version: str
    """Changes whenever the content does."""
    modified_s: float
    problem: str | None = None
    """Why it cannot be read, where the listing already shows that."""


def canonical(url: str) -> str:
    """One spelling for one place. A link to a file keeps its own name; links to folders are followed."""
    if not url:
        raise UsageError("a path is empty")
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() in ("file", "local"):
        path = os.path.expanduser(rest if separator else url)
        if os.path.isdir(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path.rstrip("/"))
        return os.path.join(os.path.realpath(folder), name)
    if scheme.lower() not in ("s3", "s3a"):
        raise UsageError(f"{url}: only local paths and s3:// are supported")
    return "s3://" + re.sub("/+", "/", rest).strip("/")


def is_local(url: str) -> bool:
    return "://" not in url


def filesystem(url: str) -> Any:
    if is_local(url):
        return fsspec.filesystem("file", auto_mkdir=True)
    # With its listings cached, s3fs would deny that a new object exists.
    return fsspec.filesystem("s3", use_listings_cache=False)


def read(url: str) -> bytes:
    return bytes(filesystem(url).cat_file(url))


def write(url: str, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    if is_local(url):
        partial = f"{url}.{os.getpid()}.partial"
        filesystem(url).pipe_file(partial, content)
        os.replace(partial, url)
    else:
        filesystem(url).pipe_file(url, content)


def is_hidden(path: str) -> bool:
    """What operating systems and NAS boxes leave beside files: `._x.jpg`, thumbnails, recycle bins."""
    return re.search(r"(^|/)(\.|(__MACOSX|@eaDir|#recycle|@Recycle|\$RECYCLE\.BIN)/)", path) is not None


def walk(root: str, enter: Callable[[str], bool] | None = None) -> Iterator[File]:
    """The file `root`, or every file below it, streamed. Folders for which `enter` is false are not listed."""
    if is_local(root):
        if not os.path.lexists(root):
            raise UsageError(f"{root} does not exist")
        yield from _walk_disk(root, enter, {root}) if os.path.isdir(root) else [_disk_file(root)]
        return
    try:
        yield from _walk_s3(root, enter)
    except FileNotFoundError:
        raise UsageError(f"{root} does not exist") from None


def _disk_file(path: str) -> File:
    try:
        status = os.stat(path)
    except OSError as error:
        return File(path, 0, "", 0, f"cannot be read: {error.strerror}")
    return File(path, status.st_size, f"{status.st_size}-{status.st_mtime_ns}", status.st_mtime)


def _walk_disk(folder: str, enter: Callable[[str], bool] | None, followed: set[str]) -> Iterator[File]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.path, entry.is_dir(), entry.is_symlink()) for entry in listing)
    except OSError as error:
        yield File(f"{folder}/", 0, "", 0, f"the folder cannot be listed: {error.strerror}")
        return
    for path, is_folder, is_link in entries:
        if not is_folder:
            yield _disk_file(path)
            continue
        if is_link:
            path = os.path.realpath(path)
            if any(f"{path}/".startswith(f"{known}/") or known.startswith(f"{path}/") for known in followed):
                continue
            followed.add(path)
        if enter is None or enter(path):
            yield from _walk_disk(path, enter, followed)


def _walk_s3(root: str, enter: Callable[[str], bool] | None) -> Iterator[File]:
    s3 = filesystem(root)
    bucket, _, key = root.removeprefix("s3://").partition("/")
    empty = True
    for file in _list_s3(s3, bucket, f"{key}/" if key else "", enter):
        empty = False
        yield file
    if empty and (info := s3.info(root))["type"] == "file":
        yield _s3_file(root, info["size"], info["ETag"], info["LastModified"])


def _list_s3(s3: Any, bucket: str, prefix: str, enter: Callable[[str], bool] | None) -> Iterator[File]:
    """Page by page, as s3fs's own listing holds a whole bucket in memory."""
    request = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": S3_PAGE} | ({"Delimiter": "/"} if enter else {})
    while True:
        page = s3.call_s3("list_objects_v2", **request)
        for item in page.get("Contents", []):
            if not item["Key"].endswith("/"):
                yield _s3_file(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"], item["LastModified"])
        for folder in page.get("CommonPrefixes", []):
            if enter and enter(f"s3://{bucket}/{folder['Prefix'][:-1]}"):
                yield from _list_s3(s3, bucket, folder["Prefix"], enter)
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _s3_file(url: str, size: int, etag: str, modified: datetime) -> File:
    return File(url, size, f"{size}-" + etag.strip('"'), modified.timestamp())
