"""Recordings in which every frame shows its own number, so that a test can tell which frame it was given."""

import io
import struct
from datetime import datetime, timedelta
from fractions import Fraction
from functools import partial

import av
import numpy as np
from PIL import ExifTags, Image

from pipelines.datasets.synthetic import crowd

SIZE = (96, 64)
BITS = 12


def numbered_frame(number):
    bits = np.array([number >> bit & 1 for bit in range(BITS)], np.uint8) * 180 + 40
    pixels = np.full((SIZE[1], SIZE[0], 3), 128, np.uint8)
    pixels[: SIZE[1] // 2] = np.repeat(bits, SIZE[0] // BITS)[None, :, None]
    return pixels


def frame_number(pixels):
    columns = (np.arange(BITS) + 0.5) * pixels.shape[1] / BITS
    return sum(int(pixels[8, int(x), 1] > 128) << bit for bit, x in enumerate(columns))


def write_video(
    path,
    seconds=12,
    fps=5,
    *,
    codec="libx264",
    format=None,
    times=None,
    start_s=0,
    created=None,
    draw=numbered_frame,
    options=None,
    container_options=None,
    prepare=lambda stream: None,
):
    """`times` gives each frame's second, for a variable rate."""
    if hasattr(path, "parent"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path = str(path)
    tick = Fraction(1, 1000 if times else fps)
    defaults = {
        "libx264": {"preset": "ultrafast", "bf": "3", "x264-params": "b-adapt=0:b-pyramid=normal:scenecut=0"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    }
    with av.open(path, "w", format, container_options=container_options or {}) as container:
        if created:
            container.metadata["creation_time"] = created
        settings = {"g": str(3 * fps)} | defaults.get(codec, {"bf": "2"}) | (options or {})
        stream = container.add_stream(codec, fps, options=settings)
        stream.codec_context.height, stream.codec_context.width = draw(0).shape[:2]
        stream.codec_context.time_base = tick
        stream.codec_context.thread_count = 1
        prepare(stream)
        for number, second in enumerate(times or np.arange(round(seconds * fps)) / fps):
            frame = av.VideoFrame.from_ndarray(draw(number), "rgb24")
            frame.pts, frame.time_base = round((second + start_s) / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_dav(path, seconds=12, fps=5, clock=lambda second: datetime(2025, 1, 10, 8) + timedelta(seconds=second)):
    """Dahua's container: each H.264 frame between a header with the local time and a trailer."""
    raw = write_video(io.BytesIO(), seconds, fps, format="h264", options={"bf": "0"})
    chunks = []
    with av.open(io.BytesIO(raw.getvalue())) as container:
        for number, packet in enumerate(packet for packet in container.demux() if packet.size):
            now = clock(number // fps)
            date = (now.year - 2000) << 26 | now.month << 22 | now.day << 17 | now.hour << 12 | now.minute << 6
            extras = bytes([0x80, 0, SIZE[0] // 8, SIZE[1] // 8, 0x81, 0, 8, fps]) if packet.is_keyframe else b""
            length = 24 + len(extras) + packet.size + 8
            kind = 0xFD if packet.is_keyframe else 0xFC
            fields = (kind, number, length, date | now.second, number * 1000 // fps % 65536, len(extras))
            header = b"DHAV" + struct.pack("<B3xIIIHBx", *fields)
            chunks += [header, extras, bytes(packet), b"dhav", struct.pack("<I", length)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(chunks))
    return path


WRITERS = {
    "a.mp4": write_video,
    "a.mov": write_video,
    "a.mkv": write_video,
    "late.mkv": partial(write_video, start_s=100),
    "fragmented.mp4": partial(write_video, container_options={"movflags": "frag_keyframe+empty_moov"}),
    "hevc.mp4": partial(write_video, codec="libx265"),
    "a.avi": write_video,
    "mpeg4.avi": partial(write_video, codec="mpeg4"),
    "a.ts": partial(write_video, start_s=100),
    "wrapping.ts": partial(write_video, start_s=95400),
    "hevc.ts": partial(write_video, codec="libx265"),
    "a.mpg": partial(write_video, codec="mpeg2video"),
    "h264.mpg": partial(write_video, options={"bf": "0"}),
    "a.h264": write_video,
    "a.hevc": partial(write_video, codec="libx265"),
    "a.dav": write_dav,
}


def write_photo(path, people=10, size=(160, 120), taken=None, offset=None):
    image, _ = crowd(people, size, np.random.default_rng(people))
    exif = Image.Exif()
    details = {ExifTags.Base.DateTimeOriginal: taken, ExifTags.Base.OffsetTimeOriginal: offset}
    exif.get_ifd(ExifTags.IFD.Exif).update({tag: value for tag, value in details.items() if value})
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif)
    return path


def crowd_frames(people_in, size=(160, 120)):
    """A `draw` for write_video, from a function of the frame's number."""
    return lambda number: np.asarray(crowd(people_in(number), size, np.random.default_rng(number))[0])


SCENES = [np.asarray(crowd(n, (160 + n, 123), np.random.default_rng(n))[0]) for n in range(10, 50, 5)]


def scene(seed, first=0):
    """A fixed view, in which each frame has its own noise."""
    view = np.random.default_rng(seed).integers(30, 220, (4, 6, 3)).repeat(16, axis=0).repeat(16, axis=1)
    return lambda n: (view + np.random.default_rng([seed, first + n]).integers(0, 30, view.shape)).astype(np.uint8)
