"""Video as a recorder writes it: 25 frames a second at 4 Mbit/s, with a key frame every 2 s."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

import av
import numpy as np

FPS, KEY_FRAME_S = 25, 2


def record(path: Path, frames: Iterable[np.ndarray], codec: str = "libx264", b_frames: int = 0) -> Path:
    """Encode 1080p frames."""
    x265 = f"log-level=none:open-gop=0:scenecut=0:bframes={b_frames}"
    options = {"preset": "superfast", "g": str(KEY_FRAME_S * FPS), "bf": str(b_frames)}
    options |= {"x265-params": x265} if codec == "libx265" else {"sc_threshold": "0"}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, FPS, options=options, width=1920, height=1080, bit_rate=4_000_000)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return path


def with_sensor_noise(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Without it, an encoder spends nearly all of its bit rate on the key frames, as no recorder does."""
    noises = np.random.default_rng(0).integers(0, 4, (3, 1080, 1920, 1), np.uint8)
    return (np.minimum(pixels, 251) + noise for pixels, noise in zip(frames, cycle(noises)))


def repeated(clip: Path, clip_s: float, times: int, path: Path) -> Path:
    with av.open(path, "w") as long:
        for repeat in range(times):
            with av.open(clip) as container:
                if not repeat:
                    stream = long.add_stream_from_template(container.streams.video[0])
                for packet in filter(lambda packet: packet.size, container.demux()):
                    shift = round(repeat * clip_s / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    long.mux(packet)
    return path
