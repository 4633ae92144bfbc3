"""How many workers a training gets, and how many CPUs each."""

from dataclasses import dataclass

from cpnet.errors import UsageError
from pipelines.cluster.connection import Cluster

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
    """Size a training for the cluster at its largest; a run starts with the workers that fit, and grows."""
    on_gpus = any(machine.gpus for machine in cluster.at_most)

    def fitting(cpus_each: int) -> int:
        return sum(min(m.cpus // cpus_each, m.gpus if on_gpus else m.cpus) for m in cluster.at_most)

    crops_each = MIN_CROPS_IF_FROZEN if is_frozen and not on_gpus else MIN_CROPS_PER_WORKER
    workers = workers or max(1, min(fitting(1), batch_size // crops_each))
    if workers > fitting(1):
        limit = "at most, even when it has grown" if cluster.can_grow else "in all"
        raise UsageError(
            f"{workers} workers do not fit: the cluster has {fitting(1)} {'GPUs' if on_gpus else 'CPUs'} {limit}"
        )
    widest = MAX_CPUS_PER_GPU if on_gpus else max(machine.cpus for machine in cluster.at_most)
    return Size(workers, max(cpus for cpus in range(1, widest + 1) if fitting(cpus) >= workers), on_gpus)
