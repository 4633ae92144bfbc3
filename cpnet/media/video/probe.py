"""A recording's true length and start, from its packets. Headers are often wrong, so they only hint."""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import compress, islice, pairwise
from statistics import median_low
from typing import IO

import av
from av.container import InputContainer

from cpnet.errors import UnreadableError
from cpnet.media.times import plausible
from cpnet.media.video import SECOND, Known
from cpnet.media.video.packets import (
    HOUR,
    RAW_FORMATS,
    REMEDY,
    STREAM_FORMATS,
    Packet,
    Rates,
    open_container,
    stated_length,
    timed_packets,
    video_stream,
)

MAX_DAYS = 31
HEAD_PACKETS = 32
ENTRY_SPACING = 20 * SECOND
ENTRY_MARGIN = 4 * SECOND
MIN_GAPS = 3
FALLBACK_FPS, PLAUSIBLE_FPS = 25, (0.1, 120)
# 720N, 1080N, 4M-N, 5M-N and 4K-N: recorders store every second column, and do not say so.
HALF_WIDTH_SIZES = {(640, 720), (944, 1080), (960, 1080), (960, 1088), (1280, 1440), (1296, 1944), (1920, 2160)}
TS_PACKET_BYTES = (188, 192, 204)


@dataclass(frozen=True)
class Entry:
    """A key frame at which reading can start, in a format without an index."""

    time: int
    byte: int
    shift: int


@dataclass(frozen=True)
class Video:
    """What probing found out about a recording. Times are microseconds."""

    duration: int
    frame_us: int
    size: int
    shift: int
    """Added to the file's stamps, it puts the first frame at zero."""
    started: datetime | None
    """As the container states it; naive where that is the recorder's local time."""
    damage: str | None
    """Why it ends at `duration`, if it was cut short."""
    rate_is_assumed: bool
    pixel_aspect: float | None
    """None where nothing says that its pixels are other than square."""
    entries: tuple[Entry, ...] = ()
    rates: Rates = ()

    @property
    def entry(self) -> Entry | None:
        """Where reading starts, once `from_time` has chosen."""
        (only,) = self.entries or (None,)
        return only

    def shown_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size of one of its frames, in square pixels. A camera's resolution may change in mid-file."""
        aspect = self.pixel_aspect or (2 if (width, height) in HALF_WIDTH_SIZES else 1)
        return max(1, round(width * aspect)), height

    def from_time(self, time: int) -> "Video":
        """Keep only the entry that is needed to read from `time` on."""
        return replace(self, entries=tuple(entry for entry in self.entries if entry.time <= time - ENTRY_MARGIN)[-1:])


def probe(file: IO[bytes], known: Known) -> Video:
    """Measure a recording, decoding at most one frame."""
    with open_container(file) as container:
        stream, name = video_stream(container), container.format.name
        rate = float(
            (stream.guessed_rate if name in STREAM_FORMATS else stream.average_rate or stream.guessed_rate) or 0
        )
        aspect = known.pixel_aspect or _stated_aspect(stream)
        is_guess = name in RAW_FORMATS and not (_is_plausible(rate) and _is_plausible(_stated_rate(container)))
    rate_is_its_own = name in RAW_FORMATS and not is_guess and not known.frame_rate
    if name in RAW_FORMATS:
        rate = known.frame_rate or (_rate_by_length(file, known.length) if is_guess else rate)
        is_guess = not rate
    frame_us = round(SECOND / (rate or FALLBACK_FPS))
    with open_container(file) as container:
        head = _Scan(islice(timed_packets(container, frame_us, 0), HEAD_PACKETS))
        if head.first is None:
            raise UnreadableError(f"it holds no frame that can be read; {REMEDY}")
        frame_us = head.frame_us(frame_us)
        shift, started = -head.first, _started(container, head.first)
        scan = None if name in STREAM_FORMATS else _scan_tail(container, frame_us, shift)
    with open_container(file) as container:
        scan = scan or _Scan(timed_packets(container, frame_us, shift))
        cut_short = scan.broke_off or _is_cut_short(container, file, scan.end - shift)
    rates: Rates = ()
    if rate_is_its_own and len(scan.stated) > 1 and (rates := _rates(scan.stated)):
        frame_us = max(length for _, length in rates)
        with open_container(file) as container:
            scan = _Scan(timed_packets(container, frame_us, shift, rates=rates))
    # A last frame may claim to last for hours.
    end = scan.end if scan.end - scan.last <= max(SECOND, 2 * frame_us) else scan.last + frame_us
    if end > MAX_DAYS * 24 * HOUR:
        raise UnreadableError(f"it runs for over the limit of {MAX_DAYS} days; split it, or mend its timestamps")
    damage = f"the video is cut short after {end / SECOND:.1f} s; copy or export it again" if cut_short else None
    entries = tuple(scan.entries) if name in STREAM_FORMATS else ()
    size = file.seek(0, io.SEEK_END)
    return Video(end, frame_us, size, shift, started, damage, is_guess, aspect, entries, rates)


def _stated_aspect(stream: av.VideoStream) -> float | None:
    return None if (stated := float(stream.sample_aspect_ratio or 1)) == 1 else stated


