"""Starts Ray Train workers, sized to the cluster, and relays their news."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import ray
import ray.train
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from cpnet.errors import CpnetError, UsageError
from cpnet.training.loop import Step
from pipelines.cluster import Cluster, ray_cluster
from pipelines.progress import say
from pipelines.train.worker import OneMachineConfig, Task, train_on_worker

WORKER_FAILURES = 2
MIN_CROPS_PER_WORKER = 4
MAX_CPUS_PER_GPU = 8


def fit(task: Task, workers: int | None, folder: Path, on_step: Callable[[Step], None]) -> Path:
    """Train, resuming from the checkpoint in `folder` if it has one. Returns the last checkpoint's folder."""
    with ray_cluster() as cluster:
        workers, threads = _size(cluster, workers, task.recipe.batch_size)
        say(f"{workers} {'GPU' if cluster.gpus else 'CPU'} worker(s) share a batch of {task.recipe.batch_size}.")
        news = Queue(actor_options={"num_cpus": 0})
        trainer = TorchTrainer(
            train_on_worker,
            train_loop_config={"task": ray.put(task), "news": news, "threads": threads},
            torch_config=OneMachineConfig(folder=str(folder)) if cluster.nodes == 1 else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=cluster.gpus > 0, resources_per_worker={"CPU": threads}
            ),
            run_config=ray.train.RunConfig(
                name="checkpoints",
                storage_path=str(folder),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                failure_config=ray.train.FailureConfig(max_failures=WORKER_FAILURES),
            ),
        )
        result = _in_background(trainer.fit)
        _relay(news, result, on_step)
        try:
            checkpoint = result.result().checkpoint
        except ray.train.TrainingFailedError as error:
            last_line = str(error).strip().splitlines()[-1]
            raise CpnetError(f"training failed, and the same command resumes it: {last_line}") from error
    assert checkpoint
    return Path(checkpoint.path)


def _size(cluster: Cluster, workers: int | None, batch_size: int) -> tuple[int, int]:
    """Workers, and CPUs for each. Batch normalisation needs a few crops on each worker."""
    capacity = cluster.gpus or cluster.cpus
    workers = workers or max(1, min(capacity, batch_size // MIN_CROPS_PER_WORKER))
    if workers > capacity:
        raise UsageError(f"{workers} workers do not fit on {capacity} {'GPUs' if cluster.gpus else 'CPUs'}")
    workers_per_node = -(-workers // cluster.nodes)
    threads = max(1, cluster.smallest_node_cpus // workers_per_node)
    return workers, min(threads, MAX_CPUS_PER_GPU) if cluster.gpus else threads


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


def _relay(news: Queue, result: Future[ray.train.Result], on_step: Callable[[Step], None]) -> None:
    while True:
        finished = result.done()
        try:
            item = news.get(timeout=0.25)
        except Empty:
            if finished:
                return
            continue
        if isinstance(item, CpnetError):
            raise item
        on_step(item)
