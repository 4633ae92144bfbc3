"""Joins the Ray cluster at RAY_ADDRESS, or embeds a private one on loopback."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpnet.counter import MAX_STREAMS
from cpnet.errors import UsageError, describe
from cpnet.scoped import with_variables
from pipelines.cluster.environment import quieten_libraries, ray_address
from pipelines.cluster.reaper import reaping

log = logging.getLogger(__name__)
STDERR = 2
MAX_GROUP_NODES = 1000


@dataclass(frozen=True)
class Machine:
    """One node's resources."""

    cpus: int
    gpus: int


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster as it is, and as it may become."""

    addresses: dict[str, str]
    """Of the living nodes, by their ids."""
    machines: list[Machine]
    """The nodes that are up and take work."""
    at_most: list[Machine]
    """The same when an autoscaler has added all that it may."""

    @property
    def cpus(self) -> int:
        """The CPUs that are up."""
        return sum(machine.cpus for machine in self.machines)

    @property
    def gpus(self) -> int:
        """The GPUs that are up."""
        return sum(machine.gpus for machine in self.machines)

    @property
    def can_grow(self) -> bool:
        """Whether an autoscaler may add nodes."""
        return len(self.at_most) > len(self.machines)

    @property
    def is_one_host(self) -> bool:
        """Whether all its nodes are, and will be, on one machine."""
        return len(set(self.addresses.values())) == 1 and not self.can_grow

    @property
    def threads_per_task(self) -> int:
        """The cores that a task which runs a model takes."""
        return -(-min(machine.cpus for machine in self.at_most) // MAX_STREAMS)

    @property
    def inference_device(self) -> str | None:
        """The device for a model's task. One that asked for no GPU still sees those of a node that joins later."""
        return None if self.gpus else "cpu"

    @property
    def inference_task(self) -> dict[str, Any]:
        """What a task that runs a model asks for: a GPU if any is up. Ray would end its process after each call."""
        return {"num_gpus": 1, "num_cpus": 0, "max_calls": 0} if self.gpus else {"num_cpus": self.threads_per_task}


@contextmanager
def ray_cluster() -> Iterator[Cluster]:
    """Connect to Ray for the block: to the cluster at RAY_ADDRESS, or else to an embedded one."""
    quieten_libraries()
    import ray

    if ray.is_initialized():  # A program that calls us manages its own connection.
        yield describe_cluster()
        return
    with ExitStack() as stack:
        try:
            if address := ray_address():
                _join(address)
            else:
                ray_has_started = stack.enter_context(reaping())
                _embed(stack)
                ray_has_started()
            quieten_ray_data()
            yield describe_cluster()
        finally:
            ray.shutdown()


def given_cluster() -> AbstractContextManager[Cluster | None]:
    """Stay connected to the cluster at RAY_ADDRESS for the block. Without one, start nothing."""
    return ray_cluster() if ray_address() else nullcontext()


def _join(address: str) -> None:
    import ray

    try:
        _init(address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {describe(error)}") from error


def without_cloud_probes(private_home: Path) -> dict[str, str]:
    """The environment for a Ray head, which probes three clouds' metadata addresses unless its home has this file."""
    (private_home / "ray_bootstrap_config.yaml").write_text("{}")
    # Ray's processes must find what `pip install --user` put in the real home.
    return {"HOME": str(private_home), "PYTHONUSERBASE": site.getuserbase()}


def loopback_interface() -> str:
    """Return the name of the loopback network interface."""
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _embed(stack: ExitStack) -> None:
    """The head would also leave a token in its home. Its workers get the real one back."""
    from ray._private import ray_constants

    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback_interface())
    for_workers = {"HOME": str(Path.home())} | interfaces
    # Without these, Ray swaps a loopback address for the machine's routable one. It reads the variable only once.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    private_home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cpnet-")))
    with with_variables(without_cloud_probes(private_home) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}):
        _init("local", include_dashboard=False, runtime_env={"env_vars": for_workers}, _node_ip_address="127.0.0.1")


def _init(address: str, **options: Any) -> None:
    import ray
    from ray._private import ray_constants

    log.debug("Connecting to Ray at %s", address)
    # Ray may have been imported before the variable was set.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"].lower() in ("1", "true")
    if os.environ.get("CPNET_DEBUG"):
        ray.init(address, **options)
        return
    # Ray's core logs Ray Data's own use of the object store as an error on every run, and then logs being told not to.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(STDERR), "w") as stderr:
        os.dup2(nowhere.fileno(), STDERR)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        finally:
            os.dup2(stderr.fileno(), STDERR)


def on_node(node_id: str | None = None) -> dict[str, str]:
    """A label selector for that node, or else for this one."""
    import ray

    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def quieten_ray_data() -> None:
    """Switch off Ray Data's progress bars and log."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def describe_cluster() -> Cluster:
    """Ask Ray for the cluster as it is now."""
    import ray
    from ray._private.state import state  # The autoscaler's limits have no public call.

    def machine(resources: Mapping[str, float]) -> Machine:
        return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))

    nodes = [node for node in ray.nodes() if node["Alive"]]
    machines = [machine(node["Resources"]) for node in nodes if node["Resources"].get("CPU")]
    limits = state.get_cluster_config()
    allowed = [
        machine(group.resources)
        for group in (limits.node_group_configs if limits else ())
        if group.resources.get("CPU")
        for _ in range(group.max_count if 0 <= group.max_count < MAX_GROUP_NODES else MAX_GROUP_NODES)
    ]
    if not machines + allowed:
        raise UsageError("the Ray cluster has no node with CPUs, and no autoscaler to add one; start a worker node")
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in nodes}
    return Cluster(addresses, machines, max(machines, allowed, key=len))
