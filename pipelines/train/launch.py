"""Starts Ray Train workers, sized to the cluster, and relays their events."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

import ray
import ray.train
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2.api.config import ScalingConfig
from ray.util.queue import Empty, Queue

from cpnet.errors import CpnetError
from cpnet.settings import wanted_device
from cpnet.training.loop import Step
from cpnet.training.state import CHECKPOINT_FILE
from pipelines import storage
from pipelines.cluster.connection import ray_cluster
from pipelines.cluster.nodes import on_node
from pipelines.cluster.sizing import Size, size_training
from pipelines.train.streaming import CropStream
from pipelines.train.worker import OneMachineConfig, Task, train_on_worker

log = logging.getLogger(__name__)
WORKER_FAILURES = 3
RESIZE_EVERY_S = 120.0


def fit(task: Task, workers: int | None, folder: str, on_step: Callable[[Step], None]) -> str:
    """Train, resuming from the checkpoint in `folder` if it has one. Returns the last checkpoint's URL."""
    with ray_cluster() as cluster:
        batch_size = task.recipe.batch_size
        size = size_training(cluster, workers, batch_size, is_frozen=not task.recipe.normalisation_steps)
        log.info(f"{size.workers} {'GPU' if size.on_gpus else 'CPU'} worker(s) share a batch of {batch_size}.")
        if cluster.can_grow and not size.on_gpus and wanted_device() == "auto":
            log.info("No GPU is up. With --device cuda, the autoscaler is asked for some.")
        backend = "nccl" if size.on_gpus else "gloo"
        events = Queue(actor_options={"num_cpus": 0, "label_selector": on_node()})
        one_machine = len(cluster.machines) == 1 and not cluster.can_grow
        feed = CropStream(task.training, task.recipe, size.cpus_each) if _is_streamed(size, one_machine) else None
        s3 = None if storage.is_local(folder) else PyFileSystem(FSSpecHandler(storage.filesystem(folder)))
        trainer = TorchTrainer(
            train_on_worker,
            train_loop_config={"task": ray.put(task), "events": events, "size": size, "feed": feed},
            torch_config=(OneMachineConfig if cluster.is_one_host else TorchConfig)(backend),
            scaling_config=ScalingConfig(
                # The batch is global, so fewer workers after a loss, or more after growth, take the same steps.
                num_workers=size.workers if one_machine else (1, size.workers),
                use_gpu=size.on_gpus,
                resources_per_worker={"CPU": size.cpus_each} | ({"GPU": 1} if size.on_gpus else {}),
                elastic_resize_monitor_interval_s=RESIZE_EVERY_S,
            ),
            run_config=ray.train.RunConfig(
                name="checkpoints",
                storage_path=folder.removeprefix("s3://"),
                storage_filesystem=s3,
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                failure_config=ray.train.FailureConfig(max_failures=WORKER_FAILURES),
            ),
        )
        result = _in_background(trainer.fit)
        _relay(events, result, on_step)
        try:
            checkpoint = result.result().checkpoint
        except ray.train.TrainingFailedError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise CpnetError(f"training failed; the same command, without --fresh, resumes it: {last_line}") from error
    assert checkpoint
    return f"{'s3://' if s3 else ''}{checkpoint.path}/{CHECKPOINT_FILE}"


def _is_streamed(size: Size, one_machine: bool) -> bool:
    """On one machine's CPUs, cropping tasks would wait for the very cores that wait for them."""
    return size.on_gpus or not one_machine


def _in_background(call: Callable[[], ray.train.Result]) -> Future[ray.train.Result]:
    """On a daemon thread, so that Ctrl-C does not wait for it."""
    future: Future[ray.train.Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _relay(events: Queue, result: Future[ray.train.Result], on_step: Callable[[Step], None]) -> None:
    while True:
        finished = result.done()
        try:
            item = events.get(timeout=0.25)
        except Empty:
            if finished:
                return
            continue
        if isinstance(item, CpnetError):
            raise item
        on_step(item)
