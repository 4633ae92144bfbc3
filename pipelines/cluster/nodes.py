"""A connected cluster's nodes: what they have, and waiting for an autoscaler to add the first."""

import logging
import threading
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

from cpnet.counter import MAX_STREAMS
from cpnet.errors import CpnetError, UsageError
from cpnet.runtime.hardware import gpu_fault
from cpnet.settings import seconds_from, wanted_device

log = logging.getLogger(__name__)
# A new machine may have to start, and pull an image of several gigabytes.
NODE_WAIT_S = 1200
# The signs of an autoscaler: KubeRay and `ray up` label their nodes, and any other shows by adding one.
GROUP_LABEL = "ray.io/node-group"
_has_grown = threading.Event()


@dataclass(frozen=True)
class Machine:
    """One node's resources."""

    cpus: int
    gpus: int


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster as it is now."""

    addresses: dict[str, str]
    """Of the living nodes, by their ids."""
    machines: list[Machine]
    """The nodes that take work, with the GPUs that are to be used."""
    can_grow: bool = False
    """Whether an autoscaler runs it. Ray has no public call that tells how far."""

    @property
    def cpus(self) -> int:
        """The CPUs that are up."""
        return sum(machine.cpus for machine in self.machines)

    @property
    def gpus(self) -> int:
        """The GPUs that are up."""
        return sum(machine.gpus for machine in self.machines)

    @property
    def is_one_host(self) -> bool:
        """Whether all its nodes are, and will be, on one machine."""
        return len(set(self.addresses.values())) == 1 and not self.can_grow

    @property
    def threads_per_task(self) -> int:
        """The cores that a task which runs a model takes."""
        return -(-min(machine.cpus for machine in self.machines) // MAX_STREAMS)

    @property
    def inference_device(self) -> str | None:
        """The device for a model's task. One that asked for no GPU still sees those of its node."""
        return None if self.gpus else "cpu"


def on_node(node_id: str | None = None) -> dict[str, str]:
    """A label selector for that node, or else for this one."""
    import ray

    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def describe_cluster(may_grow: bool = True) -> Cluster:
    """Ask Ray for the cluster as it is, once it has a node of the wanted kind."""
    device = wanted_device()
    if not _having(resource := "GPU" if device == "cuda" else "CPU"):
        if not may_grow:
            raise UsageError("--device cuda needs a GPU, and Ray finds none on this machine")
        _wait_for(resource)
        _has_grown.set()
    uses_gpus = device != "cpu" and _are_usable(tuple(node["NodeID"] for node in _having("GPU")), device)
    nodes = _living()
    machines = [
        Machine(int(own["CPU"]), uses_gpus * int(own.get("GPU", 0)))
        for node in nodes
        if (own := node["Resources"]).get("CPU")
    ]
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in nodes}
    return Cluster(addresses, machines, _has_grown.is_set() or any(node["Labels"].get(GROUP_LABEL) for node in nodes))


def _living() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def _having(resource: str) -> list[dict[str, Any]]:
    return [node for node in _living() if node["Resources"].get("CPU") and node["Resources"].get(resource)]


def _wait_for(resource: str) -> None:
    """A waiting task is a demand that every autoscaler answers, and that ends with its job."""
    import ray

    limit_s = seconds_from("CPNET_NODE_WAIT", NODE_WAIT_S)
    log.info(f"No node with a {resource} is up. Waiting up to {limit_s:g} s for one to join.")
    demand = ray.remote(num_cpus=1, num_gpus=int(resource == "GPU"))(lambda: None).remote()
    deadline = time.monotonic() + limit_s
    try:
        while not _having(resource):
            if time.monotonic() > deadline:
                raise CpnetError(f"no node with a {resource} joined in {limit_s:g} s; start one, or see `ray status`")
            time.sleep(0.5)
    finally:
        ray.cancel(demand)


@cache
def _are_usable(node_ids: tuple[str, ...], device: str) -> bool:
    """Ray counts every GPU that the driver shows. The test reserves none, so it does not wait behind a training."""
    import ray

    test = ray.remote(num_cpus=0, max_calls=1)(gpu_fault)
    for answer in [test.options(label_selector=on_node(node)).remote() for node in node_ids]:
        try:
            fault = ray.get(answer)
        except ray.exceptions.RayError:  # A node that is leaving has no say.
            continue
        if fault and device == "cuda":
            raise UsageError(f"--device cuda cannot be had on a node: {fault}")
        if fault:
            log.warning(f"Notice: the CPUs are used, as a node's GPU cannot be: {fault}")
            return False
    return True
