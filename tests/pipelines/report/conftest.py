import numpy as np
import pytest

from pipelines.results.table import CountsTable
from tests.support.results import SCRIPT, minutes_table

CAMERAS = f"""
display_timezone: Europe/Berlin
alert_after: 5m
cameras:
  gate:
    size: [10, 10]
    limit: 50
    zones:
      '{SCRIPT}': {{polygon: [[0, 0], [5, 0], [5, 5]], area_m2: 10, limit: 3/m2}}
  '=cmd()':
  '{SCRIPT}':
groups:
  site: {{cameras: [gate, '=cmd()'], limit: 100}}
"""


@pytest.fixture(scope="package")
def report(run, tmp_path_factory):
    """Ten hours, in which each thing that can go wrong does so once."""
    folder = tmp_path_factory.mktemp("report")
    table, minutes = CountsTable.create(str(folder)), np.arange(600)
    gate = np.full(600, 20.0)
    gate[60:70], gate[65], gate[100:103], gate[200:230] = 80, 90, 70, 999
    flags = [["dark", "blank"] if 200 <= minute < 230 else [] for minute in minutes]
    zones = [[{"name": SCRIPT, "count": count / 2}] for count in gate]
    models = ["first" if minute < 300 else "second" for minute in minutes]
    table.commit(minutes_table("gate", minutes, gate, flags=flags, zones=zones, model=models), None)
    present = np.r_[0:400, 460:600]
    hashes = [str(min(minute, 500) if minute <= 520 else minute) for minute in present]
    table.commit(minutes_table("=cmd()", present, np.full(len(present), 30), frame_hash=hashes), None)
    failure = {"status": ["failed"], "source": [f"{SCRIPT}.mp4"], "error": ["cut short"], "timestamp": [None]}
    table.commit(minutes_table("gate", [0], [np.nan], **failure), None)
    (folder / "cameras.yaml").write_text(CAMERAS)
    outputs = ("--csv", folder / "a.csv", "--breaches", folder / "b.json")
    outcome = run("report", folder, "--cameras", folder / "cameras.yaml", *outputs)
    assert outcome.out.splitlines()[-1] == f"Report: {folder}/report.html", outcome.err
    return folder
