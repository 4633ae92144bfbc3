"""`cpnet count --out` beside a bare loop that only decodes and infers, on the same cores."""

import os
import subprocess
import tarfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.speed.common import MODELS, Bench, cpnet_command, difference, mae, report, stored_counts, timed
from cpnet.runtime.backends import choose_backend
from cpnet.runtime.hardware import cores, keep_freed_memory
from cpnet.threads import map_in_threads
from cpnet.weights import read_weights
from pipelines import storage
from pipelines.cluster.services import SEAWEEDFS_PORTS, free_ports, seaweedfs_command

FPS, KEY_FRAME_S, CLIP_S = 15, 2, 8
VIDEO_S, EVERY_S = 1200, 7


def stills(bench: Bench) -> None:
    """Part B's test images, over and over, on each engine."""
    for model, frames in zip(MODELS, map(bench.sized, (5000, 200)), strict=True):
        paths = _linked(bench, f"stills-{model}", frames)
        sample = paths[: frames // 10 + 2]
        _count(model, paths[:4], "auto", bench)  # Converts the model, and creates MLflow's database.
        before, reference = _bare_stills(model, sample)
        for engine in ("local", "ray"):
            start_up_s, _ = _count(model, paths[:4], engine, bench)
            took_s, counts = _count(model, [paths[0].parent], engine, bench)
            after, _ = _bare_stills(model, sample)
            bare, before = (before + after) / 2, after
            rate = (frames - 4) / (took_s - start_up_s)
            report(
                f"{model}, {frames} frames, {engine}",
                f"{rate:.1f}/s, {rate / bare:.0%} of the bare loop's {bare:.1f}",
                f"start-up and shut-down {start_up_s:.1f} s",
                f"MAE {mae(paths, counts):.1f}",
                f"against the bare loop {difference(counts[: len(sample)], reference)}",
            )


def sources(bench: Bench) -> None:
    """Stills, a tar and 1080p video with the light model, on the default engine; start-up is given apart."""
    paths = _linked(bench, "stills", bench.sized(600))
    with tarfile.open(archive := bench.scratch / "stills.tar", "w", dereference=True) as tar:
        tar.add(paths[0].parent, "stills")
    with _s3(bench.scratch / "s3") as bucket:
        s3 = storage.filesystem(bucket)
        s3.pipe({f"{bucket}/stills/{path.name}": path.read_bytes() for path in paths})
        bare, _ = _bare_stills(MODELS[0], paths[: len(paths) // 2])
        start_up_s = min(_count(MODELS[0], paths[:2], "auto", bench)[0] for _ in range(2))
        report("start-up and shut-down", f"{start_up_s:.1f} s")
        for name, source in (
            ("stills on disk", paths[0].parent),
            ("a tar", archive),
            ("stills on S3", f"{bucket}/stills"),
        ):
            took_s, counts = _count(MODELS[0], [source], "auto", bench)
            rate = (len(counts) - 2) / (took_s - start_up_s)
            report(
                f"{name}, {len(counts)} frames",
                f"{rate:.1f}/s, {rate / bare:.0%} of the bare loop",
                f"MAE {mae(paths, counts):.1f}",
            )
        for codec in ("libx264", "libx265"):
            video = _video(bench, codec)
            s3.put_file(str(video), f"{bucket}/{video.name}")
            took_s, counts = _count(MODELS[0], [f"{bucket}/{video.name}", f"--every={EVERY_S}s"], "auto", bench)
            rate = len(counts) / (took_s - start_up_s)
            through, reference = _decoding_through(video)
            report(
                f"{codec}, 1080p on S3, {len(counts)} frames",
                f"{rate:.1f}/s, {rate / through:.1f}x a loop that decodes every frame",
                f"against it {difference(counts[: len(reference)], reference)}",
            )


def _linked(bench: Bench, name: str, frames: int) -> list[Path]:
    (folder := bench.scratch / name).mkdir()
    photos = bench.photos("B")
    paths = [folder / f"{number:05}.jpg" for number in range(frames)]
    for number, path in enumerate(paths):
        path.symlink_to(photos[number % len(photos)].resolve())
    return paths


def _count(model: str, arguments: list, engine: str, bench: Bench) -> tuple[float, list[float]]:
    out = bench.scratch / uuid.uuid4().hex
    took_s, _ = timed(cpnet_command, "count", *arguments, "--out", out, "--model", model, "--engine", engine)
    return took_s, stored_counts(out)


def _bare(model: str) -> Callable[[np.ndarray], float]:
    keep_freed_memory()
    backend = choose_backend(read_weights(model), False, None, None).in_streams(cores())
    backend([np.zeros((64, 64, 3), np.uint8)])
    return lambda pixels: float(backend([pixels])[0].sum())


def _bare_stills(model: str, paths: list[Path]) -> tuple[float, list[float]]:
    """Frames a second, and the counts."""
    count = _bare(model)
    took_s, counts = timed(
        list, map_in_threads(lambda p: count(simplejpeg.decode_jpeg(p.read_bytes())), paths, cores())
    )
    return len(paths) / took_s, counts


def _decoding_through(video: Path, samples: int = 12) -> tuple[float, list[float]]:
    count = _bare(MODELS[0])
    with av.open(video) as container:
        container.streams.video[0].thread_type = "AUTO"
        numbered = zip(range(samples * EVERY_S * FPS), container.decode(video=0), strict=False)
        due = (f.to_ndarray(format="rgb24", interpolation="BICUBIC") for n, f in numbered if n % (EVERY_S * FPS) == 0)
        took_s, counts = timed(list, map_in_threads(count, due, cores()))
    return len(counts) / took_s, counts


def _video(bench: Bench, codec: str) -> Path:
    """A slow pan over a street at 4 Mbit/s. One short clip is encoded, and repeated."""
    scene = np.asarray(Image.open(bench.photos("B")[0]).resize((2048, 1536)))
    options = {"preset": "ultrafast", "g": str(KEY_FRAME_S * FPS), "bf": "0", "x265-params": "log-level=none"}
    with av.open(clip := bench.scratch / "clip.mp4", "w") as container:
        stream = container.add_stream(codec, FPS, options=options, width=1920, height=1080, bit_rate=4_000_000)
        for number in range(CLIP_S * FPS):
            pixels = np.ascontiguousarray(scene[number : number + 1080, number : number + 1920])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    with av.open(path := bench.scratch / f"{codec}.mp4", "w") as long:
        for repeat in range(max(12, bench.sized(VIDEO_S // CLIP_S))):
            with av.open(clip) as container:
                stream = stream if repeat else long.add_stream_from_template(container.streams.video[0])
                for packet in filter(lambda packet: packet.size, container.demux()):
                    shift = round(repeat * CLIP_S / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    long.mux(packet)
    return path


@contextmanager
def _s3(folder: Path) -> Iterator[str]:
    """SeaweedFS on loopback, which shares the cores."""
    folder.mkdir()
    ports = dict(zip(SEAWEEDFS_PORTS, free_ports(len(SEAWEEDFS_PORTS)), strict=True))
    os.environ.update(AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY=uuid.uuid4().hex, AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports['s3.port']}")
    with subprocess.Popen(seaweedfs_command(folder, ports), stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(60):
                with suppress(Exception):
                    storage.filesystem("s3://bench").mkdirs("bench", exist_ok=True)
                    storage.write("s3://bench/ready", b"ready")
                    break
                time.sleep(1)
            yield "s3://bench"
        finally:
            server.kill()
