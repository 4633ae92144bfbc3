"""The demo runs once, in a clean environment and under watch. The tests then look at what it did and left."""

import base64
import ipaddress
import json
import os
import re
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

import cpnet
from pipelines.models.registry import resolve
from tests.support.footage import write_photo
from tests.support.processes import family, free_port, is_listening, started, wait_until

pytestmark = pytest.mark.slow


class RecordingProxy(socketserver.ThreadingTCPServer):
    def __init__(self):
        self.requests = requests = []

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                requests.append(self.rfile.readline().decode())
                self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


@dataclass
class Demo:
    folder: Path
    home: Path
    environment: dict
    proxy: RecordingProxy
    listeners: set = field(default_factory=set)
    peers: set = field(default_factory=set)
    output: str = ""

    @property
    def tracking_uri(self):
        return f"sqlite:///{self.folder}/home/mlflow.db"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root, proxy = tmp_path_factory.mktemp("demo"), RecordingProxy()
    (root / "user").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(root / "user")}
    environment |= {name: os.environ[name] for name in ("PYTHONWARNINGS", "RAY_worker_niceness")}
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{proxy.server_address[1]}")
    for name, value in (proxies | {"no_proxy": "127.0.0.1,localhost"}).items():
        environment[name] = environment[name.upper()] = value
    demo = Demo(root / "user/demo", root / "user", environment, proxy)
    with started(["cpnet", "demo", "demo"], root / "log", env=environment, cwd=demo.home) as process:
        while process.poll() is None:
            pids = {member.pid for member in family(process)}
            for connection in psutil.net_connections("inet"):
                if connection.pid in pids and connection.status == psutil.CONN_LISTEN:
                    demo.listeners.add(connection.laddr)
                elif connection.pid in pids and connection.raddr:
                    demo.peers.add(connection.raddr)
            time.sleep(0.5)
    demo.output = (root / "log").read_text()
    assert process.returncode == 0, demo.output
    yield demo
    proxy.shutdown()


def is_loopback(address):
    return ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_it_listens_on_loopback_and_contacts_nobody(demo):
    assert len(demo.listeners) > 5
    assert [address for address in demo.listeners | demo.peers if not is_loopback(address)] == []
    assert demo.proxy.requests == []
    # The proxy does see a request that is made.
    probe = "import requests; requests.get('http://127.0.0.2:9/')"
    subprocess.run([sys.executable, "-c", probe], env=demo.environment, check=True)
    assert len(demo.proxy.requests) == 1


def test_it_leaves_the_home_folder_alone(demo):
    assert {path.name for path in demo.home.iterdir()} <= {"demo", ".cache"}


def test_two_workers_trained_a_model_that_count_then_used(demo, run):
    assert "2 CPU worker(s)" in demo.output or "GPU worker" in demo.output
    assert re.search(r"Limits exceeded: [1-9]\. Cameras dark, frozen or missing: 1\.", demo.output)
    assert demo.output.splitlines()[-1] == f"Report: {demo.folder}/results/report.html"
    rows = run("results", demo.folder / "results", "--camera", "gate", "--json").rows
    assert {row["model"] for row in rows} == {"models:/demo/1"}
    truth = 5 + np.rint(50 * np.sin(np.pi * np.arange(0, 400, 10) / 400))
    assert np.abs([row["count"] for row in rows] - truth).mean() < 5


def test_mlflow_has_the_runs_story_and_no_pickle(demo):
    tracker = MlflowClient(demo.tracking_uri, demo.tracking_uri)
    recorded = tracker.get_run(tracker.get_model_version("demo", "1").run_id)
    assert recorded.info.status == "FINISHED"
    assert recorded.data.params["batch_size"] == "8"
    assert len(recorded.data.params["data_fingerprint"]) == 16
    losses = [point.value for point in tracker.get_metric_history(recorded.info.run_id, "train_loss")]
    assert losses[-1] < losses[0] / 2
    errors = [point.value for point in tracker.get_metric_history(recorded.info.run_id, "val_mae")]
    assert len(errors) > 1
    assert recorded.data.metrics["best_val_mae"] == min(errors)
    assert len(tracker.list_artifacts(recorded.info.run_id, "density_maps")) == 3
    assert not [path for path in (demo.folder / "home").rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]


def test_aliases_resolve_and_the_model_serves_any_size(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", demo.tracking_uri)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    MlflowClient(demo.tracking_uri, demo.tracking_uri).set_registered_model_alias("demo", "champion", "1")
    weights = resolve("models:/demo@champion")
    assert weights.name == resolve("models:/demo/latest").name == "models:/demo/1"
    files = [
        write_photo(tmp_path / f"{n}.jpg", 20, size).read_bytes() for n, size in enumerate([(161, 97), (333, 250)])
    ]
    expected = [cpnet.Counter(weights)(file).count for file in files]

    import mlflow.pyfunc

    loaded = mlflow.pyfunc.load_model("models:/demo@champion")
    assert list(loaded.predict({"image": files})["count"]) == pytest.approx(expected)

    port = free_port()
    serve = ["mlflow", "models", "serve", "-m", "models:/demo@champion", "--env-manager", "local"]
    with started([*serve, "-h", "127.0.0.1", "-p", port], tmp_path / "log"):
        wait_until(lambda: is_listening(port))

        def post(images):
            records = [{"image": base64.b64encode(image).decode()} for image in images]
            body = json.dumps({"dataframe_records": records}).encode()
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(request, timeout=120) as response:
                return json.load(response)["predictions"]

        assert [row["count"] for row in post(files)] == pytest.approx(expected, rel=1e-3)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post([b"not a picture"])
