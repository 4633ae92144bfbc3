"""What the sections share: the images with their labels, clocks, and the command line."""

import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpnet.labels.matlab import read_points
from cpnet.runtime.hardware import keep_freed_memory
from cpnet.scoped import with_variables
from pipelines.count.job import Footage, Output
from pipelines.count.run import count_archive
from tests.support.s3 import KEYS, forget_s3_client, running_seaweedfs, s3_client

MODELS = ("cpnet-lite", "cpnet")


@dataclass(frozen=True)
class Bench:
    root: Path
    """ShanghaiTech."""
    scratch: Path
    scale: float
    """Multiplies the sizes of the jobs."""
    camera: Path | None = None
    release: Path | None = None

    def part(self, letter: str) -> Path:
        return next(self.root.glob(f"part_{letter}*"))

    def photos(self, letter: str, number: int | None = None) -> list[Path]:
        """Test images, spread evenly."""
        paths = sorted((self.part(letter) / "test_data/images").glob("*.jpg"))
        return [paths[n * len(paths) // number] for n in range(number)] if number else paths

    def sized(self, number: int) -> int:
        return max(2, round(number * self.scale))


def mae(paths: Sequence[Path], counts: Sequence[float]) -> float:
    files = [next(path.resolve().parents[1].glob(f"*/GT_{path.resolve().stem}.mat")) for path in paths]
    labels = [len(read_points(file.read_bytes(), "image_info.location")) for file in files]
    return float(np.abs(np.subtract(counts, labels)).mean())


def difference(counts: Sequence[float], reference: Sequence[float]) -> str:
    gaps = np.abs(np.divide(counts, reference) - 1)
    return f"{gaps.mean():.2%} mean, {gaps.max():.2%} worst"


def timed(call: Callable, *arguments: object) -> tuple[float, object]:
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def cpnet_command(*arguments: object) -> str:
    program = Path(sys.executable).with_name("cpnet")
    return subprocess.run([program, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def stored_counts(out: object) -> list[float]:
    rows = map(json.loads, cpnet_command("results", out, "--json").splitlines())
    return [row["count"] for row in sorted(rows, key=lambda row: (row["source"], row["offset_s"]))]


def count_rate(bench: Bench, source: object, every: str | None = None) -> tuple[float, list[float]]:
    """Count into a new table, in this process. Only imports and the model's conversion are left out of the rate."""
    keep_freed_memory()
    output = Output(out := bench.scratch / uuid.uuid4().hex, calibrate=False)
    took_s, summary = timed(count_archive, Footage.select(source, every=every), output)
    return summary.frames.counted / took_s, stored_counts(out)


@contextmanager
def s3_server(folder: Path) -> Iterator[tuple[str, int]]:
    """A bucket's URL and its port, on SeaweedFS, which shares the cores."""
    folder.mkdir()
    with running_seaweedfs(folder) as port, with_variables(KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}):
        forget_s3_client()
        s3_client(port).create_bucket(Bucket="bench")
        yield "s3://bench", port


def report(name: str, *figures: str) -> None:
    print(f"  {name:<44}", "; ".join(figures), flush=True)
