"""What the sections share: the images with their labels, clocks, and the command line."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpnet.labels.matlab import read_points

MODELS = ("cpnet-lite", "cpnet")


@dataclass(frozen=True)
class Bench:
    root: Path
    """ShanghaiTech."""
    scratch: Path
    scale: float
    """Multiplies the sizes of the jobs."""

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


def report(name: str, *figures: str) -> None:
    print(f"  {name:<44}", "; ".join(figures), flush=True)
