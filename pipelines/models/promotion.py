"""Moves a registered model's @champion alias, only on evidence, and back again on request."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from cpnet import DEFAULT_MODEL, LARGE_MODEL
from cpnet.errors import UsageError
from cpnet.examples import fingerprint
from cpnet.labels.scores import mae_difference, summarise, worse_cameras
from cpnet.network.architecture import LARGE
from cpnet.weights import Weights
from pipelines.models import registry, tracking
from pipelines.models.evaluation import Selection, scale_mismatch, score_all

ALIAS = "champion"
HISTORY_TAG = "cpnet.former_champions"
EXPERIMENT = "cpnet-promote"
MIN_IMAGES = 8


@dataclass(frozen=True)
class Verdict:
    """The outcome of comparing a candidate with the champion."""

    promoted: bool
    candidate: str
    champion: str
    images: int
    candidate_mae: float
    champion_mae: float
    difference: float
    difference_low: float
    difference_high: float
    worse_cameras: list[str]
    cameras: dict[str, dict[str, dict[str, Any]]]
    """By camera, the candidate's scores and the champion's."""


def promote(reference: str, selection: Selection) -> Verdict:
    """Score a registered model against its champion, and move the alias if it is clearly better and nowhere worse."""
    if not reference.startswith("models:"):
        raise UsageError(
            f"{reference} is not a registered model; give models:/NAME/VERSION, as `cpnet train` prints it"
        )
    candidate = registry.resolve(reference)
    _, name, version = candidate.name.split("/")
    tracker = tracking.client()
    current = _champion(name)
    if current == version:
        raise UsageError(f"{candidate.name} is the champion already")
    champion = registry.resolve(f"models:/{name}/{current}" if current else _bundled_rival(candidate))
    data = selection.load()
    examples = data.examples
    if data.failures:
        raise UsageError(f"{data.failures} of the labelled inputs are unusable; mend or remove them first")
    for weights in (candidate, champion):
        if mismatch := scale_mismatch(data, weights):
            raise UsageError(f"{mismatch}; prepare them with that --max-side")
        if seen := [example.name for example in examples if example.digest in weights.seen_images]:
            raise UsageError(f"{weights.name} was trained or validated on {len(seen)} of the images, such as {seen[0]}")
    if len(examples) < MIN_IMAGES:
        raise UsageError(f"a comparison needs at least {MIN_IMAGES} held-out images, and there are {len(examples)}")
    scores = [score_all(weights, examples) for weights in (candidate, champion)]
    difference, low, high = mae_difference(*scores)
    new, old = map(summarise, scores)
    worse = worse_cameras(*scores)
    cameras = {
        name: {"candidate": own, "champion": old["cameras"][name]} for name, own in new.get("cameras", {}).items()
    }
    figures = (new["mae"], old["mae"], difference, low, high)
    verdict = Verdict(high < 0 and not worse, candidate.name, champion.name, len(examples), *figures, worse, cameras)
    if _champion(name) != current:
        raise UsageError(f"the champion of {name} changed during the comparison; run it again")
    _record(
        {key: value for key, value in asdict(verdict).items() if key != "cameras"}
        | {"data_fingerprint": fingerprint(examples)}
    )
    if verdict.promoted:
        tracker.set_registered_model_tag(name, HISTORY_TAG, json.dumps([*_history(name), current]))
        tracker.set_registered_model_alias(name, ALIAS, version)
    return verdict


def undo(name: str) -> str | None:
    """Take back the last promotion. Returns the champion's version now, if there is one."""
    registry.check_name(name)
    tracker = tracking.client()
    if not registry.is_registered(name) or not (history := _history(name)):
        raise UsageError(f"{name} has no promotion to undo")
    *earlier, previous = history
    _record({"undone": f"models:/{name}/{_champion(name)}", "restored": str(previous)})
    if previous:
        tracker.set_registered_model_alias(name, ALIAS, previous)
    else:
        tracker.delete_registered_model_alias(name, ALIAS)
    tracker.set_registered_model_tag(name, HISTORY_TAG, json.dumps(earlier))
    return previous


def _bundled_rival(candidate: Weights) -> str:
    """Beating the default model would not show that training improved on a better one."""
    if candidate.architecture.front == LARGE.front:
        return LARGE_MODEL
    return "cpnet" if str(candidate.training.get("init")).startswith("cpnet@") else DEFAULT_MODEL


def _champion(name: str) -> str | None:
    version = tracking.client().get_registered_model(name).aliases.get(ALIAS)
    return str(version) if version else None


def _history(name: str) -> list[str | None]:
    return list(json.loads(tracking.client().get_registered_model(name).tags.get(HISTORY_TAG, "[]")))


def _record(facts: dict[str, object]) -> None:
    metrics = {key: value for key, value in facts.items() if isinstance(value, float)}
    run_id = tracking.start_run(EXPERIMENT)
    tracking.log_batch(run_id, tracking.points(metrics), {key: facts[key] for key in facts.keys() - metrics.keys()})
    tracking.client().set_terminated(run_id)
