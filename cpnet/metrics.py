"""Scores of counts and density maps against labels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

from cpnet.density import Floats, Kernel, density_map
from cpnet.examples import Example
from cpnet.losses import ssim


@dataclass(frozen=True)
class Score:
    dataset: str
    name: str
    scene: str | None
    labelled: int
    predicted: float
    psnr: float | None
    ssim: float | None


def score(example: Example, density: Floats, size: tuple[int, int]) -> Score:
    """`density` was predicted from the example's image at `size` (width, height)."""
    scale = np.array([size[0] / example.width, size[1] / example.height], np.float32)
    target = density_map(example.points_xy * scale, *size, Kernel())
    quality = map_quality(density, target) if target.any() else (None, None)
    predicted = float(density.sum(dtype=np.float64))
    return Score(example.dataset, example.name, example.scene, example.count, predicted, *quality)


def map_quality(predicted: Floats, target: Floats) -> tuple[float, float]:
    """PSNR in dB and SSIM, with the target's peak as the range of both maps."""
    first, second = (torch.from_numpy(density / target.max()).double()[None] for density in (predicted, target))
    squared_error = float(((first - second) ** 2).mean())
    return -10 * math.log10(max(squared_error, 1e-12)), float(ssim(first, second))


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """Overall scores, then each data set's where there are several, and each scene's where there are scenes."""
    summary = _totals(scores)
    if len(datasets := _totals_by(scores, "dataset")) > 1:
        summary["datasets"] = datasets
    if scenes := _totals_by(scores, "scene"):
        summary["scenes"] = scenes
        summary["scene_mean_mae"] = fmean(scene["mae"] for scene in scenes.values())
    return summary


def _totals(scores: Sequence[Score]) -> dict[str, Any]:
    errors = [s.predicted - s.labelled for s in scores]
    totals: dict[str, Any] = {
        "images": len(scores),
        "mae": fmean(map(abs, errors)),
        "rmse": math.sqrt(fmean(error**2 for error in errors)),
        "bias": fmean(errors),
    }
    for measure in ("psnr", "ssim"):
        values = [value for s in scores if (value := getattr(s, measure)) is not None]
        totals[measure] = fmean(values) if values else None
    return totals


def _totals_by(scores: Sequence[Score], field: str) -> dict[str, dict[str, Any]]:
    groups = defaultdict(list)
    for member in scores:
        if (key := getattr(member, field)) is not None:
            groups[key].append(member)
    return {key: _totals(groups[key]) for key in sorted(groups)}
