"""Scores a model on labelled images, through the same Counter that `count` uses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.errors import UsageError
from cpnet.examples import SPLITS, Example, select_split
from cpnet.labels.scenes import safe_name, told_apart
from cpnet.labels.scores import Score, score, summarise
from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.density import Kernel, density_map
from cpnet.maps.drawing import beside_densities
from cpnet.media.pictures import encoded
from cpnet.runtime.hardware import keep_freed_memory
from cpnet.weights import Weights
from pipelines import storage
from pipelines.cluster.executor import LocalLimits, map_with_counter
from pipelines.cluster.sharing import require_shared
from pipelines.datasets.parquet import stored_files
from pipelines.datasets.preparation import LabelledData, load_labelled
from pipelines.models import registry
from pipelines.progress import progress

log = logging.getLogger(__name__)
WORST_IMAGES = 10
LOCAL_IMAGES = LocalLimits(with_cluster=32)


@dataclass(frozen=True)
class Selection:
    """The labelled images to score on."""

    sources: Sequence[str]
    split: str = "test"
    fold: int | None = None
    cameras: Cameras | None = None

    def load(self) -> LabelledData:
        """Load them, refusing an empty split."""
        if self.split not in SPLITS:
            raise UsageError(f"unknown split {self.split!r}; choose from {', '.join(SPLITS)}")
        data = load_labelled(self.sources, self.cameras, apart=self.split == "test")
        if not (examples := select_split(data.examples, self.split, self.fold)):
            raise UsageError(f"{', '.join(self.sources)} has no {self.split} images; choose another --split")
        return replace(data, examples=told_apart(examples, self.cameras or Cameras()))


def evaluate(selection: Selection, model: str, exact: bool, pictures: str | None, blur: bool = True) -> dict[str, Any]:
    """Score a model, and write its worst images to the folder `pictures` if one is given."""
    weights = registry.resolve(model)
    data = selection.load()
    examples = data.examples
    if mismatch := scale_mismatch(data, weights):
        log.warning(f"Warning: {mismatch}")
    settings = {example.camera: (selection.cameras or Cameras()).settings_of(example.camera) for example in examples}
    if others := sorted({own.model for own in settings.values() if own.model} - {model}):
        log.warning(f"Warning: all images are scored with {model}, but some cameras count with {', '.join(others)}")
    require_shared(writes=[pictures])
    scores = score_all(weights, examples, exact)
    ranked = sorted(zip(scores, examples, strict=True), key=lambda pair: -abs(pair[0].error))[:WORST_IMAGES]
    if pictures:
        counter = Counter(weights, exact=exact)
        for rank, (_, example) in enumerate(ranked, start=1):
            name, content = comparison_picture(counter, example, Kernel(), blur)
            storage.write(f"{storage.canonical(pictures)}/{rank:02}_{name}", content)
    return {
        "model": weights.name,
        "split": selection.split,
        **summarise(scores),
        "worst": [{"name": s.name, "labelled": s.labelled, "counted": s.predicted} for s, _ in ranked],
        "seen_in_training": sum(example.digest in weights.seen_images for example in examples),
        "unusable_inputs": data.failures,
    }


def scale_mismatch(data: LabelledData, weights: Weights) -> str | None:
    """Say so if the images were shrunk further than the model would shrink them."""
    if data.shrunk_to and data.shrunk_to < weights.max_side:
        return f"the images were shrunk to {data.shrunk_to} pixels, but {weights.name} counts at {weights.max_side}"
    return None


def score_all(weights: Weights, examples: Sequence[Example], exact: bool = False) -> list[Score]:
    """Score each example, in order."""
    keep_freed_memory()
    scores = []
    with progress("Evaluating") as update:
        load = partial(Counter, weights, exact=exact)
        for one in map_with_counter(_score, load, examples, LOCAL_IMAGES, stored_files(examples)):
            scores.append(one)
            update(len(scores) / len(examples), f"{len(scores):,} of {len(examples):,} images")
    return scores


def _score(counter: Counter, example: Example) -> Score:
    result = counter(bytes(example.image), example.region)
    return score(example, result.density, (result.grid.width, result.grid.height))


def comparison_picture(counter: Counter, example: Example, kernel: Kernel, blur: bool = True) -> tuple[str, bytes]:
    """A file's name and content: the image, its labels' density and the model's."""
    result = counter(bytes(example.image), example.region)
    target = density_map(example.points_xy, example.width, example.height, kernel)
    name = f"labelled_{example.count}_counted_{result.count:.0f}_{safe_name(example.name.rpartition('/')[2])}.jpg"
    pixels = example.pixels()
    if blur:
        image = with_heads_blurred(Image.fromarray(pixels), target)
        pixels = np.asarray(with_heads_blurred(image, counter(pixels).density if example.region else result.density))
    return name, encoded(beside_densities(pixels, target, result.density), quality=88)
