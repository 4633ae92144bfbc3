"""1080p recordings, beside the same frames as JPEG files, and beside FFmpeg's key frames fed to ZIP-N."""

import os
from itertools import product
from pathlib import Path

import av
import numpy as np
from PIL import Image

import cpnet
from benchmarks.speed import peers
from benchmarks.speed.common import Bench, count_rate, difference, report, s3_server, timed
from benchmarks.speed.recordings import FPS, record, repeated, with_sensor_noise
from cpnet.media.video import SECOND, Known
from cpnet.media.video.frames import sample
from cpnet.media.video.probe import probe
from cpnet.scoped import with_variables
from cpnet.threads import map_in_threads
from pipelines import storage
from tests.support.gateway import Gateway

# One short clip is repeated. Its odd length puts slots at every distance from a key frame.
CLIP_S, HOUR_S = 8.6, 3600
COMPARED = 7


def video(bench: Bench) -> None:
    """`cpnet-lite` on 25 frames a second at 4 Mbit/s, with a key frame every 2 s."""
    frames, counter, peer = bench.sized(240), cpnet.load(), peers.on_pixels(peers.zip_n(), tuned=True)
    peer(np.zeros((1, 1080, 1920, 3), np.uint8))
    count_rate(bench, bench.photos("B")[0].parent / "IMG_1?.jpg")
    for number, (codec, b_frames) in enumerate(product(("libx264", "libx265"), (0, 2))):
        clip = _clip(bench, bench.photos("B", 4)[number], codec, b_frames)
        for every_s in (60, 10):
            samples = min(frames, HOUR_S // every_s)
            path = repeated(clip, CLIP_S, int(samples * every_s / CLIP_S), clip.with_stem(f"{clip.stem}-{every_s}"))
            very = _very_frames(path, every_s)
            if every_s == 60:
                jpeg_rate, _ = count_rate(bench, _as_jpegs(bench.scratch / f"jpegs-{number}", very, frames))
            rate, counts = count_rate(bench, _cameras(path, frames // samples), f"{every_s}s")
            took_s, found = timed(list, map_in_threads(peer, _key_frames(path, every_s, samples // 3), 1))
            report(
                f"{codec}, {b_frames} B-frames, every {every_s} s",
                f"{rate:.1f}/s, {rate / jpeg_rate:.0%} of JPEG files",
                f"{rate * took_s / len(found):.2f}x FFmpeg and ZIP-N",
                f"against the very frames {difference(counts[: len(very)], [counter(own).count for own in very])}",
            )
            if not number and every_s == 60:
                _from_s3(bench, path)
            for own in (path, *path.with_suffix("").glob("*/*.mp4")):
                own.unlink()


def _from_s3(bench: Bench, path: Path) -> None:
    with s3_server(bench.scratch / "s3-video") as (bucket, port), Gateway(port) as gateway:
        storage.filesystem(bucket).put_file(str(path), url := f"{bucket}/{path.name}")
        with with_variables({"AWS_ENDPOINT_URL": gateway.url}):
            rate, counts = count_rate(bench, url, "1m")
        size = path.stat().st_size
        report(
            f"  {len(counts)} minutes from S3",
            f"{rate:.1f}/s",
            f"{gateway.bytes_sent / size:.1%} of {size / 1e9:.1f} GB read",
        )


def _clip(bench: Bench, photo: Path, codec: str, b_frames: int) -> Path:
    """A slow pan over a street, with a sensor's noise."""
    scene = np.asarray(Image.open(photo).resize((2048, 1536)))
    pans = with_sensor_noise(scene[200:1280, n // 8 :][:, :1920] for n in range(round(CLIP_S * FPS)))
    return record(bench.scratch / f"{codec}-{b_frames}.mp4", pans, codec, b_frames)


def _cameras(path: Path, number: int) -> Path:
    for camera in range(number):
        (folder := path.with_suffix("") / f"camera-{camera}").mkdir(parents=True)
        os.link(path, folder / "recording.mp4")
    return path.with_suffix("")


def _very_frames(path: Path, every_s: int) -> list[np.ndarray]:
    with path.open("rb") as file:
        known = probe(file, Known())
        slots = range(0, known.duration, every_s * SECOND)[:COMPARED]
        return [found.picture.pixels for found in sample(file, known, slots, 2048)]


def _as_jpegs(folder: Path, pictures: list[np.ndarray], number: int) -> Path:
    folder.mkdir()
    for place in range(number):
        Image.fromarray(pictures[place % len(pictures)]).save(folder / f"{place}.jpg", quality=85)
    return folder


def _key_frames(path: Path, every_s: int, samples: int):
    """As `ffmpeg -skip_frame nokey -vf fps=1/N` gives them, but without the cost of a pipe."""
    with av.open(path) as container:
        (stream := container.streams.video[0]).thread_type = "AUTO"
        stream.codec_context.skip_frame = "NONKEY"
        frames = container.decode(stream)
        for number in range(samples):
            frame = next(own for own in frames if own.time >= number * every_s)
            yield frame.to_ndarray(format="rgb24")[None]
