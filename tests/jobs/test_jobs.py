"""The jobs, through `ray job submit` on a real head."""

import os
import secrets
import subprocess
import time

import pytest
from mlflow import MlflowClient

from tests.support.data import REPOSITORY
from tests.support.datasets import write_qnrf
from tests.support.footage import write_photo
from tests.support.processes import free_port, started, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or the head probes cloud metadata addresses.
    port = free_port()
    # MLflow leaves its tracking store and experiment in the environment of a process that has used it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")} | {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")),
        "CPNET_HOME": str(home / "cpnet"),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    start = ["ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}"]

    class Head:
        tracking_uri = f"sqlite:///{home}/cpnet/mlflow.db"

        def submit(self, *arguments):
            command = ["ray", "job", "submit", *map(str, arguments)]
            client = environment | {"RAY_ADDRESS": f"http://127.0.0.1:{port}"}
            return subprocess.run(command, env=client, capture_output=True, text=True, timeout=400)

        def parameters(self, name):
            tracker = MlflowClient(self.tracking_uri, self.tracking_uri)
            return tracker.get_run(tracker.get_model_version(name, "1").run_id).data.params

    with started(
        [*start, *ports, f"--ray-client-server-port={free_port()}"], home / "log", env=environment, cwd=REPOSITORY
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
    assert "2 CPU worker(s) share a batch of 4" in submitted.stdout
    paper = {"learning_rate": "0.0001", "crop_hw": "(256, 256)", "loss": "euclidean-ssim", "imagenet_front": "True"}
    assert paper.items() <= head.parameters("cpnet-qnrf").items()


def test_the_nightly_job_waits_for_files_to_settle(head, tmp_path, toy_model, count):
    os.utime(write_photo(tmp_path / "in/old.jpg"), (time.time() - 900,) * 2)
    write_photo(tmp_path / "in/fresh.jpg")
    arguments = [tmp_path / "in", "--out", count.out, "--model", toy_model, "--engine", "ray"]
    submitted = head.submit("--working-dir", REPOSITORY, "--", "jobs/count_nightly.py", *arguments)
    assert "1 counted, 0 partial, 0 failed, 0 unchanged, 1 deferred" in submitted.stdout, submitted.stdout
    assert [row["source"] for row in count.rows()] == [str(tmp_path / "in/old.jpg")]
    (log,) = (count.out / "count-logs").iterdir()
    assert "on the RayEngine" in log.read_text()
