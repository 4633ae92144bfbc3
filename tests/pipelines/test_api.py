"""The calls that the manual gives to Python programs."""

import json
import logging
import os
import subprocess
import sys
from zoneinfo import ZoneInfo

import pytest

import cpnet
from pipelines import Execution, Footage, Model, Output, build_report, count_archive, read_results
from tests.support.footage import write_photo

IMPORT_EVERYTHING = """
import importlib, os, pkgutil, cpnet, pipelines
# threadpoolctl and Ray set these for themselves, where they are not set yet.
os.environ.update(KMP_DUPLICATE_LIB_OK="True", RAY_CLIENT_MODE="0")
before = dict(os.environ)
for package in (cpnet, pipelines):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith((".__main__", ".served_model")):  # Programs, which only others run.
            importlib.import_module(module.name)
            assert os.environ == before, (module.name, os.environ.items() ^ before.items())
"""
AFTER_RAY = """
import sys, psutil, ray, pipelines
def show_listeners(row):
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        print(*(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"))
pipelines.count_archive(sys.argv[1], pipelines.Output(), sys.argv[2], pipelines.Execution(engine="ray"), show_listeners)
"""


@pytest.fixture
def archive(tmp_path):
    for hour, people in ((8, 10), (9, 40), (10, 12)):
        write_photo(tmp_path / f"in/gate/{hour}.jpg", people, taken=f"2025:01:10 {hour:02}:00:00")
    (tmp_path / "in/gate/broken.jpg").write_bytes(b"?")
    (tmp_path / "cameras.yaml").write_text("timezone: Europe/Berlin\ncameras: {gate: {limit: 25}}")
    return tmp_path / "in"


def test_a_program_counts_reads_and_reports_as_the_commands_do(archive, toy_model, tmp_path, run, capsys, caplog):
    out, footage = tmp_path / "results", Footage.select(archive, cameras=tmp_path / "cameras.yaml")
    with caplog.at_level(logging.DEBUG, "pipelines"):
        summary = count_archive(footage, out, toy_model)
    assert (summary.files.counted, summary.files.failed, summary.frames.counted) == (3, 1, 3)
    assert any(message.startswith("Committed 4 rows") for message in caplog.messages)
    again = ("count", archive, "--cameras", tmp_path / "cameras.yaml", "--model", toy_model, "--out", out, "--json")
    assert "other settings" not in run(*again).err
    assert count_archive(footage, out, toy_model).files.unchanged == 4

    table = read_results(out).read_all()
    assert table["count"].to_pylist() == [row["count"] for row in run("results", out, "--json").rows]
    later = read_results(out, since="2025-01-10 09:00", only=["gate"], timezone=ZoneInfo("Europe/Berlin"))
    assert [os.path.basename(source) for source in later.read_pandas()["source"]] == ["9.jpg", "10.jpg"]

    report = build_report(out, alert_after="0s", breaches=tmp_path / "b.json")
    assert report.url == f"{out}/report.html"
    ((breach,), (written,)) = report.breaches, json.loads((tmp_path / "b.json").read_text())
    assert breach["start"].isoformat() == written["start"] == "2025-01-10T09:00:00+01:00"
    assert capsys.readouterr() == ("", "")


def test_without_a_folder_rows_go_to_the_callback(archive, toy_model):
    rows = []
    count_archive(archive / "gate/9.jpg", Output(points=True), Model(toy_model, exact=True), on_row=rows.append)
    expected = cpnet.load(toy_model, exact=True)(archive / "gate/9.jpg")
    assert [(row["count"], len(row["points"])) for row in rows] == [(expected.count, round(expected.count))]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Footage.select(), "at least one source"),
        (lambda: Footage.select("in", since="yesterday"), "not a time"),
        (lambda: Output(keep_peaks=True), "folder for the results"),
        (lambda: Execution(engine="Ray"), "unknown engine"),
        (lambda: count_archive("in", "out", Model(max_side=0)), "positive number"),
        (lambda: read_results("nowhere"), "holds no results"),
        (lambda: build_report("nowhere"), "holds no results"),
    ],
)
def test_a_mistake_is_raised_by_the_call_that_makes_it(call, message):
    with pytest.raises(cpnet.UsageError, match=message):
        call()


def test_importing_changes_no_environment_variable(tmp_path):
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], env={"HOME": str(tmp_path)}, check=True)


@pytest.mark.slow
def test_the_embedded_ray_stays_on_loopback_in_a_program_that_imported_ray_first(archive, toy_model):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [sys.executable, "-c", AFTER_RAY, archive / "gate/9.jpg", toy_model]
    addresses = subprocess.check_output(command, env=environment, text=True).split()
    assert len(addresses) > 3
    assert {address.removeprefix("::ffff:") for address in addresses} <= {"127.0.0.1", "::1"}
