"""One process: the Python API beside its peers, a cold start, a very large photo, the large model, and a GPU."""

import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

import cpnet
from benchmarks.speed import peers
from benchmarks.speed.common import MODELS, Bench, cpnet_command, difference, mae, report, timed
from cpnet.runtime.backends import choose_backend
from cpnet.runtime.hardware import has_bfloat16, has_gpu, keep_freed_memory
from cpnet.weights import read_weights

ROUNDS = 3
ZIP_N = "ZIP-N, tuned"
PEERS = {"CSRNet": peers.csrnet, "DM-Count": peers.dm_count, ZIP_N: peers.zip_n}
LARGE_PHOTO = (9999, 6666)
LARGE_SCRIPT = """
import sys, cpnet
count = cpnet.load(sys.argv[1], max_side=10_000)(sys.argv[2]).count
print(count, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""


def api(bench: Bench) -> None:
    """The Python API on Part B's 1024x768 frames, Part A's mixed sizes, and Part B at 640x480."""
    _write_shrunk(bench)
    for letter in "BAS":
        images = {ZIP_N: 96} | ({"CSRNet": 6, "DM-Count": 6} if letter == "B" else {})
        for model, number in zip(MODELS, (180, 24), strict=True):
            images |= {f"{model}, one at a time": number, f"{model}, map": number}
        with ExitStack() as stack:
            pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in images}
            _race(
                replace(bench, root=bench.scratch) if letter == "S" else bench,
                letter,
                {name: (pools[name], images[name]) for name in images},
            )


def _write_shrunk(bench: Bench) -> None:
    (folder := bench.scratch / "part_S/test_data/images").mkdir(parents=True)
    for labels in bench.part("B").glob("test_data/ground*"):
        shutil.copytree(labels, folder.with_name(labels.name))
    for path in bench.photos("B"):
        Image.open(path).resize((640, 480), Image.Resampling.BICUBIC).save(folder / path.name, quality=90)


@cache
def _runner(name: str) -> Callable[[list[Path]], list[float]]:
    """Each has a process of its own, set up as its users' would be."""
    if name == ZIP_N:
        keep_freed_memory()
    if name in PEERS:
        return _looped(peers.on_files(PEERS[name](), tuned=name == ZIP_N))
    model, way = name.split(", ")
    counter = cpnet.load(model)
    return lambda paths: [result.count for result in (counter.map(paths) if way == "map" else map(counter, paths))]


def _timed_run(name: str, paths: list[Path]) -> tuple[float, list[float]]:
    return timed(_runner(name), paths)


def _looped(count):
    return lambda paths: list(map(count, paths))


def _race(bench: Bench, letter: str, runners: dict) -> None:
    """They take turns, which spreads the machine's moods evenly. Rates are per pixel, as sizes may differ."""
    seconds, paths, counts = defaultdict(float), defaultdict(list), defaultdict(list)
    for turn in range(-1, ROUNDS):
        for name, (process, images) in runners.items():
            photos = bench.photos(letter, min(bench.sized(images), 180))
            if turn < 0:  # ZIP-N is compiled for every size beforehand.
                process.submit(_timed_run, name, photos if name == ZIP_N else photos[: 1 + 3 * (images > 6)]).result()
                continue
            took_s, found = process.submit(_timed_run, name, photos[turn::ROUNDS]).result()
            seconds[name] += took_s
            paths[name] += photos[turn::ROUNDS]
            counts[name] += found
    rates = {name: sum(np.prod(Image.open(p).size) for p in paths[name]) / seconds[name] for name in runners}
    baselines = [name for name in runners if not name.startswith("cpnet")]
    for name in runners:
        figures = [f"{len(paths[name])} images, {len(paths[name]) / seconds[name]:.2f}/s"]
        if name not in baselines:
            figures += [f"{rates[name] / rates[peer]:.2f}x {peer}" for peer in baselines]
            figures.append(f"MAE {mae(paths[name], counts[name]):.1f}")
        report(f"{'640x480' if letter == 'S' else f'Part {letter}'}: {name}", *figures)


def cold(bench: Bench) -> None:
    """From a new process to its exit: the median of seven."""
    photo = bench.photos("B")[0]
    commands = {
        "python -c 'import torch'": lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True),
        "cpnet --help": lambda: cpnet_command("--help"),
        **{f"cpnet count one.jpg, {m}": lambda m=m: cpnet_command("count", photo, "--model", m) for m in MODELS},
    }
    for name, command in commands.items():
        command()
        report(name, f"{statistics.median(timed(command)[0] for _ in range(7)):.2f} s")


def large(bench: Bench) -> None:
    """A 67-megapixel photo at full size, in a process of its own."""
    tile = Image.open(bench.photos("B")[0])
    photo = Image.fromarray(np.tile(tile, (9, 10, 1))).crop((0, 0, *LARGE_PHOTO))
    photo.save(path := bench.scratch / "large.jpg", quality=95)
    tiles = np.prod(LARGE_PHOTO) / np.prod(tile.size)
    for model in MODELS:
        took_s, output = timed(subprocess.check_output, [sys.executable, "-c", LARGE_SCRIPT, model, path])
        count, peak_kb = map(float, output.split())
        expected = f"{count:,.0f} people, where its tiles alone give {cpnet.load(model)(tile).count * tiles:,.0f}"
        report(model, f"{took_s:.0f} s", f"{peak_kb * 1024 / 1e9:.2f} GB", expected)


def teacher(bench: Bench) -> None:
    """`cpnet-large` beside its eager network, in bfloat16 where the processor has it, on a frame and on four in one."""
    import torch

    keep_freed_memory()
    counter, network = cpnet.load(cpnet.LARGE_MODEL), read_weights(cpnet.LARGE_MODEL).network()
    network.fold_normalisation()

    def eager(pixels: np.ndarray, halved: bool = has_bfloat16()) -> float:
        with torch.inference_mode(), torch.autocast("cpu", enabled=halved):
            return float(network(torch.tensor(pixels)[None]).sum())

    frame = np.asarray(Image.open(bench.photos("B")[0]).convert("RGB"))
    counter(frame[:64, :64]), eager(frame[:64, :64])
    for pixels in (frame, np.tile(frame, (2, 2, 1))):
        (took_s, result), (eager_s, count) = timed(counter, pixels), timed(eager, pixels)
        exact = eager(pixels, halved=False) if has_bfloat16() else count
        rates = f"{took_s:.1f} s, {3e6 * took_s / pixels.size:.1f} s a megapixel, {eager_s / took_s:.2f}x eager"
        report("{1}x{0}".format(*pixels.shape), rates, f"{abs(result.count / exact - 1):.2%} from float32")


def gpu(bench: Bench) -> None:
    """Decoded 1024x768 frames through the model, transfers included."""
    if not has_gpu():
        return report("no GPU")
    frames = [np.asarray(Image.open(path).convert("RGB")) for path in bench.photos("B", 128)]
    for name, network in PEERS.items():
        batch = 16 if name == ZIP_N else 1
        run = _looped(peers.on_pixels(network(), tuned=batch > 1))
        run(batches := np.split(np.stack(frames), len(frames) // batch))
        report(name, f"{len(frames) / timed(run, batches)[0]:,.0f}/s")
    for model in MODELS:
        default, exact = (choose_backend(read_weights(model), exact, None, None) for exact in (False, True))
        default(frames)
        took_s, densities = timed(default, frames * 8)
        counts = [[density.sum() for density in own] for own in (densities[: len(frames)], exact(frames))]
        report(model, f"{8 * len(frames) / took_s:,.0f}/s", f"against --exact {difference(*counts)}")
    return None
