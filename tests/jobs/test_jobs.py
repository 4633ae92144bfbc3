"""The jobs, through `ray job submit` on a head without workers. Ray's autoscaler starts those on this machine."""

import json
import os
import secrets
import subprocess
import time

import pytest
import requests
from mlflow import MlflowClient

from tests.support.data import REPOSITORY
from tests.support.datasets import write_qnrf
from tests.support.footage import write_photo
from tests.support.processes import free_port, started, wait_until

pytestmark = pytest.mark.slow
# By its own name it would need a file that Ray's wheel lacks.
FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or the head probes cloud metadata addresses.
    port, gcs, head_id = free_port(), f"127.0.0.1:{free_port()}", "f" * 51 + "00000"
    scaling = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.25,
        "provider": {
            "type": "external",
            "module": FAKE_PROVIDER,
            "gcs_address": gcs,
            "head_node_id": head_id,
            "launch_multiple": True,
        }
        | dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{when}_commands": [] for when in ("setup", "head_setup", "worker_setup", "initialization")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "cpu": {"resources": {"CPU": 1, "object_store_memory": 2**29}, "node_config": {}, "max_workers": 2},
        },
    }
    (home / "scaling.json").write_text(json.dumps(scaling))
    # MLflow leaves its tracking store and experiment in the environment of a process that has used it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")} | {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")),
        "CPNET_HOME": str(home / "cpnet"),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head_id)
    start = ["ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=0"]
    start.append(f"--autoscaling-config={home}/scaling.json")
    ports = [f"--port={gcs.split(':')[1]}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}"]

    class Head:
        tracking_uri = f"sqlite:///{home}/cpnet/mlflow.db"

        def submit(self, *arguments):
            command = ["ray", "job", "submit", *map(str, arguments)]
            client = environment | {"RAY_ADDRESS": f"http://127.0.0.1:{port}"}
            return subprocess.run(command, env=client, capture_output=True, text=True, timeout=400)

        def workers(self):
            """The states of all that there have been."""
            headers = {"Authorization": f"Bearer {environment['RAY_AUTH_TOKEN']}"}
            nodes = requests.get(f"http://127.0.0.1:{port}/api/v0/nodes", headers=headers).json()["data"]["result"]
            return [node["state"] for node in nodes["result"] if not node["is_head_node"]]

        def wait_for_workers_to_go(self):
            wait_until(lambda: time.sleep(1) or "ALIVE" not in self.workers())

        def parameters(self, name):
            tracker = MlflowClient(self.tracking_uri, self.tracking_uri)
            return tracker.get_run(tracker.get_model_version(name, "1").run_id).data.params

    with started(
        [*start, *ports, f"--ray-client-server-port={free_port()}"],
        home / "log",
        env=environment | fake,
        cwd=REPOSITORY,
    ):
        wait_until(lambda: "Ray runtime started" in (home / "log").read_text())
        yield Head()


def test_train_qnrf_says_where_to_get_the_data(head):
    submitted = head.submit("jobs/train_qnrf.py")
    assert submitted.returncode != 0
    assert "https://www.crcv.ucf.edu/data/ucf-qnrf/" in submitted.stdout
    assert "Traceback" not in submitted.stdout


def test_train_qnrf_follows_the_paper_with_a_batch_of_four_on_two_workers(head, tmp_path):
    write_qnrf(tmp_path, train=6, test=1)
    submitted = head.submit("--", "jobs/train_qnrf.py", "--data", tmp_path, "--epochs", 2, "--workers", 2)
    assert "Registered models:/cpnet-qnrf/1" in submitted.stdout, submitted.stdout
    assert "No node with a CPU is up" in submitted.stdout
    assert "2 CPU worker(s) share a batch of 4" in submitted.stdout
    paper = {"learning_rate": "0.0001", "crop_hw": "(256, 256)", "loss": "euclidean-ssim", "imagenet_front": "True"}
    assert paper.items() <= head.parameters("cpnet-qnrf").items()
    assert len(head.workers()) >= 2
    head.wait_for_workers_to_go()


def test_the_nightly_job_waits_for_files_to_settle(head, tmp_path, toy_model, count):
    os.utime(write_photo(tmp_path / "in/old.jpg"), (time.time() - 900,) * 2)
    write_photo(tmp_path / "in/fresh.jpg")
    arguments = [tmp_path / "in", "--out", count.out, "--model", toy_model, "--engine", "ray"]
    submitted = head.submit("--", "jobs/count_nightly.py", *arguments)
    assert "1 counted, 0 partial, 0 failed, 0 unchanged, 1 deferred" in submitted.stdout, submitted.stdout
    assert [row["source"] for row in count.rows()] == [str(tmp_path / "in/old.jpg")]
    (log,) = (count.out / "count-logs").iterdir()
    assert "on the RayEngine" in log.read_text()
    assert "No node with a CPU is up" in log.read_text()
    head.wait_for_workers_to_go()


def test_a_node_that_never_comes_is_given_up(head, tmp_path):
    write_photo(tmp_path / "a.jpg")
    brief = json.dumps({"env_vars": {"CPNET_NODE_WAIT": "2"}})
    arguments = [tmp_path, "--out", tmp_path / "results", "--device", "cuda"]
    submitted = head.submit("--runtime-env-json", brief, "--", "jobs/count_nightly.py", *arguments)
    assert "no node with a GPU joined in 2 s" in submitted.stdout, submitted.stdout
