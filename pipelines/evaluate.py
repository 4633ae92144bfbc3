"""Scores a model on labelled images, through the same Counter that `count` uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.density import Kernel, density_map
from cpnet.drawing import beside_densities, encoded
from cpnet.errors import UsageError
from cpnet.examples import SPLITS, Example, select_split
from cpnet.hardware import keep_freed_memory
from cpnet.labels.scenes import safe_name
from cpnet.metrics import Score, score, summarise
from cpnet.threads import map_in_threads
from cpnet.weights import Weights
from pipelines import registry, storage
from pipelines.cluster import ray_cluster
from pipelines.environment import ray_address
from pipelines.parallel import ITEMS_PER_TASK, Boxed, boxed_dataset, unbox
from pipelines.prepare import SMALL_JOB_IMAGES, LabelledData, load_labelled
from pipelines.prepared import stored_files
from pipelines.progress import progress, say
from pipelines.sharing import require_shared

WORST_IMAGES = 10


@dataclass(frozen=True)
class Selection:
    sources: Sequence[str]
    split: str = "test"
    fold: int | None = None
    cameras: Cameras | None = None

    def load(self) -> LabelledData:
        if self.split not in SPLITS:
            raise UsageError(f"unknown split {self.split!r}; choose from {', '.join(SPLITS)}")
        data = load_labelled(self.sources, self.cameras)
        if not (examples := select_split(data.examples, self.split, self.fold)):
            raise UsageError(f"{', '.join(self.sources)} has no {self.split} images; choose another --split")
        return replace(data, examples=examples)


def evaluate(selection: Selection, model: str, exact: bool, pictures: str | None) -> dict[str, Any]:
    weights = registry.resolve(model)
    data = selection.load()
    examples = data.examples
    if mismatch := scale_mismatch(data, weights):
        say(f"Warning: {mismatch}")
    require_shared(writes=[pictures])
    scores = score_all(weights, examples, exact)
    ranked = sorted(zip(scores, examples, strict=True), key=lambda pair: -abs(pair[0].error))[:WORST_IMAGES]
    if pictures:
        counter = Counter(weights, exact=exact)
        for rank, (_, example) in enumerate(ranked, start=1):
            name, content = comparison_picture(counter, example, Kernel())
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
    if data.shrunk_to and data.shrunk_to < weights.max_side:
        return f"the images were shrunk to {data.shrunk_to} pixels, but {weights.name} counts at {weights.max_side}"
    return None


def score_all(weights: Weights, examples: Sequence[Example], exact: bool = False) -> list[Score]:
    keep_freed_memory()
    scores = []
    with progress("Evaluating") as update:
        for one in _scores(weights, examples, exact):
            scores.append(one)
            update(len(scores) / len(examples), f"{len(scores):,} of {len(examples):,} images")
    return scores


def _scores(weights: Weights, examples: Sequence[Example], exact: bool) -> Iterator[Score]:
    if not ray_address() or len(examples) <= SMALL_JOB_IMAGES:
        counter = Counter(weights, exact=exact)
        yield from map_in_threads(partial(_score, counter.in_streams), examples, counter.streams)
        return
    with ray_cluster() as cluster:
        require_shared(stored_files(examples))
        scorer = Boxed(_scorer, weights, exact, cluster.threads_per_task, cluster.inference_device)
        yield from unbox(boxed_dataset(examples, ITEMS_PER_TASK).map(scorer, **cluster.inference_task))


def _scorer(weights: Weights, exact: bool, threads: int, device: str | None) -> Callable[[Example], Score]:
    return partial(_score, Counter(weights, exact=exact, device=device, threads=threads))


def _score(counter: Counter, example: Example) -> Score:
    result = counter(bytes(example.image), example.region)
    return score(example, result.density, (result.grid.width, result.grid.height))


def comparison_picture(counter: Counter, example: Example, kernel: Kernel) -> tuple[str, bytes]:
    """A file's name and content: the image, its labels' density and the model's."""
    result = counter(bytes(example.image), example.region)
    target = density_map(example.points_xy, example.width, example.height, kernel)
    name = f"labelled_{example.count}_counted_{result.count:.0f}_{safe_name(example.name.rpartition('/')[2])}.jpg"
    return name, encoded(beside_densities(example.pixels(), target, result.density), quality=88)
