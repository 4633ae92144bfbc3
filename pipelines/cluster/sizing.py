"""How many workers a training gets, and how many CPUs each."""

from dataclasses import dataclass

from cpnet.errors import UsageError
from pipelines.cluster.nodes import Cluster

# Live batch normalisation needs a few crops on each worker. Without it, a CPU's cores work best apart.
MIN_CROPS_PER_WORKER, MIN_CROPS_IF_FROZEN = 4, 2
MAX_CPUS_PER_GPU = 8


@dataclass(frozen=True)
class Size:
    """A training's workers, and what each of them reserves."""

    workers: int
    cpus_each: int
    on_gpus: bool


def size_training(cluster: Cluster, workers: int | None, batch_size: int, is_frozen: bool = False) -> Size:
    """Size a training. A cluster that can grow is taken to add nodes like its best; a run starts with those it has."""
    on_gpus = bool(cluster.gpus)
    crops_each = MIN_CROPS_IF_FROZEN if is_frozen and not on_gpus else MIN_CROPS_PER_WORKER
    wanted = workers or max(1, batch_size // crops_each)
    best = max(cluster.machines, key=lambda machine: (machine.gpus, machine.cpus))
    machines = cluster.machines + [best] * (wanted - 1) * cluster.can_grow

    def fitting(cpus_each: int) -> int:
        return sum(min(m.cpus // cpus_each, m.gpus if on_gpus else m.cpus) for m in machines)

    if workers and workers > fitting(1):
        raise UsageError(f"{workers} workers do not fit: the cluster has {fitting(1)} {'GPUs' if on_gpus else 'CPUs'}")
    workers = min(wanted, fitting(1))
    widest = MAX_CPUS_PER_GPU if on_gpus else best.cpus
    return Size(workers, max(cpus for cpus in range(1, widest + 1) if fitting(cpus) >= workers), on_gpus)
