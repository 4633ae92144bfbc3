"""Local disks and S3 behind one set of calls. A canonical URL is an absolute local path or `s3://bucket/key`."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, NamedTuple

import fsspec

from cpnet.errors import UsageError
from cpnet.files import Location, read_bytes, s3_filesystem

S3_PAGE = 1000
S3_BLOCK_BYTES = 2**20
HIDDEN = re.compile(
    r"(^|/)(\.|(__MACOSX|@eaDir|#recycle|@Recycle|\$RECYCLE\.BIN|lost\+found|System Volume Information)/)"
)


class File(NamedTuple):
    """A file as it was listed."""

    url: str
    size: int
    version: str
    """Changes whenever the content does."""
    modified_s: float
    problem: str | None = None
    """Why it cannot be read, where the listing already shows that."""
    alias: str | None = None
    """The path by which it was reached, if that led through a link to a folder."""

    @property
    def path(self) -> str:
        """What patterns and templates see."""
        return self.alias or self.url


def canonical(location: Location) -> str:
    """Return a place's one spelling. A link to a file keeps its own name; links to folders are followed."""
    if not (url := os.fspath(location)):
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
    """Tell whether a canonical URL is on a disk."""
    return "://" not in url


def filesystem(url: str) -> Any:
    """Return the fsspec file system of a canonical URL."""
    return fsspec.filesystem("file", auto_mkdir=True) if is_local(url) else s3_filesystem()


def open_file(url: str, size: int) -> IO[bytes]:
    """Open a file for reading in any order. The size, known from the listing, saves a request."""
    if is_local(url):
        return open(url, "rb")
    file: IO[bytes] = filesystem(url).open(url, "rb", block_size=S3_BLOCK_BYTES, cache_type="blockcache", size=size)
    return file


@contextmanager
def replacing(url: str) -> Iterator[IO[bytes]]:
    """Open a file for writing. Readers see the old content or the new, never a part."""
    with tempfile.TemporaryDirectory() as folder:
        partial = f"{url}.{os.getpid()}.partial" if is_local(url) else f"{folder}/partial"
        try:
            opened = filesystem(partial).open(partial, "wb")
        except OSError as error:
            raise UsageError(f"cannot write {url}: {error.strerror} ({error.filename})") from error
        try:
            with opened as file:
                yield file
            if is_local(url):
                os.replace(partial, url)
            else:
                filesystem(url).put_file(partial, url)
        finally:
            with suppress(OSError):
                os.remove(partial)


def write(url: str, content: bytes) -> None:
    """Replace a file's content, atomically."""
    with replacing(url) as file:
        file.write(content)


def read_if_there(url: str) -> bytes | None:
    """Read a whole file; None if it does not exist."""
    try:
        return read_bytes(url)
    except FileNotFoundError:
        return None


def is_hidden(path: str) -> bool:
    """Tell whether it is what systems and NAS boxes leave beside files: `._x.jpg`, thumbnails, recycle bins."""
    return HIDDEN.search(path) is not None


def walk(root: str, enter: Callable[[str], bool] | None = None) -> Iterator[File]:
    """The file `root`, or every file below it, streamed. Folders for which `enter` is false are not listed."""
    if is_local(root):
        if not os.path.lexists(root):
            raise UsageError(f"{root} does not exist")
        yield from _walk_disk(root, root, enter, {root}) if os.path.isdir(root) else [_disk_file(root)]
        return
    try:
        yield from _walk_s3(root, enter)
    except FileNotFoundError:
        raise UsageError(f"{root} does not exist") from None


def printable(name: str) -> str:
    """Escapes the bytes of a name that is not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def _disk_file(path: str) -> File:
    url = printable(path)
    try:
        status = os.stat(path)
    except OSError as error:
        return File(url, 0, "", 0, f"it cannot be read: {error.strerror}")
    problem = None
    if url != path:
        problem = "its path is not UTF-8; rename it"
    elif not stat.S_ISREG(status.st_mode):
        problem = "it is not a regular file"
    return File(url, status.st_size, f"{status.st_size}-{status.st_mtime_ns}", status.st_mtime, problem)


def _walk_disk(folder: str, walked: str, enter: Callable[[str], bool] | None, followed: set[str]) -> Iterator[File]:
    """`folder` is the real path of the folder that was reached as `walked`."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir(), entry.is_symlink()) for entry in listing)
    except OSError as error:
        yield File(f"{printable(walked)}/", 0, "", 0, f"the folder cannot be listed: {error.strerror}")
        return
    for name, is_folder, is_link in entries:
        path, alias = f"{folder}/{name}", f"{walked}/{name}"
        if not is_folder:
            yield _disk_file(path) if path == alias else _disk_file(path)._replace(alias=printable(alias))
            continue
        if enter and not enter(alias):
            continue
        if is_link:
            path = os.path.realpath(path)
            if any(f"{path}/".startswith(f"{known}/") or known.startswith(f"{path}/") for known in followed):
                continue
            followed.add(path)
        yield from _walk_disk(path, alias, enter, followed)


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
