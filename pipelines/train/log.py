"""A training run's record in MLflow."""

import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from mlflow.entities import Metric, Param

from cpnet.counter import Counter
from cpnet.errors import describe
from cpnet.examples import Example
from cpnet.training.loop import Step
from cpnet.training.recipes import Recipe
from pipelines import tracking
from pipelines.evaluate import comparison_picture
from pipelines.progress import say

STEPS_PER_POINT = 20
SAMPLE_MAPS = 3


class TrainingLog:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._tracker = tracking.client()
        self._losses: list[float] = []
        self._unsent: list[Metric] = []
        self._reachable = True

    def parameters(self, recipe: Recipe, others: dict[str, Any]) -> None:
        values = _flattened(asdict(recipe) | others)
        self._tracker.log_batch(self.run_id, params=[Param(key, str(value)) for key, value in values.items()])

    def step(self, step: Step) -> None:
        self._losses.append(step.loss)
        if len(self._losses) < STEPS_PER_POINT and not step.validation:
            return
        values = {"train_loss": fmean(self._losses), "learning_rate": step.learning_rate}
        self._losses.clear()
        scores = _flattened(
            {
                key: value
                for key, value in (step.validation or {}).items()
                if key not in ("scenes", "cameras", "crowd_sizes")
            }
        )
        self.metrics(values | {f"val_{key}": value for key, value in scores.items() if value is not None}, step.number)

    def metrics(self, values: dict[str, float], step: int) -> None:
        """A tracking outage must not end a training run: the points wait and go with the next ones."""
        now_ms = int(time.time() * 1000)
        self._unsent += [Metric(_metric_name(key), value, now_ms, step) for key, value in values.items()]
        try:
            self._tracker.log_batch(self.run_id, metrics=self._unsent)
        except Exception as error:
            if self._reachable:
                say(f"MLflow cannot be reached, and training goes on: {describe(error)}")
            self._reachable = False
        else:
            self._unsent, self._reachable = [], True

    def sample_maps(self, counter: Counter, validation: list[Example], recipe: Recipe) -> None:
        ranked = sorted(validation, key=lambda example: example.count)
        for place in {round(n * (len(ranked) - 1) / (SAMPLE_MAPS - 1)) for n in range(SAMPLE_MAPS)}:
            name, content = comparison_picture(counter, ranked[place], recipe.kernel)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_bytes(content)
                self._tracker.log_artifacts(self.run_id, folder, "density_maps")


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _metric_name(key: str) -> str:
    """A data set may be named after any folder, and MLflow refuses most punctuation."""
    return "".join(c if c.isalnum() or c in "_-." else "_" for c in key)
