"""Opens a recording and puts its compressed frames on one timeline."""

import io
import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import av
from av.container import InputContainer

from cpnet.errors import UnreadableError
from cpnet.media.pictures import MAX_PIXELS
from cpnet.media.video import SECOND

RAW_FORMATS = ("h264", "hevc")
# These have no index, and their clocks may jump. Reading can start at any key frame's byte, though.
STREAM_FORMATS = ("mpegts", "mpeg", "mpegvideo", "dhav", *RAW_FORMATS)
# FFmpeg goes by content, and would follow a playlist in disguise to other files and hosts.
FORMATS = ("mov", "matroska", "avi", "flv", "asf", "ogg", "mxf", *STREAM_FORMATS)
BACKWARD_JUMP = 2 * SECOND
FORWARD_JUMP = 24 * 3600 * SECOND
HOUR = 3600 * SECOND
WRAPPING_FORMATS, WRAP = ("mpegts", "mpeg"), 2**33 * SECOND // 90_000
AVI_CHUNK_HEADER_BYTES = 8
WIPED_BYTES = 256
REMEDY = "export it again as MP4 with the recorder's own player"
LONGEST_SOUND, MAX_SOUNDS = SECOND // 2, 4096
type Rates = tuple[tuple[int, int], ...]
"""For a raw stream whose frame rate changes: from each time on, how long a frame lasts."""


@dataclass(frozen=True, slots=True)
class Packet:
    """A compressed frame, with the times at which it appears and goes."""

    time: int
    end: int
    shift: int
    """What was added to the file's own stamp to give `time`."""
    data: "av.Packet[Any]"
    lost_data: bool
    sound_us: int
    """How much sound lies between the frame before and this one."""


def open_container(file: IO[bytes], format_name: str | None = None, start_byte: int = 0) -> InputContainer:
    """Open a recording from `start_byte` on, in one of the allowed formats."""
    options = {"format_whitelist": ",".join(FORMATS), "protocol_whitelist": "none"}
    tail = _Tail(file, start_byte)
    try:
        return av.open(tail, "r", format_name, container_options=options)
    except av.FFmpegError as error:
        raise UnreadableError(f"not a video, or cut off before its index ({error.strerror}); {REMEDY}") from error


def video_stream(container: InputContainer) -> av.VideoStream:
    """Return the container's one video track, or raise UnreadableError."""
    streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not streams:
        raise UnreadableError(f"it holds no video in a known codec; {REMEDY}")
    if len(streams) > 1:
        raise UnreadableError(f"it holds {len(streams)} video tracks; export each camera to a file of its own")
    stream = streams[0]
    if stream.codec_context is None or not stream.codec_context.width:
        raise UnreadableError(f"its video codec is unknown, or the video is encrypted; {REMEDY}")
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise UnreadableError(f"its frames are over the limit of {MAX_PIXELS // 10**6} megapixels")
    return stream


def timed_packets(
    container: InputContainer, frame_us: int, shift: int, start: int | None = None, rates: Rates = ()
) -> Iterator[Packet]:
    """The video's packets in decoding order. `start` is about when the first is due, where that is known."""
    name = container.format.name
    clock, latest, was_corrupt = start, start or 0, False
    # In mid-file, a stream may not describe its coding again, and so would look unknown.
    stream = container.streams.video[0] if start else video_stream(container)
    for packet, sound_us in _with_sound_before(container, stream):
        shown, decoded = _avi_stamps(packet, stream) if name == "avi" else _stamps(packet, name)
        if shown is None or decoded is None:
            time = latest
        else:
            if name in STREAM_FORMATS and clock is not None and _clock_was_set(decoded, decoded + shift - clock, name):
                shift = latest - shown
            time, clock = shown + shift, decoded + shift
        # Dahua gives every frame a duration of one tick.
        length = (name not in STREAM_FORMATS and stated_length(packet)) or frame_us
        length = rates[bisect_right(rates, (time, math.inf)) - 1][1] if rates else length
        latest = max(latest, time + length)
        # MPEG-TS puts its mark on the packet before the one that lost data.
        lost_data = packet.is_corrupt or (was_corrupt and name == "mpegts")
        yield Packet(time, time + length, shift, packet, lost_data, sound_us)
        was_corrupt = packet.is_corrupt


