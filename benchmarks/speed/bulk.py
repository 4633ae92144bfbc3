"""`cpnet count --out` beside a bare loop that only decodes and infers, on the same cores."""

import tarfile
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import simplejpeg

from benchmarks.speed.common import (
    MODELS,
    Bench,
    count_rate,
    cpnet_command,
    difference,
    mae,
    report,
    s3_server,
    stored_counts,
    timed,
)
from cpnet.runtime.backends import choose_backend
from cpnet.runtime.hardware import cores, keep_freed_memory
from cpnet.scoped import with_variables
from cpnet.threads import map_in_threads
from cpnet.weights import read_weights
from pipelines import storage
from tests.support.gateway import Gateway

S3_DELAY_S = 0.03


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
    """Stills from each kind of place, beside the bare loop. They take turns."""
    paths = _linked(bench, "stills", bench.sized(600))
    with tarfile.open(archive := bench.scratch / "stills.tar", "w", dereference=True) as tar:
        tar.add(paths[0].parent, "stills")
    with s3_server(bench.scratch / "s3") as (bucket, port), Gateway(port) as distant:
        storage.filesystem(bucket).pipe({f"{bucket}/stills/{path.name}": path.read_bytes() for path in paths})
        distant.delay_s = S3_DELAY_S
        places = {"stills on disk": paths[0].parent, "a tar": archive, "stills on S3": f"{bucket}/stills"}
        places[slow := f"the same, {1000 * S3_DELAY_S:.0f} ms away"] = f"{bucket}/stills"
        count_rate(bench, paths[0])
        before, _ = _bare_stills(MODELS[0], paths[: len(paths) // 3])
        for name, source in places.items():
            with with_variables({"AWS_ENDPOINT_URL": distant.url} if name == slow else {}):
                rate, counts = count_rate(bench, source)
            after, _ = _bare_stills(MODELS[0], paths[: len(paths) // 3])
            bare, before = (before + after) / 2, after
            share = f"{rate:.1f}/s, {rate / bare:.0%} of the bare loop"
            report(f"{name}, {len(counts)} frames", share, f"MAE {mae(paths, counts):.1f}")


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
