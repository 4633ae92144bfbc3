"""Scores a model on labelled images, through the same Counter that `count` uses."""

from collections.abc import Sequence
from typing import Any

from cpnet.counter import Counter
from cpnet.errors import UsageError
from cpnet.examples import SPLITS, select_split
from cpnet.hardware import keep_freed_memory
from cpnet.images import capped_size
from cpnet.metrics import score, summarise
from pipelines import registry
from pipelines.prepare import load_labelled
from pipelines.progress import progress


def evaluate(
    sources: Sequence[str], model: str, split: str = "test", fold: int | None = None, exact: bool = False
) -> dict[str, Any]:
    if split not in SPLITS:
        raise UsageError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    weights = registry.resolve(model)
    data = load_labelled(sources)
    examples = select_split(data.examples, split, fold)
    if not examples:
        raise UsageError(f"{', '.join(sources)} has no {split} images; choose another --split")
    keep_freed_memory()
    counter = Counter(weights, exact=exact)
    scores = []
    with progress("Evaluating") as update:
        for example in examples:
            size = capped_size(example.width, example.height, counter.max_side)
            scores.append(score(example, counter(example.pixels()).density, size))
            update(len(scores) / len(examples), f"{len(scores):,} of {len(examples):,} images")
    return {"model": weights.name, "split": split, **summarise(scores), "unusable_inputs": data.failures}
