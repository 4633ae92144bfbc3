"""Joins the Ray cluster at RAY_ADDRESS, or embeds a private one on loopback."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from cpnet.errors import UsageError, describe
from cpnet.scoped import with_variables
from pipelines.cluster.environment import quieten_libraries, ray_address
from pipelines.cluster.nodes import Cluster, describe_cluster
from pipelines.cluster.reaper import reaping

log = logging.getLogger(__name__)
STDERR = 2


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
            yield describe_cluster(may_grow=bool(address))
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


def quieten_ray_data() -> None:
    """Switch off Ray Data's progress bars and log."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
