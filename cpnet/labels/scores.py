"""Scores of counts and density maps against labels."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from cpnet.examples import Example
from cpnet.maps.density import Kernel, density_map
from cpnet.maps.grid import Grid
from cpnet.maps.metrics import map_quality
from cpnet.maps.regions import cells_in
from cpnet.media.pictures import Floats

CROWD_SIZES = (0, 10, 50, 200, 1000)
CONFIDENCE = 0.95
WORSE_SHARE = 0.1
# A few frames can show nothing beyond chance. A loss of this share of the people is refused all the same.
GROSS_SHARE, GROSS_PEOPLE = 0.2, 3


@dataclass(frozen=True)
class Score:
    """How a model did on one image."""

    dataset: str
    name: str
    scene: str | None
    camera: str | None
    labelled: int
    predicted: float
    psnr: float | None
    ssim: float | None

    @property
    def error(self) -> float:
        """People counted less people labelled."""
        return self.predicted - self.labelled

    @property
    def crowd_size(self) -> str:
        """The band that the labelled count is in, such as `50-199`."""
        band = bisect_right(CROWD_SIZES, self.labelled)
        return f"{CROWD_SIZES[band - 1]}-{CROWD_SIZES[band] - 1}" if band < len(CROWD_SIZES) else f"{CROWD_SIZES[-1]}+"


def score(example: Example, density: Floats, size: tuple[int, int]) -> Score:
    """Score a density map that was predicted from the example's image at `size` (width, height)."""
    if example.ignored:
        density = density * ~cells_in(example.ignored, Grid(*size))
    scale = np.array([size[0] / example.width, size[1] / example.height], np.float32)
    target = density_map(example.points_xy * scale, *size, Kernel())
    quality = map_quality(density, target) if target.any() else (None, None)
    predicted = float(density.sum(dtype=np.float64))
    return Score(example.dataset, example.name, example.scene, example.camera, example.count, predicted, *quality)


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """Overall scores, then by crowd size, and by data set, camera and scene where there are those."""
    summary = _totals(scores)
    if len(datasets := _totals_by(scores, "dataset")) > 1:
        summary["datasets"] = datasets
    summary["crowd_sizes"] = _totals_by(sorted(scores, key=lambda s: s.labelled), "crowd_size")
    if cameras := _totals_by(scores, "camera"):
        summary["cameras"] = cameras
    if scenes := _totals_by(scores, "scene"):
        summary["scenes"] = scenes
        summary["scene_mean_mae"] = fmean(scene["mae"] for scene in scenes.values())
    return summary


def mae_difference(first: Sequence[Score], second: Sequence[Score]) -> tuple[float, float, float]:
    """The first MAE less the second on the same images, and the ends of its paired 95% t-interval."""
    differences = np.array([abs(a.error) - abs(b.error) for a, b in zip(first, second, strict=True)])
    mean, margin = float(differences.mean()), _margin(differences)
    return mean, mean - margin, mean + margin


def worse_cameras(first: Sequence[Score], second: Sequence[Score]) -> list[str]:
    """Name the cameras on which the first model is worse than the second: by a tenth beyond chance, or grossly.

    Images without a camera stand together by their data set, which is often one camera's folder.
    """
    pairs = defaultdict(list)
    for one, other in zip(first, second, strict=True):
        pairs[one.camera or one.dataset].append((one, other))
    worse = []
    for camera, own in pairs.items():
        ones, others = zip(*own, strict=True)
        mae, others_mae = (fmean(abs(member.error) for member in members) for members in (ones, others))
        is_gross = mae - others_mae > max(GROSS_SHARE * fmean(s.labelled for s in ones), GROSS_PEOPLE, others_mae)
        is_sure = len(own) > 1 and mae_difference(ones, others)[1] > 0 and mae > (1 + WORSE_SHARE) * others_mae
        if (ones[0].camera or len(pairs) > 1) and (is_gross or is_sure):
            worse.append(camera)
    return sorted(worse)


def _percentages(scores: Sequence[Score]) -> dict[str, float | None]:
    """The errors' sum over the labels', with the 95% interval of such a ratio."""
    errors, labelled = np.abs([s.error for s in scores]), np.array([s.labelled for s in scores])
    percent = low = high = None
    if labelled.any():
        percent = float(100 * errors.sum() / labelled.sum())
        if len(scores) > 1:
            margin = _margin((100 * errors - percent * labelled) / labelled.mean())
            low, high = max(percent - margin, 0), percent + margin
    return {"error_percent": percent, "error_percent_low": low, "error_percent_high": high}


def _margin(values: NDArray[np.float64]) -> float:
    """Half the width of their mean's t-interval."""
    return float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * values.std(ddof=1) / math.sqrt(len(values)))


def _totals(scores: Sequence[Score]) -> dict[str, Any]:
    errors = [s.error for s in scores]
    totals: dict[str, Any] = {
        "images": len(scores),
        "mae": fmean(map(abs, errors)),
        "rmse": math.sqrt(fmean(error**2 for error in errors)),
        "bias": fmean(errors),
        **_percentages(scores),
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
    return {key: _totals(members) for key, members in groups.items()}
