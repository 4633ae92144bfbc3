"""The whole flow as Ray jobs, on `cpnet services`: a head, two worker nodes, SeaweedFS, and MLflow on PostgreSQL.

The tests are the steps of one story, and run in order.
"""

import ipaddress
import json
import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, suppress

import grpc
import psutil
import pytest
import requests
from mlflow import MlflowClient

import cpnet
from pipelines import storage
from pipelines.cluster.services import node_command
from pipelines.datasets import synthetic
from pipelines.models.registry import resolve
from tests.support.data import REPOSITORY
from tests.support.footage import write_photo
from tests.support.processes import alive, family, started, wait_until
from tests.support.s3 import forget_s3_client

pytestmark = pytest.mark.slow
PHOTOS = 400
TRAINING = ["jobs/train.py", "s3://cpnet/prepared", "--recipe", "tiny", "--workers", 2, "--register", "toy"]


class Deployment:
    def __init__(self, root, stack, patch):
        self.root, self.stack, self.jobs = root, stack, 0
        log = root / "services.log"
        self.process = stack.enter_context(started(["cpnet", "services", root / "services"], log, cwd=REPOSITORY))
        wait_until(lambda: "Ready" in log.read_text() or self.process.poll() is not None, 300)
        assert self.process.poll() is None, log.read_text()
        exports = [shlex.split(line) for line in (root / "services/env").read_text().splitlines()]
        self.settings = dict(words[1].split("=", 1) for words in exports if words[0] == "export")
        for name, value in self.settings.items():
            if name.startswith(("AWS_", "MLFLOW_")):
                patch.setenv(name, value)
        forget_s3_client()
        self.s3 = storage.filesystem("s3://cpnet")
        self.environment = os.environ | self.settings
        self.tracker = MlflowClient(self.settings["MLFLOW_TRACKING_URI"], self.settings["MLFLOW_TRACKING_URI"])

    def begin(self, *arguments, options=()):
        """The submitting process, and the file that it logs to."""
        self.jobs += 1
        command = ["ray", "job", "submit", *options, "--", *arguments]
        log = self.root / f"job-{self.jobs}.log"
        return self.stack.enter_context(started(command, log, env=self.environment)), log

    def finish(self, process, log, succeeds=True):
        assert (process.wait(400) == 0) == succeeds, log.read_text()
        return log.read_text()

    def submit(self, *arguments, options=(), succeeds=True):
        return self.finish(*self.begin(*arguments, options=options), succeeds)

    def nodes_of_last_job(self, kind, name):
        """Where its tasks or actors of that name ran."""
        command = ["ray", "list", kind, "--format=json", "--limit=9999"]
        found = json.loads(subprocess.run(command, env=self.environment, capture_output=True, check=True).stdout)
        found = [item for item in found if name in item.get("class_name", item["name"]) and item["node_id"]]
        return {item["node_id"] for item in found if item["job_id"] == max(other["job_id"] for other in found)}

    def worker_nodes(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in alive(children) if any(word.startswith("--address") for word in child.cmdline())]

    def add_node(self, hiding):
        """A node for which the folder `hiding` is empty, as another machine's disk would be."""
        join = shlex.join(node_command(self.stack, f"--address={self.settings['RAY_ADDRESS']}", "--num-cpus=1"))
        script = f"mount -t tmpfs tmpfs {shlex.quote(str(hiding))} && exec {join}"
        command, log = ["unshare", "--map-root-user", "--mount", "sh", "-c", script], self.root / "node.log"
        process = self.stack.enter_context(started(command, log, env=self.environment, cwd=REPOSITORY))
        wait_until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process


def kill_node(process):
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        yield Deployment(tmp_path_factory.mktemp("cluster"), stack, patch)


def test_prepare_uses_both_nodes(cluster):
    synthetic.write_dataset(cluster.root / "toy", train=80, test=48)
    cluster.s3.put(f"{cluster.root}/toy/", "s3://cpnet/raw/", recursive=True)
    output = cluster.submit("jobs/prepare.py", "s3://cpnet/raw", "--out", "s3://cpnet/prepared")
    assert "train: 80 images" in output
    assert len(cluster.nodes_of_last_job("tasks", "Map(")) == 2


def test_more_workers_than_the_cluster_can_have_are_refused_at_once(cluster):
    output = cluster.submit("jobs/train.py", "s3://cpnet/prepared", "--workers", 4096, succeeds=False)
    assert "4096 workers do not fit" in output
    assert "exit code 2" in output


def test_training_outlives_a_node_and_registers_one_model(cluster):
    process, log = cluster.begin(*TRAINING, "--epochs", 32, options=["--working-dir", REPOSITORY])
    wait_until(
        lambda: cluster.s3.glob("cpnet/checkpoints/**/checkpoint.safetensors") or process.poll() is not None, 300
    )
    assert len(cluster.nodes_of_last_job("actors", "RayTrainWorker")) == 2, log.read_text()
    assert "Registered" not in log.read_text()
    kill_node(cluster.worker_nodes()[0])
    output = cluster.finish(process, log)
    assert "Registered models:/toy/1" in output
    assert output.count("Step 144: validation") == 1, "it started over"
    (version,) = cluster.tracker.search_model_versions("name = 'toy'")
    (run,) = cluster.tracker.search_runs([cluster.tracker.get_run(version.run_id).info.experiment_id])
    assert run.info.status == "FINISHED"
    assert {point.step for point in cluster.tracker.get_metric_history(version.run_id, "val_mae")} == {144, 288}
    # Files only: SeaweedFS removes an emptied folder some time later.
    stored = [file.url for file in storage.walk("s3://cpnet")]
    assert [url for url in stored if url.startswith("s3://cpnet/checkpoints")] == []
    assert any(url.startswith("s3://cpnet/mlflow/") and url.endswith("model.safetensors") for url in stored)


