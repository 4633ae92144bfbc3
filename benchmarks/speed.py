"""Images per second and accuracy of cpnet beside CSRNet, on the same files in one run, decoding included.

    python benchmarks/speed.py SHANGHAITECH/part_B_final [--images 24]

CSRNet (Li, Zhang and Chen, CVPR 2018) runs as its users run it: float32, eager, one image at a time.
Its weights are random, which does not change its speed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import cpnet
from cpnet.hardware import best_device, reduced_precision
from cpnet.labels.matlab import read_points

CSRNET_FRONT = (64, 64, None, 128, 128, None, 256, 256, 256, None, 512, 512, 512)
CSRNET_BACK = (512, 512, 512, 256, 128, 64)
Count = Callable[[Path], float]


def csrnet() -> Count:
    network, channels = nn.Sequential(), 3
    for widths, dilation in ((CSRNET_FRONT, 1), (CSRNET_BACK, 2)):
        for width in widths:
            if width is None:
                network.append(nn.MaxPool2d(2))
                continue
            network.extend([nn.Conv2d(channels, width, 3, padding=dilation, dilation=dilation), nn.ReLU(inplace=True)])
            channels = width
    network.append(nn.Conv2d(channels, 1, 1)).eval().to(best_device())

    @torch.no_grad()
    def count(path: Path) -> float:
        pixels = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1).contiguous()[None]
        return float(network(((pixels / 255 - 0.45) / 0.225).to(best_device())).sum())

    return count


def python_api(model: str, exact: bool) -> Count:
    counter = cpnet.load(model, exact=exact)
    return lambda path: counter(path).count


def command_line(model: str, paths: list[Path], engine: str) -> tuple[float, list[float]]:
    """From a cold process to its exit, with the Delta table and the MLflow run."""
    program = [sys.executable, "-m", "pipelines.cli"]
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        arguments = [*paths, "--out", out, "--model", model, "--engine", engine]
        subprocess.run([*program, "count", *arguments], check=True, capture_output=True)
        seconds = time.perf_counter() - started
        lines = subprocess.run([*program, "results", out, "--json"], check=True, capture_output=True).stdout
    counts = {Path(row["source"]).name: row["count"] for row in map(json.loads, lines.splitlines())}
    return seconds, [counts[path.name] for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", type=Path)
    parser.add_argument("--images", type=int, default=24, help="for CSRNet, --exact and the Python API")
    parser.add_argument("--model", default="cpnet")
    options = parser.parse_args()
    everything = sorted((options.part / "test_data/images").glob("*.jpg"))
    paths = [everything[n * len(everything) // options.images] for n in range(options.images)]
    labels = {
        path: len(read_points(next(path.parents[1].glob(f"*/GT_{path.stem}.mat")).read_bytes(), "image_info.location"))
        for path in everything
    }
    runners = {
        "CSRNet": csrnet(),
        "exact": python_api(options.model, True),
        "default": python_api(options.model, False),
    }
    seconds, counts = dict.fromkeys(runners, 0.0), {name: [] for name in runners}
    for runner in runners.values():
        runner(paths[0])
    # Taking turns on each image spreads the machine's moods evenly.
    for path in paths:
        for name, runner in runners.items():
            started = time.perf_counter()
            counts[name].append(runner(path))
            seconds[name] += time.perf_counter() - started

    def megapixels(files: list[Path]) -> float:
        return sum(np.prod(Image.open(path).size) for path in files) / 1e6

    def report(name: str, files: list[Path], took_s: float, found: list[float] | None) -> None:
        ratio = (megapixels(files) / took_s) / (megapixels(paths) / seconds["CSRNet"])
        line = f"{name:<34}{len(files):>4} images {len(files) / took_s:6.2f}/s {ratio:5.1f}x CSRNet per pixel"
        if found:
            by_path = dict(zip(files, found, strict=True))
            mae = np.mean([abs(by_path[path] - labels[path]) for path in files])
            gaps = np.abs(np.divide([by_path[path] for path in paths], counts["exact"]) - 1)
            line += f", MAE {mae:5.1f}, against --exact {gaps.mean():.2%} mean and {gaps.max():.2%} worst"
        print(line, flush=True)

    print(f"{best_device()}, {torch.get_num_threads()} threads, {reduced_precision(best_device()) or 'float32'}")
    report("CSRNet", paths, seconds["CSRNet"], None)
    report("Python API, exact", paths, seconds["exact"], counts["exact"])
    report("Python API", paths, seconds["default"], counts["default"])
    report("cpnet count, in process", paths, *command_line(options.model, paths, "local"))
    report("cpnet count, on Ray", everything, *command_line(options.model, everything, "ray"))


if __name__ == "__main__":
    main()
