"""Everything that a run needs in order to go on, and its checkpoint file."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from cpnet.network.model import CPNet
from cpnet.training.optimisers import Optimisers

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass
class TrainingState:
    """A run's network, optimisers, progress and best weights."""

    network: CPNet
    optimisers: Optimisers
    scaler: torch.amp.GradScaler
    step: int = 0
    elapsed_s: float = 0.0
    best_step: int = 0
    best_mae: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def keep_if_best(self, mae: float) -> None:
        """Copy the weights if this validation MAE is the lowest so far."""
        if mae < self.best_mae:
            self.best_step, self.best_mae = self.step, mae
            self.best_weights = {name: t.to("cpu", copy=True) for name, t in self.network.state_dict().items()}

    def save(self, folder: Path) -> None:
        """Write the checkpoint into `folder`, atomically."""
        groups = {"network": self.network.state_dict(), "best": self.best_weights, **self.optimisers.moments()}
        tensors = {f"{group}/{name}": t.cpu().contiguous() for group in groups for name, t in groups[group].items()}
        scalars = [self.step, self.elapsed_s, self.best_step, self.best_mae, self.scaler.state_dict()]
        partial = folder / f"{CHECKPOINT_FILE}.partial"
        save_file(tensors, partial, {"scalars": json.dumps(scalars)})
        partial.replace(folder / CHECKPOINT_FILE)

    def restore(self, folder: Path) -> None:
        """Load the checkpoint in `folder`."""
        groups, (self.step, self.elapsed_s, self.best_step, self.best_mae, scaler) = _read(folder / CHECKPOINT_FILE)
        self.network.load_state_dict(groups.pop("network"))
        self.best_weights = groups.pop("best", {})
        self.optimisers.restore(groups)
        if scaler:  # Only float16 has one, and a run may resume on other hardware.
            self.scaler.load_state_dict(scaler)


def read_best(checkpoint: Path) -> tuple[dict[str, Tensor], int, float]:
    """A checkpoint's best weights, with their step and validation MAE."""
    groups, (_, _, step, mae, _) = _read(checkpoint)
    return groups["best"], step, mae


def _read(checkpoint: Path) -> tuple[dict[str, dict[str, Tensor]], list[Any]]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safe_open(checkpoint, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (not a dict)
            group, name = key.split("/")
            groups[group][name] = file.get_tensor(key).clone()
        return groups, json.loads(file.metadata()["scalars"])
