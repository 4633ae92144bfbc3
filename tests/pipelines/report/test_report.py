import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines import storage
from pipelines.report.series import Series
from pipelines.results.table import CountsTable
from tests.support.footage import crowd_frames, write_video
from tests.support.results import browser_page, minutes_table

SCRIPT = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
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


@pytest.fixture(scope="module")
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


def test_breaches_are_those_that_last_and_flagged_frames_raise_none(report):
    breaches = json.loads((report / "b.json").read_text())
    assert {(b["name"], b["zone"]): (b["limit"], b["peak"]) for b in breaches} == {
        ("gate", None): (50, 90),
        ("gate", SCRIPT): (30, 45),
        ("site", None): (100, 120),
    }
    assert [(b["start"], b["duration_s"]) for b in breaches] == [("2025-01-06T02:00:00+01:00", 600)] * 3


def test_aggregates_leave_out_flagged_frames_show_gaps_and_keep_text_as_text(report):
    with open(report / "a.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    period = {row["name"]: row for row in rows if row["scope"] == "period" and not row["zone"]}
    assert float(period["gate"]["mean"]) == pytest.approx((557 * 20 + 9 * 80 + 90 + 3 * 70) / 570, abs=0.001)
    assert {name: float(row["coverage"]) for name, row in period.items()} == pytest.approx(
        {"gate": 570 / 600, "'=cmd()": 520 / 600, "site": 490 / 600, SCRIPT: 0}, abs=0.001
    )
    at_eight = {row["name"]: row for row in rows if row["start"] == "2025-01-06T08:00:00+01:00" and not row["zone"]}
    assert (at_eight["'=cmd()"]["mean"], at_eight["'=cmd()"]["frames"]) == ("", "0")
    assert (at_eight["site"]["mean"], at_eight["site"]["incomplete"]) == ("20.0", "True")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(report, width):
    with browser_page(width) as (page, complaints):
        page.goto((report / "report.html").as_uri())
        faults = [row.split("\t")[:3] for row in page.locator("#faults tbody tr").all_inner_texts()]
        assert faults == [
            [SCRIPT, "missing", "10 h"],
            ["=cmd()", "missing", "1 h"],
            ["gate", "dark", "30 min"],
            ["=cmd()", "frozen", "20 min"],
        ]
        assert page.locator("#failures td").first.inner_text() == f"{SCRIPT}.mp4"
        for card in page.locator(".occupancy").all():
            card.locator(".charts").scroll_into_view_if_needed()
            card.locator(".week .main-svg").first.wait_for()
        gate = page.locator(".occupancy").last
        assert "from Mon 6 Jan 06:00, second" in gate.inner_text()
        gate.locator("input").last.check()
        chart = gate.locator(".timeline").evaluate("e => ({peak: e.data[0].y, marks: e.layout.shapes.map(s => s.x0)})")
        assert (max(filter(None, chart["peak"])), chart["peak"].count(None)) == (45, 2 * 30)
        assert chart["marks"][0].startswith("2025-01-06T06:00")
        assert gate.locator(".week").evaluate("e => e.data[0].z[0].slice(0, 2)") == [None, 10]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert complaints == []


def test_filters_and_a_period_without_frames(run, report, tmp_path):
    def summary(*arguments):
        outcome = run("report", report, "--cameras", report / "cameras.yaml", "--html", tmp_path / "r.html", *arguments)
        return outcome.out.partition(". Files")[0] or outcome.err

    assert (
        summary("--camera", "gate", "--alert-after", "3m") == "Limits exceeded: 4. Cameras dark, frozen or missing: 1"
    )
    assert (
        summary("--camera", "gate", "--since", "2025-01-06T07:00")
        == "Limits exceeded: 0. Cameras dark, frozen or missing: 0"
    )
    assert summary("--since", "1d") == "Limits exceeded: 0. Cameras dark, frozen or missing: 3"
    assert "no camera called" in summary("--camera", "gat")


@pytest.mark.parametrize("keep", [[], ["--keep-peaks"]])
def test_peak_frames_are_stored_only_on_request(count, run, tmp_path, keep, place):
    count.out = f"{place.url}/results"
    draw = crowd_frames(lambda second: 55 if second == 100 else 10)
    write_video(tmp_path / "in/gate/a.mp4", 400, 1, draw=draw, created="2025-01-10T08:00:00Z", options={"crf": "15"})
    (tmp_path / "c.yaml").write_text("alert_after: 10s\ncameras: {gate: {limit: 30}}")
    count(tmp_path / "in", "--cameras", tmp_path / "c.yaml", *keep)
    assert "Limits exceeded: 1" in run("report", count.out, "--html", tmp_path / "r.html").out
    assert (tmp_path / "r.html").read_text().count('<img alt="A peak frame') == len(keep)
    assert sum(file.url.endswith(".jpg") for file in storage.walk(place.url)) == len(keep)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(1, 4))