def test_a_folder_that_a_node_cannot_see_is_refused_at_once(cluster):
    (private := cluster.root / "private").mkdir()
    cluster.added = cluster.add_node(hiding=private)
    store = json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": f"sqlite:///{private}/mlflow.db"}})
    output = cluster.submit(*TRAINING, options=["--runtime-env-json", store], succeeds=False)
    assert f"cannot see {private}/mlflow.db; set MLFLOW_TRACKING_URI" in output
    write_photo(private / "a.jpg")
    output = cluster.submit(
        "jobs/count_nightly.py", private, "--out=s3://cpnet/none", "--settle=0s", "--engine=ray", succeeds=False
    )
    assert f"cannot see {private}/a.jpg" in output


def test_evaluation_and_promotion(cluster):
    output = cluster.submit("jobs/evaluate.py", "s3://cpnet/prepared", "--model", "models:/toy/1", "--json")
    (scores,) = [json.loads(line) for line in output.splitlines() if line.startswith('{"model"')]
    assert scores["images"] == 48
    assert scores["mae"] < 4
    assert len(cluster.nodes_of_last_job("tasks", "Map(")) == 2
    assert "Promoted" in cluster.submit("jobs/promote.py", "models:/toy/1", "--data", "s3://cpnet/prepared")
    assert cluster.tracker.get_model_version_by_alias("toy", "champion").version == "1"


def test_the_nightly_count_outlives_a_node_with_each_key_once(cluster, run):
    scenes = [write_photo(cluster.root / f"{n}.jpg", n, (800, 600)).read_bytes() for n in (20, 80, 200)]
    cluster.s3.pipe({f"cpnet/photos/{n:03}.jpg": scenes[n % 3] for n in range(PHOTOS)})
    options = ["--model=models:/toy@champion", "--settle=0s", "--commit-every=1s"]
    process, log = cluster.begin("jobs/count_nightly.py", "s3://cpnet/photos", "--out=s3://cpnet/counts", *options)

    def commits():
        return len(cluster.s3.glob("cpnet/counts/counts.delta/_delta_log/*.json"))

    wait_until(lambda: commits() > 2 or process.poll() is not None, 300)
    kill_node(cluster.added)
    assert len(run("results", "s3://cpnet/counts", "--json").rows) < PHOTOS, "the node was killed too late"
    assert f"{PHOTOS} counted" in cluster.finish(process, log)
    rows = sorted(run("results", "s3://cpnet/counts", "--json").rows, key=lambda row: row["source"])
    assert [row["source"] for row in rows] == [f"s3://cpnet/photos/{n:03}.jpg" for n in range(PHOTOS)]
    assert {row["model"] for row in rows} == {"models:/toy/1"}
    counter = cpnet.Counter(resolve("models:/toy/1"))
    expected = [counter(scene).count for scene in scenes]
    assert [row["count"] for row in rows] == pytest.approx([expected[n % 3] for n in range(PHOTOS)], rel=1e-3)
    assert len(cluster.nodes_of_last_job("tasks", "Map(")) == 2


def test_without_its_keys_nobody_can_change_a_model(cluster):
    ports, _ = json.loads((cluster.root / "services/settings.json").read_text())
    alias = {"name": "toy", "alias": "champion", "version": "1"}
    address = f"{cluster.settings['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/registered-models/alias"
    assert requests.post(address, json=alias).status_code == 401
    assert requests.put(f"{cluster.settings['AWS_ENDPOINT_URL']}/cpnet/mlflow/x", b"x").status_code == 403
    for method, part, path in (
        ("PUT", "filer", "buckets/cpnet/mlflow/x"),
        ("GET", "filer", "buckets/cpnet/.ready"),
        ("GET", "master", "dir/assign"),
        ("GET", "master", "col/delete?collection=cpnet"),
        ("DELETE", "volume", "1,0100000000"),
    ):
        answer = requests.request(method, f"http://127.0.0.1:{ports[f'{part}.port']}/{path}")
        assert answer.status_code in (401, 404), path
    for name in [name for name in ports if name.endswith(".grpc")]:
        with grpc.insecure_channel(f"127.0.0.1:{ports[name]}") as channel, pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/any/call")(b"", timeout=10)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE, name
    (server,) = [member for member in family(cluster.process) if member.name() == "weed"]
    sockets = {own.laddr for own in server.net_connections("unix") if own.laddr}
    assert sockets and not [path for path in sockets if os.stat(path).st_mode & 0o007]


def test_the_services_keys_stay_out_of_git(cluster):
    subprocess.run(["git", "init", "--quiet", cluster.root], check=True)
    assert not subprocess.check_output(["git", "status", "--short", "services"], cwd=cluster.root)


def test_the_services_stay_on_loopback_and_stop_together(cluster):
    members = family(cluster.process)
    pids = {member.pid for member in members}
    listeners = [c.laddr for c in psutil.net_connections() if c.pid in pids and c.status == psutil.CONN_LISTEN]
    assert len(listeners) > 12
    assert [a for a in listeners if not ipaddress.ip_address(a.ip.removeprefix("::ffff:")).is_loopback] == []
    cluster.process.send_signal(signal.SIGINT)
    assert cluster.process.wait(120) == 0
    wait_until(lambda: not alive(members), 30)
