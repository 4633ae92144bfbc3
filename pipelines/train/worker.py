"""What each Ray Train worker runs: cpnet's loop, with checkpoints handed to Ray and events sent to the driver."""

import tempfile
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, get_device
from ray.util.queue import Queue

from cpnet.errors import CpnetError
from cpnet.examples import Example
from cpnet.network.model import CPNet
from cpnet.runtime.hardware import keep_freed_memory
from cpnet.training.loop import Trainer
from cpnet.training.recipes import Recipe
from pipelines.cluster.sizing import Size

CHECKPOINT_EVERY_S = 60.0


@dataclass(frozen=True)
class Task:
    """What every training worker is sent."""

    network: CPNet
    recipe: Recipe
    training: list[Example]
    validation: list[Example]
    minutes: float | None


def train_on_worker(config: dict[str, Any]) -> None:
    """Run the loop on this worker, from Ray's last checkpoint if there is one."""
    task: Task = ray.get(config["task"])
    events: Queue = config["events"]
    leads = ray.train.get_context().get_world_rank() == 0
    size: Size = config["size"]
    device = get_device() if size.on_gpus else torch.device("cpu")
    torch.set_num_threads(size.cpus_each)
    keep_freed_memory()
    checkpoint = ray.train.get_checkpoint()
    with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
        trainer = Trainer(
            task.network,
            task.recipe,
            task.training,
            task.validation,
            minutes=task.minutes,
            device=device,
            feed=config["feed"],
            resume_from=Path(folder) if folder else None,
        )
    saved_at_s = trainer.state.elapsed_s
    try:
        for step in trainer.run():
            if leads:
                events.put(step)
            if step.validation or trainer.state.elapsed_s - saved_at_s >= CHECKPOINT_EVERY_S:
                saved_at_s = trainer.state.elapsed_s
                _report(trainer, leads)
    except CpnetError as error:
        # Every worker meets this at the same step, and a retry would only meet it again.
        if leads:
            events.put(error)


def _report(trainer: Trainer, leads: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if leads:
            trainer.state.save(Path(folder))
        ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if leads else None)


@dataclass
class OneMachineConfig(TorchConfig):
    """Has workers meet through a file, as torch's usual meeting point listens on every network interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        """The back end that sets up that meeting."""
        return _OneMachineBackend


class _OneMachineBackend(Backend):
    share_cuda_visible_devices = True
    _file: Path | None = None

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._file = Path(tempfile.gettempdir(), f"cpnet-meeting-{uuid.uuid4().hex}")
        meet = partial(
            dist.init_process_group, backend_config.backend, self._file.as_uri(), world_size=len(worker_group)
        )
        ray.get([worker_group.execute_single_async(rank, _meet, meet, rank) for rank in range(len(worker_group))])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)


def _meet(meet: Callable[..., None], rank: int) -> None:
    meet(rank=rank)
