"""Joins the Ray cluster at RAY_ADDRESS, or embeds a private one on loopback."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from cpnet.errors import UsageError, describe
from pipelines.environment import ray_address
from pipelines.reaper import reaping

STDERR = 2


@dataclass(frozen=True)
class Cluster:
    nodes: int
    cpus: int
    gpus: int
    smallest_node_cpus: int


@contextmanager
def ray_cluster() -> Iterator[Cluster]:
    import ray

    if ray.is_initialized():  # A program that calls us manages its own connection.
        yield _describe()
        return
    with ExitStack() as stack:
        try:
            if address := ray_address():
                _join(address)
            else:
                ray_has_started = stack.enter_context(reaping())
                _embed(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cpnet-"))))
                ray_has_started()
            _quieten()
            yield _describe()
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    import ray

    try:
        _init(address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {describe(error)}") from error


def _embed(private_home: Path) -> None:
    # A Ray head probes three clouds' metadata addresses unless its home holds this file, and it would
    # leave a token there too. So it starts in a private home, and its workers get the real one back.
    (private_home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    for_workers = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": _loopback(), "NCCL_SOCKET_IFNAME": _loopback()}
    for_head = {"HOME": str(private_home), "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or _user_base()}
    with mock.patch.dict(os.environ, for_head):
        _init("local", include_dashboard=False, runtime_env={"env_vars": for_workers}, _node_ip_address="127.0.0.1")


def _init(address: str, **options: Any) -> None:
    import ray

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


def _loopback() -> str:
    import socket

    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _user_base() -> str:
    """Where `pip install --user` put Ray, which its processes must find whatever their home."""
    import site

    return site.getuserbase()


def _quieten() -> None:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _describe() -> Cluster:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = [int(node["CPU"]) for node in nodes if node.get("CPU")]
    return Cluster(max(1, len(cpus)), sum(cpus), int(sum(node.get("GPU", 0) for node in nodes)), min(cpus, default=1))
