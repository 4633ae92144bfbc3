"""Refuses, before any work, local paths that the other nodes of a cluster cannot see."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from cpnet.errors import UsageError
from cpnet.files import Location
from pipelines import storage
from pipelines.cluster.connection import ray_cluster
from pipelines.cluster.environment import ray_address
from pipelines.cluster.nodes import on_node

JOB_COPY = "/runtime_resources/working_dir_files/"
REMEDY = "use s3://, or mount it at that path on every node"


def require_shared(
    reads: Iterable[str | None] = (), writes: Iterable[Location | None] = (), remedy: str = REMEDY
) -> None:
    """Raise UsageError unless every node sees a file of each source, and a new file in each folder to write."""
    if not ray_address():
        return
    sources, folders = (
        [url for url in map(storage.canonical, filter(None, given)) if storage.is_local(url)]
        for given in (reads, writes)
    )
    for folder in folders:
        require_lasting(folder, remedy)
    sources = [source for source in sources if JOB_COPY not in source]  # Ray brings those to every node.
    if not sources + folders:
        return
    with ray_cluster() as cluster, ExitStack() as stack:
        # With no other node to ask, only a mount can be shared.
        for path in sources + folders if cluster.can_grow and len(cluster.addresses) == 1 else ():
            if not any(os.path.ismount(parent) for parent in (Path(path), *Path(path).parents[:-1])):
                raise UsageError(f"{path} is on this node's own disk, which new nodes will not have; {remedy}")
        probes = {path: file.url for path in sources for file in islice(storage.walk(path), 1) if not file.problem}
        for folder in folders if len(cluster.addresses) > 1 else ():
            existing = next(parent for parent in (Path(folder), *Path(folder).parents) if parent.is_dir())
            probes[folder] = stack.enter_context(tempfile.NamedTemporaryFile(dir=existing, prefix=".cpnet-")).name
        if len(cluster.addresses) > 1:
            _compare(probes, cluster.addresses, remedy)


def require_lasting(output: Location | None, remedy: str = REMEDY) -> None:
    """Raise UsageError if the output is in a job's temporary copy of its working directory."""
    if output and JOB_COPY in (path := storage.canonical(output)):
        raise UsageError(f"{path} is in the job's copy of --working-dir, which Ray deletes; {remedy}")


def _compare(probes: dict[str, str], addresses: dict[str, str], remedy: str) -> None:
    import ray

    files = list(probes.values())
    look = ray.remote(num_cpus=0)(_exist)
    views = {node: look.options(label_selector=on_node(node)).remote(files) for node in addresses}
    ray.wait(list(views.values()), num_returns=len(views), timeout=120)
    for node, view in views.items():
        try:
            found = ray.get(view, timeout=1)
        except (ray.exceptions.RayError, TimeoutError):  # A node that is leaving has no say.
            continue
        for path, theirs, ours in zip(probes, found, _exist(files), strict=True):
            if ours and not theirs:
                raise UsageError(f"the node {addresses[node]} cannot see {path}; {remedy}")


def _exist(files: list[str]) -> list[bool]:
    return list(map(os.path.exists, files))