def _is_plausible(rate: float) -> bool:
    return PLAUSIBLE_FPS[0] <= rate <= PLAUSIBLE_FPS[1]


def _rate_by_length(file: IO[bytes], length: timedelta | None) -> float:
    if not length:
        return 0
    with open_container(file) as container:
        rate = _Scan(timed_packets(container, 1, 0)).end / length.total_seconds()
    return rate if _is_plausible(rate) else 0


@dataclass
class _Stated:
    """A stretch whose key frames all state one length for a frame."""

    length: int
    key_frames: int = 0
    frames: int = 0


def _rates(stretches: list[_Stated]) -> Rates:
    """A camera may slow down at nightfall. What a single key frame states is more likely damage."""
    believed = [own.key_frames > 1 and own.length and _is_plausible(SECOND / own.length) for own in stretches]
    if not (length := next((own.length for own in compress(stretches, believed)), 0)):
        return ()
    rates, time = [], 0
    for own, is_believed in zip(stretches, believed, strict=True):
        rates.append((time, length := own.length if is_believed else length))
        time += length * own.frames
    return tuple(rates)


class _Scan:
    def __init__(self, packets: Iterable[Packet]) -> None:
        self.first: int | None = None
        self.last = self.end = 0
        self._head_times: list[int] = []
        self.entries: list[Entry] = []
        self.stated: list[_Stated] = []
        self.broke_off = False
        try:
            for packet in packets:
                self._note(packet)
        except av.FFmpegError:
            self.broke_off = True

    def frame_us(self, stated_us: int) -> int:
        """The usual time between frames. A stated average counts a recording's pauses too."""
        gaps = [later - earlier for earlier, later in pairwise(sorted(self._head_times))]
        usual_us = median_low(gaps) if len(gaps) >= MIN_GAPS else SECOND
        return usual_us if 0 < 2 * usual_us < stated_us else stated_us

    def _note(self, packet: Packet) -> None:
        self.broke_off = packet.data.is_corrupt
        if packet.data.is_discard or self.broke_off:
            return
        self.first = packet.time if self.first is None else min(self.first, packet.time)
        self.last, self.end = max(self.last, packet.time), max(self.end, packet.end)
        if packet.data.is_keyframe or not self.stated:
            length = stated_length(packet.data)
            if not self.stated or self.stated[-1].length != length:
                self.stated.append(_Stated(length))
            self.stated[-1].key_frames += 1
        self.stated[-1].frames += 1
        if len(self._head_times) < HEAD_PACKETS:
            self._head_times.append(packet.time)
        due = (self.entries[-1].time if self.entries else 0) + ENTRY_SPACING
        if packet.data.is_keyframe and packet.data.pos and packet.time >= due and not packet.lost_data:
            self.entries.append(Entry(packet.time, packet.data.pos, packet.shift))


def _scan_tail(container: InputContainer, frame_us: int, shift: int) -> _Scan | None:
    """With an index, the end can be read without the middle."""
    with suppress(av.FFmpegError):
        container.seek(max(0, (container.duration or 0) - SECOND - shift))
        if (scan := _Scan(timed_packets(container, frame_us, shift))).first is not None:
            return scan
    return None


def _stated_rate(container: InputContainer) -> float:
    """A raw stream may carry no frame rate, and FFmpeg then makes one up. A decoder of our own does not."""
    decoder = av.CodecContext.create(container.format.name, "r")
    with suppress(av.FFmpegError):
        for packet in islice(container.demux(), 1):
            decoder.decode(packet)
    return float(decoder.framerate or 0)  # type: ignore[attr-defined]


def _started(container: InputContainer, first_stamp: int) -> datetime | None:
    if container.format.name == "dhav":
        return datetime.fromtimestamp(first_stamp // SECOND, UTC).replace(tzinfo=None)
    with suppress(ValueError):
        return plausible(datetime.fromisoformat(container.metadata.get("creation_time", "")))
    return None


def _is_cut_short(container: InputContainer, file: IO[bytes], last_stamp: int) -> bool:
    """Most formats end without an error when they are cut, but each leaves a trace."""
    name, stream = container.format.name, video_stream(container)
    size = file.seek(0, io.SEEK_END)

    def bytes_at(position: int, length: int) -> bytes:
        file.seek(max(0, position))
        return file.read(length)

    if name == "mpegts":
        return all(size % packet for packet in TS_PACKET_BYTES)
    if name == "dhav":  # Its last frame ends in a trailer, unless padding follows.
        return not (tail := bytes_at(size - 8, 8)).startswith(b"dhav") and len(set(tail)) > 1
    if name == "avi":
        return size < 8 + int.from_bytes(bytes_at(4, 4), "little") < 2**32
    if name.startswith("mov"):
        return any(entry.pos + entry.size > size for entry in stream.index_entries[-1:])
    if name.startswith("matroska"):
        return last_stamp < _matroska_video_end(container) - SECOND
    return False


def _matroska_video_end(container: InputContainer) -> int:
    """The file's own duration may be that of a longer sound track."""
    with suppress(ValueError):
        hours, minutes, seconds = map(float, video_stream(container).metadata.get("DURATION", "").split(":"))
        return round((hours * 3600 + minutes * 60 + seconds) * SECOND)
    return container.duration or 0
