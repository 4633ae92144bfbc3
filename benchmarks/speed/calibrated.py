"""A camera's recording through `cpnet count`, with its profile and without, beside an earlier release."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.calibration import error, frames_and_truth
from benchmarks.speed.common import Bench, report, timed
from benchmarks.speed.recordings import FPS, KEY_FRAME_S, record, repeated, with_sensor_noise

EVERY_S = 10


def calibrated(bench: Bench) -> None:
    """A --camera's frames as a 1080p H.264 recording, counted every 10 s. Start-up is timed apart, and taken off."""
    if not (bench.camera and bench.release):
        return report("skipped: it needs --camera and --release")
    frames, truth = frames_and_truth(bench.camera)
    pictures = (np.asarray(ImageOps.pad(Image.fromarray(pixels), (1920, 1080))) for pixels in frames)
    held = (pixels for pixels in pictures for _ in range(KEY_FRAME_S * FPS))
    clip = record(bench.scratch / "frames.mp4", with_sensor_noise(held))
    (folder := bench.scratch / "gate").mkdir()
    recording = repeated(clip, KEY_FRAME_S * len(frames), bench.sized(25), folder / "recording.mp4")
    now, earlier = (partial(_cpnet, root) for root in (Path(__file__).parents[2], bench.release))
    took_s, _ = timed(now, "calibrate", recording, "--out", bench.scratch / "calibrated")
    report("calibrating", f"{took_s:.0f} s")
    rates = {}
    for name, command in {"release": earlier, "plain": now, "calibrated": now}.items():
        count = partial(command, "count", "--engine", "local", "--out")
        # The first run may convert the model.
        idle_s = min(timed(count, bench.scratch / f"{name}-{n}", clip, "--every", "1h")[0] for n in range(2))
        took_s, _ = timed(count, out := bench.scratch / name, recording, "--every", f"{EVERY_S}s")
        rows = list(map(json.loads, command("results", out, "--json").splitlines()))
        shown = [round(row["offset_s"] / KEY_FRAME_S) % len(frames) for row in rows]
        rates[name] = (len(rows) - 1) / (took_s - idle_s)
        report(
            f"{name}, {len(rows)} samples",
            f"{rates[name]:.1f}/s, {rates[name] / rates['release']:.2f}x the release",
            f"error {error([row['count'] for row in rows], truth[shown]):.0f}%",
        )
    return None


def _cpnet(checkout: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "pipelines.cli", *map(str, arguments)]
    return subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True).stdout
