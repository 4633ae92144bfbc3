import os
import subprocess
import sys

import pytest

from pipelines.cluster.executor import LocalLimits


@pytest.mark.parametrize(
    ("address", "cores", "gpu", "on_ray"),
    [("", 4, False, []), ("", 8, False, [101]), ("", 4, True, [101]), ("127.0.0.1:6379", 4, False, [11, 100, 101])],
)
def test_a_large_job_goes_to_ray_unless_one_small_machine_is_all_there_is(monkeypatch, address, cores, gpu, on_ray):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("pipelines.cluster.executor.cores", lambda: cores)
    monkeypatch.setattr("pipelines.cluster.executor.has_gpu", lambda: gpu)
    assert list(filter(LocalLimits(10, if_ray_must_start=100).prefers_ray, (10, 11, 100, 101))) == on_ray


BEHIND_A_TRAINING = """
import logging, os, threading, ray
from cpnet.errors import CpnetError, UsageError
from cpnet.weights import read_weights
from pipelines.cluster.connection import ray_cluster
from pipelines.cluster.executor import RowFunction, dataset_of, objects_of, with_model

def count():
    return list(objects_of(with_model(dataset_of([-1, -2]), RowFunction(lambda: abs), cluster)))

logging.basicConfig(level="INFO")
with ray_cluster() as cluster:
    training = ray.util.placement_group([{"CPU": cluster.cpus}])
    ray.get(training.ready())
    try:
        os.environ["CPNET_QUEUE_WAIT"] = "1"
        count()
    except CpnetError as error:
        print(error)
    del os.environ["CPNET_QUEUE_WAIT"]
    threading.Timer(8, ray.util.remove_placement_group, [training]).start()
    print(count())
    try:
        list(objects_of(dataset_of(["nonesuch"]).map(RowFunction(lambda: read_weights)).map(RowFunction(lambda: abs))))
    except UsageError as error:
        print(str(error).split(": ")[1])
"""


@pytest.mark.slow
def test_work_waits_behind_another_job_for_longer_than_ray_would_and_a_workers_error_stays_plain():
    rays_own = os.environ | {"RAY_DATA_EXECUTION_NO_PROGRESS_TIMEOUT_S": "1"}
    ran = subprocess.run(
        [sys.executable, "-c", BEHIND_A_TRAINING], env=rays_own, capture_output=True, text=True, timeout=200
    )
    expected = ["no task of this job has finished in 1 s; see `ray status`", "[1, 2]", "unknown model 'nonesuch'"]
    assert ran.stdout.splitlines() == expected, ran.stderr
    assert "Other jobs hold every CPU" in ran.stderr
