import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines import storage
from pipelines.report.series import Series
from pipelines.results.table import CountsTable
from tests.support.footage import crowd_frames, write_video
from tests.support.results import SCRIPT, minutes_table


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
    assert sum(file.url.endswith(".jpg") for file in storage.walk(place.url)) == 2 * len(keep)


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


def test_video_that_was_sampled_more_rarely_than_the_file_says_still_shows_its_breach(findings):
    minutes = np.arange(0, 600, 15)
    counts, video = np.where(minutes // 60 == 2, 300, 10), {"offset_s": 60.0 * minutes}
    out, (breach,) = findings({"a": (minutes, counts, video)}, "every: 1m\ncameras: {a: {limit: 100}}")
    assert (breach["duration_s"], "missing: 0" in out) == (3600, True)


def test_a_breach_is_certain_only_if_the_low_ends_are_one_too(findings):
    counts = np.repeat([10, 110, 10, 150, 10, 150], 10)
    lows = {"low": np.r_[counts[:50] - 20.0, 60, 130, [60] * 8]}
    _, breaches = findings({"a": (np.arange(60), counts, lows)}, "cameras: {a: {limit: 100}}")
    assert [b["certainty"] for b in sorted(breaches, key=lambda b: b["start"])] == ["possible", "certain", "possible"]


def test_frames_that_are_hard_to_judge_can_raise_a_breach_but_not_end_one(findings):
    flags = {"flags": [["distant"] * (minute >= 10) for minute in range(30)]}
    counts = np.repeat([10, 900, 10], 10)
    _, (breach,) = findings({"a": (np.arange(30), counts, flags)}, "cameras: {a: {limit: 100}}")
    assert (breach["peak"], breach["incomplete"]) == (900, True)


def test_a_crowd_that_keeps_dipping_under_the_limit_is_one_breach(findings):
    _, (breach,) = findings({"a": (np.arange(60), np.tile([300, 300, 300, 99], 15))}, "cameras: {a: {limit: 100}}")
    assert breach["duration_s"] == 59 * 60
