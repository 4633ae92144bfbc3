"""The .264 and .265 files of many IP cameras' SD cards: a raw stream in chunks, each with a time in milliseconds."""

import io
import struct
import tempfile
from bisect import bisect_right
from fractions import Fraction
from typing import IO

import av

from cpnet.media.video.packets import open_container, video_stream

CODECS = {b"HXVS": "h264", b"HXVT": "hevc"}
CHUNK = struct.Struct("<4sII4x")
VIDEO, SOUND, INDEX = b"HXVF", b"HXAF", b"HXFI"
CLOCK_MS, LONGEST_PAUSE_MS, USUAL_FRAME_MS = 2**32, 24 * 3600 * 1000, 40


def playable(file: IO[bytes]) -> IO[bytes]:
    """Return such a file's video as a nameless MPEG-TS file, and any other file as it is."""
    file.seek(0)
    if not (codec := CODECS.get(file.read(CHUNK.size)[:4])):
        return file
    wrapped = tempfile.TemporaryFile()  # noqa: SIM115
    with tempfile.TemporaryFile() as raw:
        starts, times_ms, is_whole = _unpack(file, raw)
        with open_container(raw, codec) as source, av.open(wrapped, "w", "mpegts") as target:
            stream, latest_ms = target.add_stream_from_template(video_stream(source)), -1
            for packet in source.demux():
                if packet.size:
                    latest_ms = max(
                        latest_ms + 1, times_ms[bisect_right(starts, (packet.pos or 0) + packet.size // 2) - 1]
                    )
                    packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 1000), 0
                    packet.pts = packet.dts = latest_ms
                    target.mux(packet)
    if not is_whole:
        wrapped.write(b"\0")  # Part of a packet, by which probing knows MPEG-TS that was cut short.
    return wrapped


def _unpack(file: IO[bytes], raw: IO[bytes]) -> tuple[list[int], list[int], bool]:
    """Copy the video to `raw`. Returns where its chunks start there, their times, and whether the index was reached."""
    starts: list[int] = []
    times_ms: list[int] = []
    tag, previous_ms = b"", None
    while len(header := file.read(CHUNK.size)) == CHUNK.size:
        tag, length, clock_ms = CHUNK.unpack(header)
        if tag == SOUND:
            file.seek(length, io.SEEK_CUR)
        elif tag == VIDEO and len(content := file.read(length)) == length:
            step_ms = 0 if previous_ms is None else (clock_ms - previous_ms) % CLOCK_MS
            times_ms.append(sum(times_ms[-1:]) + (step_ms if step_ms < LONGEST_PAUSE_MS else USUAL_FRAME_MS))
            starts.append(raw.tell())
            raw.write(content)
            previous_ms = clock_ms
        else:
            break
    return starts, times_ms, tag == INDEX
