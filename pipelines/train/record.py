"""A training run's record in MLflow."""

import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from cpnet.counter import Counter
from cpnet.errors import describe
from cpnet.examples import Example
from cpnet.training.loop import Step
from cpnet.training.recipes import Recipe
from pipelines.models import tracking
from pipelines.models.evaluation import comparison_picture

log = logging.getLogger(__name__)
STEPS_PER_POINT = 20
SAMPLE_MAPS = 3


class TrainingRecord:
    """Writes a training's parameters, curves and pictures to its MLflow run."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._losses: list[float] = []
        self._unsent: list[tracking.Point] = []
        self._reachable = True

    def parameters(self, recipe: Recipe, others: dict[str, Any]) -> None:
        """Record the recipe's fields and the others."""
        tracking.log_batch(self.run_id, parameters=_flattened(asdict(recipe) | others))

    def step(self, step: Step) -> None:
        """Note a step, and record a point of the curves if one is due."""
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
        """Record metrics. In a tracking outage they wait and go with the next ones, and training goes on."""
        self._unsent += tracking.points(values, step)
        try:
            tracking.log_batch(self.run_id, self._unsent)
        except Exception as error:
            if self._reachable:
                log.warning(f"MLflow cannot be reached, and training goes on: {describe(error)}")
            self._reachable = False
        else:
            self._unsent, self._reachable = [], True

    def sample_maps(self, counter: Counter, validation: list[Example], recipe: Recipe) -> None:
        """Record the density maps of the thinnest, a middling and the densest validation image."""
        ranked = sorted(validation, key=lambda example: example.count)
        for place in {round(n * (len(ranked) - 1) / (SAMPLE_MAPS - 1)) for n in range(SAMPLE_MAPS)}:
            name, content = comparison_picture(counter, ranked[place], recipe.kernel)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_bytes(content)
                tracking.client().log_artifacts(self.run_id, folder, "density_maps")


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