def test_breaches_match_a_plain_scan(counts, min_samples):
    series = Series.of(np.arange(len(counts)) * 60.0, np.array(counts, float), 60)
    over = "".join("x" if count > 5 else " " for count in counts).split()
    episodes = series.episodes(series.counts > 5, min_samples * 60)
    assert [episode.seconds for episode in episodes] == [60 * len(run) for run in over if len(run) >= min_samples]


def test_a_change_of_interval_is_no_gap():
    times = np.r_[0:3600:10, 3600:7200:60].astype(float)
    series = Series.of(times, np.ones(len(times)), 10)
    assert series.gaps(0, 7200, 30) == []
    assert series.aggregate(np.array([0.0, 7200])).coverage == pytest.approx([1], abs=0.01)


@pytest.fixture
def findings(run, tmp_path):
    """Reports on cameras given as (minutes, counts, more columns), and returns the page and the breaches."""

    def report(cameras, settings="groups: {}", *arguments):
        table = CountsTable.create(str(tmp_path))
        for name, (minutes, counts, *more) in cameras.items():
            table.commit(minutes_table(name, minutes, np.broadcast_to(counts, len(minutes)), **dict(*more)), None)
        (tmp_path / "c.yaml").write_text(f"alert_after: 5m\n{settings}")
        outcome = run("report", tmp_path, "--cameras", tmp_path / "c.yaml", "--breaches", tmp_path / "b", *arguments)
        return outcome.out, json.loads((tmp_path / "b").read_text())

    return report


GROUP = "cameras: {a: , b: }\ngroups: {both: {cameras: [a, b], limit: 100}}"


def test_a_camera_that_stopped_before_the_period_is_missing(findings):
    out, _ = findings({"a": (np.arange(2880), 5), "b": (np.arange(600), 5)}, "", "--since", "2025-01-07")
    assert "missing: 1" in out
    assert "The newest frame is" in out


def test_a_groups_breach_survives_jitter_and_a_lost_sample(findings):
    jittered = np.arange(120) + np.random.default_rng(0).integers(-1, 2, 120) / 60
    _, (breach,) = findings({"a": (np.delete(np.arange(120), 50), 80), "b": (jittered, 80)}, GROUP)
    assert (breach["duration_s"], breach["peak"]) == (7200, 160)


def test_a_slow_camera_does_not_average_a_groups_breach_away(findings):
    rush = np.where(np.arange(300) // 20 == 4, 150, 10)
    _, (breach,) = findings({"a": (np.arange(300), rush), "b": (np.arange(0, 300, 60), 5)}, GROUP)
    assert (breach["duration_s"], breach["peak"]) == (1200, 155)


def test_flickering_and_trickling_cameras_need_attention(findings):
    flicker = {"flags": [["dark"] * bool(minute % 3) for minute in range(900)]}
    out, _ = findings({"a": (np.arange(900), 5, flicker), "b": (np.r_[0:300, 300:900:55], 5), "c": (np.arange(900), 5)})
    assert "missing: 2" in out


def test_of_two_frames_of_one_moment_the_fuller_stands_and_brief_breaches_are_tallied(findings):
    counts = np.ravel([(20, 150 if minute < 10 or minute == 15 else 20) for minute in range(30)])
    out, (breach,) = findings({"a": (np.repeat(np.arange(30), 2), counts)}, "cameras: {a: {limit: 100}}")
    assert (breach["duration_s"], "for under 5 min: 1" in out) == (600, True)
