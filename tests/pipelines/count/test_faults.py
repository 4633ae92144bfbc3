"""Real processes are killed, real disks filled and real connections cut. A rerun must give the undisturbed table."""

import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from pipelines.results.table import CountsTable
from tests.support.footage import crowd_frames, write_photo, write_video
from tests.support.processes import alive, family, started, wait_until
from tests.support.s3 import SEAWEEDFS

pytestmark = pytest.mark.slow

SETTINGS = ("--exact", "--every", "1s")
DECODER = "pipelines.footage.decoder"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Two overlapping recordings, photos and a broken file."""
    root = tmp_path_factory.mktemp("archive")
    for name, minute in (("a", 0), ("b", 4)):
        frames = crowd_frames(lambda second: second % 40, (320, 240))
        draw = lambda second, first=60 * minute, frames=frames: frames(first + second)  # noqa: E731
        write_video(root / f"gate/{name}.mp4", 300, 1, draw=draw, created=f"2025-01-10T08:0{minute}:00Z")
    for number in range(40):
        write_photo(root / f"hall/{number}.jpg", number, (320, 240))
    (root / "hall/broken.jpg").write_bytes(b"?")
    return root


def keyed(rows):
    table = {("/".join(row["source"].split("/")[-2:]), row["offset_s"], row["status"]): row["count"] for row in rows}
    assert len(table) == len(rows), "a key appears twice"
    return table


@pytest.fixture(scope="module")
def undisturbed(archive, run, toy_model):
    table = keyed(run("count", archive, *SETTINGS, "--model", toy_model, "--engine", "local", "--json").rows)
    assert sum(status == "ok" for _, _, status in table) == 540 + 40
    return table


@pytest.fixture
def night(place, archive, undisturbed, count, toy_model, tmp_path):
    return Night(place, archive, undisturbed, count, toy_model, tmp_path)


class Night:
    def __init__(self, place, archive, undisturbed, count, model, folder):
        self.source = place.put(archive, "in")
        self.undisturbed, self.count, self.model, self.folder = undisturbed, count, model, folder
        count.out = f"{place.url}/results"

    @contextmanager
    def running(self, engine, log="log"):
        command = ["cpnet", "count", self.source, *SETTINGS, "--model", self.model, "--out", self.count.out]
        with started([*command, "--engine", engine, "--commit-every", "0.3s"], self.folder / log) as process:
            yield process

    def log(self, name="log"):
        return (self.folder / name).read_text()

    def committed(self):
        table = CountsTable.open(str(self.count.out))
        return table.scan(["source"]).read_all().num_rows if table else 0

    def wait_for_a_commit(self, process):
        before = self.committed()
        wait_until(lambda: time.sleep(0.1) or self.committed() > before or process.poll() is not None)

    def finish_and_compare(self):
        finished = self.count.rows(status="failed")
        self.count(self.source, *SETTINGS, status=0 if finished else 3)
        assert keyed(self.count.rows()) == pytest.approx(self.undisturbed, abs=1e-4)


def kill_at_random_moments(night, engines, seed):
    rng = random.Random(seed)
    caught_midway = 0
    for number, engine in enumerate(engines):
        if night.committed() == len(night.undisturbed):
            night.finish_and_compare()
            night.count.out += "-again"
        with night.running(engine) as process:
            if number % 3 == 2:
                time.sleep(rng.uniform(0.5, 8 if engine == "ray" else 3))
            else:
                night.wait_for_a_commit(process)
                time.sleep(rng.uniform(0, 0.6))
            members = family(process)
            process.kill()
            wait_until(lambda members=members: not alive(members), 30)
        if rows := night.count.rows():
            assert keyed(rows).keys() <= night.undisturbed.keys()
            caught_midway += len(rows) < len(night.undisturbed)
    assert caught_midway
    night.finish_and_compare()


@pytest.mark.parametrize(("place", "engine"), [("disk", "ray"), ("moto", "local")], indirect=["place"])
def test_the_driver_is_killed_twice(night, engine):
    kill_at_random_moments(night, [engine, "local"], seed=0)


@pytest.mark.parametrize("place", ["seaweedfs"], indirect=True)
def test_the_driver_is_killed_twenty_times(night):
    kill_at_random_moments(night, ["ray", "local", "local", "local"] * 5, seed=1)


@pytest.mark.parametrize("place", ["disk"], indirect=True)
def test_ctrl_c_stops_soon_and_leaves_nothing_running(night):
    with night.running("ray") as process:
        night.wait_for_a_commit(process)
        members = family(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 1
        wait_until(lambda: not alive(members), 30)
    assert night.log().splitlines()[-1] == "cpnet: interrupted; the same command resumes"
    night.finish_and_compare()


@pytest.mark.parametrize("place", [SEAWEEDFS], indirect=True)
def test_a_killed_worker_costs_nothing(night):
    with night.running("ray") as process:
        night.wait_for_a_commit(process)
        killed = 0
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                if (
                    any(c.cmdline()[-2:-1] == [DECODER] for c in member.children())
                    and member.pid != process.pid
                    and not killed
                ):
                    member.kill()
                    killed += 1
        assert killed
        assert process.wait(180) == 3, night.log()
    assert keyed(night.count.rows()) == pytest.approx(night.undisturbed, abs=1e-4)


def test_of_two_racing_runs_the_loser_stops(night):
    with night.running("local") as first:
        night.wait_for_a_commit(first)
        first.send_signal(signal.SIGSTOP)
        with night.running("local", "second") as second:
            wait_until(lambda: len(family(second)) > 1)  # It has planned, and starts to decode.
            first.send_signal(signal.SIGCONT)
            statuses = {"log": first.wait(120), "second": second.wait(120)}
    assert sorted(statuses.values()) == [1, 3]
    assert "another run is writing" in night.log(min(statuses, key=statuses.get))
    night.finish_and_compare()


@pytest.mark.parametrize("place", ["moto", SEAWEEDFS], indirect=True)
@pytest.mark.parametrize("results_on_s3", [True, False])
def test_s3_goes_away(night, place, tmp_path, results_on_s3, monkeypatch):
    monkeypatch.setenv("CPNET_S3_WAIT", "2")
    if not results_on_s3:
        night.count.out = tmp_path / "results"
    with night.running("local") as process:
        night.wait_for_a_commit(process)
        place.relay.cut()
        assert process.wait(180) == 1
    assert "the same command resumes" in night.log()
    place.relay.restore()
    assert not night.count.rows(status="failed")
    night.finish_and_compare()


def test_the_disk_fills_up(night, tmp_path):
    (disk := tmp_path / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 80_000))
        night.count.out = disk / "results"
        with night.running("local") as process:
            assert process.wait(120) == 1
        assert "No space left" in night.log()
        assert 0 < len(night.count.rows()) < len(night.undisturbed)
        (disk / "ballast").unlink()
        night.finish_and_compare()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


# Ray is told of a GPU, which torch cannot use. Believed to work, it has the stages placed as on a GPU cluster.
ON_A_GPU_CLUSTER = """
import functools, sys, pipelines.cli, pipelines.cluster.nodes, ray
if sys.argv.pop(1) == "believed":
    pipelines.cluster.nodes.gpu_fault = lambda: None
ray.init = functools.partial(ray.init, num_gpus=1)
pipelines.cli.main(sys.argv[1:])
"""


@pytest.mark.parametrize("gpu", ["believed", "tested"])
def test_a_gpu_cluster_gives_the_same_rows_whether_or_not_its_gpu_works(archive, undisturbed, count, toy_model, gpu):
    arguments = [gpu, "count", archive, *SETTINGS, "--model", toy_model, "--out", count.out, "--engine=ray"]
    finished = subprocess.run([sys.executable, "-c", ON_A_GPU_CLUSTER, *arguments], capture_output=True, timeout=240)
    assert finished.returncode == 3, finished.stderr
    assert (b"the CPUs are used" in finished.stderr) == (gpu == "tested")
    assert keyed(count.rows()) == pytest.approx(undisturbed, abs=1e-4)
