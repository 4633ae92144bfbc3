"""Members of tar and zip archives, read in place. A member's name is only ever a label."""

import io
import lzma
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from cpnet.errors import UnreadableError, describe
from pipelines.storage import printable

try:
    from compression.zstd import ZstdError
except ImportError:  # Python was built without Zstandard, so nothing can raise it.
    from zlib import error as ZstdError  # type: ignore[assignment]

MAX_MEMBERS = 1_000_000
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 512 * 2**20
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError, EOFError, OSError, UnicodeError)


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    place: int
    """A zip member's index, or the byte at which a tar member's data starts."""
    size: int


class Archive:
    """An open tar or zip archive."""

    def __init__(self, file: IO[bytes], size: int, is_zip: bool) -> None:
        self._file, self._size = file, size
        try:
            self._archive = zipfile.ZipFile(file) if is_zip else tarfile.open(fileobj=file)  # noqa: SIM115
        except DAMAGE as error:
            raise UnreadableError("not a zip or tar archive, or one that is cut short; copy it again") from error

    def members(self) -> tuple[list[Member], str | None]:
        """The members, and why the list is incomplete if it is. Of two with one name, the later counts."""
        found: dict[str, Member] = {}
        expanded, damage = 0, None
        try:
            for number, member in enumerate(self._list(found), start=1):
                found[member.name] = member
                expanded += member.size
                if number > MAX_MEMBERS:
                    raise UnreadableError(f"the archive is over the limit of {MAX_MEMBERS:,} members; split it")
                if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * self._size:
                    raise UnreadableError(f"the archive expands over the limit of {MAX_EXPANSION} times; unpack it")
        except DAMAGE as error:
            damage = f"the archive is damaged or cut short ({describe(error)}); copy it again"
        return sorted(found.values(), key=lambda member: member.place), damage

    def read(self, member: Member) -> bytes:
        """Unpack a member into memory."""
        content = io.BytesIO()
        self._copy(member, content)
        return content.getvalue()

    def spool(self, member: Member) -> IO[bytes]:
        """A nameless temporary copy, as a video is read out of order and compressed data cannot be."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._copy(member, copy)
        return copy

    def _copy(self, member: Member, target: IO[bytes]) -> None:
        try:
            if isinstance(self._archive, zipfile.ZipFile):
                source = self._archive.open(self._archive.infolist()[member.place])
            else:
                info = tarfile.TarInfo()
                info.offset_data, info.size = member.place, member.size
                source = self._archive.fileobject(self._archive, info)
            shutil.copyfileobj(source, target)
        except (*DAMAGE, RuntimeError) as error:  # zipfile raises the last for passwords and unknown methods.
            if getattr(error, "errno", None):
                raise
            raise UnreadableError(f"it cannot be unpacked: {describe(error)}") from error

    def _list(self, earlier: dict[str, Member]) -> Iterator[Member]:
        if isinstance(self._archive, zipfile.ZipFile):
            for index, entry in enumerate(self._archive.infolist()):
                if not entry.is_dir():
                    yield Member(_label(entry.filename), index, entry.file_size)
            return
        tar = self._archive
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if info.isreg():
                yield Member(_label(info.name), info.offset_data, info.size)
            elif info.islnk() and (target := earlier.get(_label(info.linkname))):
                yield target._replace(name=_label(info.name))
            elif not info.isdir():
                yield Member(_label(info.name), info.offset_data, 0)
        # tarfile takes a missing or broken header for the end of the archive.
        assert tar.fileobj
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end marker is missing")


def _label(name: str) -> str:
    return posixpath.normpath(printable(name).replace("\\", "/")).lstrip("/")