def stated_length(packet: "av.Packet[Any]") -> int:
    """Return how long it claims to last, or 0."""
    return _microseconds(packet.duration or 0, packet)


def is_wiped(packet: Packet, decoder: av.CodecContext) -> bool:
    """Tell whether part of it was overwritten with zeros, which H.264 and H.265 never hold within a frame."""
    return decoder.name in RAW_FORMATS and bytes(WIPED_BYTES) in bytes(packet.data)


def _with_sound_before(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple["av.Packet[Any]", int]]:
    """Packets come out later than they lie in the file, so the sound is placed by its bytes."""
    sounds: deque[tuple[int, int]] = deque()
    sounded = 0
    for packet in _demux(container, stream, *container.streams.audio[:1]):
        if packet.stream_index != stream.index:
            # Dahua's sound tells no length, but its stamps do.
            step = (stamp := _microseconds(packet.pts or 0, packet)) - sounded
            sounded, length = stamp, step if 0 < step <= LONGEST_SOUND else stated_length(packet)
            sounds.append((packet.pos or 0, length))
            if len(sounds) > MAX_SOUNDS:
                _, oldest = sounds.popleft()
                sounds[0] = sounds[0][0], sounds[0][1] + oldest
            continue
        sound_us = 0
        while sounds and sounds[0][0] < (packet.pos or math.inf):
            sound_us += sounds.popleft()[1]
        yield packet, sound_us


def _demux(container: InputContainer, *streams: av.stream.Stream) -> Iterator["av.Packet[Any]"]:
    while True:
        # MPEG-TS says "try again" after each stretch of garbage that it has skipped.
        with suppress(BlockingIOError):
            yield from (packet for packet in container.demux(streams) if packet.size)
            return


def _stamps(packet: "av.Packet[Any]", format_name: str) -> tuple[int | None, int | None]:
    """When it is shown and when it is decoded."""
    stamps = [_microseconds(stamp, packet) for stamp in (packet.pts, packet.dts) if stamp is not None]
    if not stamps or format_name in RAW_FORMATS:
        return None, None
    return stamps[0], stamps[-1]


def _avi_stamps(packet: "av.Packet[Any]", stream: av.VideoStream) -> tuple[int, int]:
    """AVI has only a decoding order. FFmpeg counts frames to find it and miscounts after damage; the index does not."""
    index, chunk = stream.index_entries, (packet.pos or 0) - AVI_CHUNK_HEADER_BYTES
    place = bisect_left(index, chunk, key=lambda entry: entry.pos)
    indexed = place < len(index) and index[place].pos == chunk
    stamp = _microseconds(index[place].timestamp if indexed else packet.dts or 0, packet)
    return stamp, stamp


def _clock_was_set(stamp: int, jump: int, format_name: str) -> bool:
    """Any other jump forward is a pause in the recording. Dahua stamps local time, which summer time moves."""
    summer_time = format_name == "dhav" and abs(jump - HOUR) < BACKWARD_JUMP and stamp % HOUR < BACKWARD_JUMP
    # FFmpeg takes most jumps back for the wrap of MPEG's clock, and so makes them long jumps forward.
    wrapped = format_name in WRAPPING_FORMATS and jump > HOUR and stamp // WRAP != (stamp - jump) // WRAP
    return summer_time or wrapped or not -BACKWARD_JUMP < jump < FORWARD_JUMP


def _microseconds(ticks: int, packet: "av.Packet[Any]") -> int:
    base = packet.time_base
    return int(ticks * SECOND * base.numerator // base.denominator)


class _Tail(io.RawIOBase):
    """A file from `start` on, with a position of its own. It has no name, whose extension could mislead FFmpeg."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._file, self._start, self._position = file, start, 0
        self._size = file.seek(0, io.SEEK_END) - start

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._start + self._position)
        content = self._file.read(size)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
