"""Density targets, `prepare`, training, and the model that training registers."""

import base64
import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import psutil
from scipy.ndimage import gaussian_filter

import cpnet
from benchmarks.speed.common import MODELS, Bench, cpnet_command, difference, report, timed
from cpnet.examples import select_split
from cpnet.maps.density import Kernel, density_map
from cpnet.media.pictures import load_picture
from cpnet.runtime.hardware import best_device, cores, keep_freed_memory
from cpnet.training.crops import Crops
from cpnet.training.loop import Trainer
from cpnet.training.recipes import GENERAL, LIGHT
from cpnet.weights import read_weights
from pipelines.cluster.services import free_ports
from pipelines.datasets.preparation import load_labelled
from pipelines.models import tracking


def density(bench: Bench) -> None:
    """Beside one full-image SciPy filter per head, with the same kernels, for a thin and a middling crowd."""
    examples = sorted(load_labelled([str(bench.part("B") / "test_data")]).examples, key=lambda e: e.count)
    for example in (examples[len(examples) // 20], examples[len(examples) // 2]):
        arguments = (example.points_xy, example.width, example.height, Kernel())
        usual_s, usual = timed(_filter_per_head, *arguments)
        ours_s, ours = timed(lambda own=arguments: [density_map(*own) for _ in range(200)])
        totals = f"totals {ours[0].sum():.2f} and {usual.sum():.2f}"
        report(f"{example.count} heads", f"{ours_s * 5:.2f} ms, {200 * usual_s / ours_s:,.0f}x", totals)


def _filter_per_head(points_xy: np.ndarray, width: int, height: int, kernel: Kernel) -> np.ndarray:
    total = np.zeros((height, width), np.float32)
    for (x, y), sigma in zip(points_xy, kernel.sigmas(points_xy), strict=True):
        spike = np.zeros_like(total)
        spike[min(int(y), height - 1), min(int(x), width - 1)] = 1
        total += gaussian_filter(spike, sigma, mode="constant")
    return total


def feeding(bench: Bench) -> None:
    """Steps on freshly cut crops, from the second epoch on, beside steps on one batch that is held in memory."""
    keep_freed_memory()
    examples = select_split(load_labelled([str(bench.root)]).examples, "train")[::10]
    loaders = cores() - 1 if best_device().type == "cuda" else 0
    for model, recipe, steps in zip(MODELS, (LIGHT, GENERAL), map(bench.sized, (12, 8)), strict=True):
        recipe = replace(recipe, epochs=10_000, validate_every=10_000, normalisation_steps=0)
        batch = Crops(examples, recipe).batch(range(recipe.batch_size))
        runs = [
            Trainer(
                read_weights(model).network(), recipe, examples, examples, loader_processes=loaders, feed=feed
            ).run()
            for feed in (None, lambda _, held=batch: repeat(held))
        ]
        for run, warm_up in zip(runs, (len(examples) // recipe.batch_size + 1, 2), strict=True):
            list(islice(run, warm_up))
        fed_s, held_s = np.sum([[timed(next, run)[0] for run in runs] for _ in range(steps)], axis=0)
        report(model, f"{steps * recipe.batch_size / fed_s:.0f} crops/s, {held_s / fed_s:.0%} of a held batch's rate")


def commands(bench: Bench) -> None:
    """`prepare`, `train` and `mlflow models serve`, each from a cold process."""
    files = sorted(bench.part("B").rglob("*.jpg"))
    bare_s, _ = timed(lambda: [load_picture(file).width for file in files])
    took_s, _ = timed(cpnet_command, "prepare", bench.part("B"), "--out", prepared := bench.scratch / "prepared")
    report(f"prepare, {len(files)} images", f"{took_s:.1f} s", f"only decoding them on one core {bare_s:.1f} s")
    out = bench.scratch / "tuned.safetensors"
    took_s, output = timed(cpnet_command, "train", prepared, "--init", MODELS[0], "--epochs", 2, "--out", out)
    report("train, 2 epochs of 360 crops", f"{took_s:.0f} s in all", output.strip())
    photos, counter = bench.photos("B", bench.sized(64)), cpnet.load(out)
    direct_s, direct = timed(lambda: [counter(photo).count for photo in photos])
    (port,) = free_ports(1)
    serve = ["models", "serve", "-m", "models:/cpnet/1", "--env-manager=local", "-h", "127.0.0.1", "-p", str(port)]
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking.tracking_uri()}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-m", "mlflow", *serve], env=environment, **quiet) as server:
        try:
            for _ in range(240):
                with suppress(OSError):
                    _post(port, photos[:1]), _post(port, photos[:2])
                    break
                time.sleep(0.5)
            for size in (1, 16):
                batches = [photos[start : start + size] for start in range(0, len(photos), size)]
                took_s, counts = timed(lambda own=batches: [count for batch in own for count in _post(port, batch)])
                rate = f"{len(photos) / took_s:.1f}/s, {direct_s / took_s:.0%} of a Python loop"
                report(f"served, {size} a request", rate, f"against it {difference(counts, direct)}")
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()


def _post(port: int, photos: list[Path]) -> list[float]:
    body = json.dumps({"dataframe_records": [{"image": base64.b64encode(p.read_bytes()).decode()} for p in photos]})
    request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body.encode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request) as response:
        return [row["count"] for row in json.load(response)["predictions"]]
