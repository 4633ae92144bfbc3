"""Everything that parses a user's file. It runs in the decoder process, where a crash or a hang does no harm."""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any

from cpnet.errors import CpnetError, UnreadableError, describe
from cpnet.files import read_bytes
from cpnet.media.pictures import Picture, load_picture
from cpnet.media.video import Known
from pipelines import storage
from pipelines.footage.archives import Archive, Member
from pipelines.footage.kinds import extension
from pipelines.storage import File

if TYPE_CHECKING:
    from cpnet.media.video.frames import Sample
    from cpnet.media.video.probe import Video

MAX_PICTURE_BYTES = 2**30
HEARTBEAT_S = 0.5


class TransientError(CpnetError):
    """A failure that is not the content's, so the next run tries again."""


class Reader:
    """Reads files on request.

    Each public method is a request, and yields its answers. The last file stays open for the next request.
    """

    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat
        self._source: _Source | None = None
        self._archive: Archive | None = None
        self._spooled: tuple[Member | None, IO[bytes]] | None = None

    def answer(self, request: str, file: File, *arguments: Any) -> Iterator[Any]:
        """Yield a request's answers, telling a storage failure from damaged content."""
        if not self._source or self._source.file != file or self._source.failure:
            self._source, self._archive, self._spooled = _Source(file, self._heartbeat), None, None
            if not storage.is_local(file.url):  # Waiting for S3 is no hang.
                storage.filesystem(file.url).patience.on_wait = self._heartbeat
        try:
            for answer in getattr(self, request)(*arguments):
                # A decoder may take a failed read for the end of the file, and answer all the same.
                self._source.raise_failure()
                yield answer
        except Exception as error:
            self._source.raise_failure()
            if isinstance(error, UnreadableError):
                raise
            raise TransientError(f"reading it failed: {type(error).__name__}: {describe(error)}") from error
        self._source.raise_failure()

    def members(self) -> Iterator[tuple[list[Member], str | None]]:
        """Yield the archive's members, with why the list is incomplete if it is."""
        self._archive = None
        yield self._opened_archive().members()

    def still(self, member: Member | None, max_side: int) -> Iterator[Picture]:
        """Yield the decoded picture."""
        assert self._source
        if (member or self._source.file).size > MAX_PICTURE_BYTES:
            raise UnreadableError(f"the picture's file is over the limit of {MAX_PICTURE_BYTES // 2**30} GiB")
        yield load_picture(self._opened_archive().read(member) if member else self._source.whole(), max_side)

    def taken(self, member: Member | None) -> Iterator[datetime | None]:
        """Yield the picture's EXIF time, or None."""
        for picture in self.still(member, max_side=64):
            yield picture.taken

    def probe(self, member: Member | None, known: Known) -> Iterator["Video"]:
        """Yield the video's length and start."""
        from cpnet.media.video.probe import probe

        yield probe(self._video_file(member), known)

    def frames(
        self, member: Member | None, video: "Video", times: Sequence[int], max_side: int, leeway: int
    ) -> Iterator["Sample"]:
        """Yield the video's frames at these times, or key frames within `leeway` of them, in microseconds."""
        from cpnet.media.video.frames import sample

        assert self._source
        # A smart codec's key frames are so far apart that decoding up to one frame can take a minute.
        yield from sample(self._video_file(member), video, times, max_side, leeway, self._source.beat)

    def _opened_archive(self) -> Archive:
        assert self._source
        if not self._archive:
            self._source.seek(0)
            self._archive = Archive(self._source, self._source.file.size, extension(self._source.file.url) == ".zip")
        return self._archive

    def _video_file(self, member: Member | None) -> IO[bytes]:
        from cpnet.media.video.sd_card import playable

        assert self._source
        if not self._spooled or self._spooled[0] != member:
            self._spooled = (member, playable(self._opened_archive().spool(member) if member else self._source))
        return self._spooled[1]


class _Source(io.RawIOBase, IO[bytes]):
    """A file as it was listed. It remembers a storage failure, which decoders would mistake for damage."""

    def __init__(self, file: File, heartbeat: Callable[[], None]) -> None:
        self.file = file
        self.failure: Exception | None = None
        self._heartbeat, self._last_beat = heartbeat, time.monotonic()
        self._opened: IO[bytes] | None = None
        self._position = 0

    def whole(self) -> bytes:
        try:
            return read_bytes(self.file.url)
        except Exception as error:
            self.failure = error
            raise

    def beat(self) -> None:
        if time.monotonic() - self._last_beat > HEARTBEAT_S:
            self._heartbeat()
            self._last_beat = time.monotonic()

    def read(self, size: int = -1) -> bytes:
        self.beat()
        left = self.file.size - self._position
        size = left if size < 0 else min(size, left)
        if self.failure or size <= 0:
            return b""
        try:
            self._opened = self._opened or storage.open_file(self.file.url, self.file.size)
            self._opened.seek(self._position)
            if len(content := self._opened.read(size)) < size:
                raise OSError("it shrank while it was being read")
        except Exception as error:
            self.failure = error
            return b""
        self._position += size
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.file.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def raise_failure(self) -> None:
        if not self.failure:
            return
        if "InvalidObjectState" in repr(self.failure.__cause__):
            raise TransientError("it is in an archive storage class such as Glacier; restore it, and count again")
        cause = "it no longer exists" if isinstance(self.failure, FileNotFoundError) else describe(self.failure)
        raise TransientError(f"it could not be read, and the next run tries again: {cause}")
