"""The very frame that was on screen at a time, and what damage lies around it."""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile

import av

from cpnet.media.video import SECOND
from cpnet.media.video.packets import RAW_FORMATS, Packet, is_wiped
from cpnet.media.video.track import Track

# Containers round their stamps to the millisecond.
TOLERANCE = 1000
# A frame stands for a moment no further from it than this. Beyond lies a pause in the recording.
HOLD = 10 * SECOND
SEEK_BEYOND = 15 * SECOND
REORDER_FRAMES = 8
MAX_BACKLOG_PACKETS = 2000
# A gap is damage if it holds at least this share of the bytes that so much time takes on average.
HOLE_SHARE = 0.5
# Where the sound runs on through this share of a gap, those bytes are the sound's.
SOUND_SHARE = 0.8


@dataclass(frozen=True)
class Frame:
    """A decoded frame."""

    time: int
    data: av.VideoFrame
    damaged: bool


@dataclass
class _Hole:
    start: int
    end: int
    next_key_frame: float = math.inf
    """Frames before this may lean on ones that were lost."""


class Player:
    """Finds the frame on screen at rising times, decoding only the frames that it depends on."""

    def __init__(self, track: Track, lead: int = 0) -> None:
        """Decoding starts at least `lead` before a time."""
        self._track, self._decoder, self._video = track, track.decoder, track.video
        self._packets = _from_key_frame(track.packets())
        self._read_to = 0
        self._next_byte = self._next_time = 0
        self._holes: list[_Hole] = []
        self._shown: Frame | None = None
        # Where stamps give only the decoding order, a key frame may be shown later than it is stamped.
        self._key_margin = REORDER_FRAMES * track.video.frame_us * (track.format_name in ("avi", *RAW_FORMATS))
        self._lead = lead + self._key_margin
        self._restart()

    def frame_at(self, time: int) -> Frame | None:
        """The last frame at or before `time`, or else the first one after."""
        if time - self._read_to > SEEK_BEYOND and self._track.can_seek:
            self._seek(time)
        while True:
            while self._ready and self._ready[0].time <= time:
                self._shown = self._ready.popleft()
            if self._ready or self._ended:
                return self._shown or (self._ready[0] if self._ready else None)
            self._advance(time)

    def lacks(self, frame: Frame, time: int) -> bool:
        """Whether the recording has data for `time` that gave no frame, so that `frame` shows another moment."""
        if frame.time > time + TOLERANCE:  # Excusable only where a recording starts between two key frames.
            return frame.time > HOLD
        slack = SECOND + self._key_margin
        undecoded = any(frame.time + slack < due <= time for due in self._read_times)
        return undecoded or any(hole.start < time < hole.end for hole in self._holes)

    def _restart(self) -> None:
        self._decoder.flush_buffers()
        self._shown = None
        self._ready: deque[Frame] = deque()
        self._unstamped: deque[tuple[av.VideoFrame, bool]] = deque()
        self._stamps: list[int] = []
        self._read_times: deque[int] = deque(maxlen=MAX_BACKLOG_PACKETS * 8)
        self._ended = self._lost_data = False
        self._spoilt: set[int] = set()

    def _seek(self, time: int) -> None:
        margin = SECOND
        while True:
            packets = _from_key_frame(self._track.packets_at(max(0, time - margin)))
            first = next(packets, None)
            if margin >= time or (first and first.time <= time - self._lead):
                break
            margin *= 8  # Some indexes land after the target.
        self._packets = chain([first] if first else [], packets)
        self._next_byte = self._next_time = 0
        self._restart()

    def _advance(self, time: int) -> None:
        """Read to just past `time`, and decode from the last key frame before it."""
        backlog: list[Packet] = []
        for packet in self._packets:
            self._note_hole(packet)
            self._read_to = packet.time
            if packet.data.is_keyframe and packet.time <= time - self._lead:
                backlog.clear()
                self._restart()
            backlog.append(packet)
            self._read_times.append(packet.time)
            if packet.time > time or len(backlog) >= MAX_BACKLOG_PACKETS:
                break
        else:
            self._ended = True
        # Frames that nothing leans on are skipped, if their stamps can tell that they are long before the one wanted.
        wanted = max((packet.time for packet in backlog if packet.time <= time), default=0)
        for packet in backlog:
            is_spare = not self._key_margin and packet.time < wanted - 2 * REORDER_FRAMES * self._video.frame_us
            self._decoder.skip_frame = "NONREF" if is_spare else "DEFAULT"
            self._decode(packet, time)
        if self._ended:
            self._decode(None, time)

    def _note_hole(self, packet: Packet) -> None:
        """FFmpeg skips unreadable bytes in silence. A pause in the recording skips time, but no bytes."""
        byte, gap = packet.data.pos or self._next_byte, packet.time - self._next_time
        usual_bytes = self._video.size * gap / max(1, self._video.duration)
        has_skipped = self._next_byte and byte - self._next_byte > HOLE_SHARE * usual_bytes
        if has_skipped and gap > SECOND and packet.sound_us < SOUND_SHARE * gap:
            self._holes.append(_Hole(self._next_time, packet.time))
        if packet.data.is_keyframe:
            for hole in self._holes:
                hole.next_key_frame = min(hole.next_key_frame, packet.time)
        self._next_byte, self._next_time = byte and byte + packet.data.size, max(self._next_time, packet.end)

    def _decode(self, packet: Packet | None, time: int) -> None:
        if packet:
            packet.data.pts, packet.data.dts = packet.time, None
            self._lost_data |= packet.lost_data or any(packet.time == hole.end for hole in self._holes)
            # In other formats, zeros may be padding between frames.
            may_be_wiped = self._track.format_name.startswith(("mov", "matroska"))
            if packet.lost_data or (may_be_wiped and is_wiped(packet, self._decoder)):
                self._spoilt.add(packet.time)
        try:
            frames = self._track.decode(packet)
        except av.FFmpegError:
            frames, self._lost_data = [], True
        for frame in frames:
            self._lost_data = frame.is_corrupt or frame.pts in self._spoilt or (self._lost_data and not frame.key_frame)
            self._unstamped.append((frame, self._lost_data))
            heapq.heappush(self._stamps, self._read_to if frame.pts is None else frame.pts)
        # Frames leave a decoder in the right order even when their stamps are shuffled, so sort the stamps.
        while len(self._unstamped) > (REORDER_FRAMES if packet and self._decoder.has_b_frames else 0):
            stamp, (frame, damaged) = heapq.heappop(self._stamps), self._unstamped.popleft()
            damaged |= any(hole.start <= stamp < hole.next_key_frame for hole in self._holes)
            stamped = Frame(stamp, frame, damaged)
            if stamped.time <= time and not self._ready:
                self._shown = stamped
            else:
                self._ready.append(stamped)


def _from_key_frame(packets: Iterator[Packet]) -> Iterator[Packet]:
    """A read error ends the packets; the probe reports where a file breaks off."""
    with suppress(av.InvalidDataError, av.EOFError):
        yield from dropwhile(lambda packet: not packet.data.is_keyframe, packets)
