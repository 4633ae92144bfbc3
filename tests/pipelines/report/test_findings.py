"""Breaches and blind spots that must not pass as all being well. One frame a minute, and a limit of 100."""

import re
import time
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cpnet.profiles.correction import Correction, Curve
from cpnet.profiles.profile import Profile
from pipelines.report.build import build_report
from pipelines.report.series import Series
from pipelines.report.status import read_status
from pipelines.results.profiles import write_profile
from pipelines.results.table import CountsTable
from tests.support.results import START, minutes_table

MINUTES = np.arange(120)
FIRST = (int(time.time() - START.timestamp()) // 600 - 30) * 10
GATE = {"cameras": {"gate": {"limit": 100}}}
GROUP = {"cameras": {"a": {}, "b": {}}, "groups": {"site": {"cameras": ["a", "b"], "limit": 100}}}


def during(first, last, minutes=MINUTES):
    return (first <= minutes) & (minutes < last)


def flagged(flag, mask):
    return [[flag] * bool(own) for own in mask]


@pytest.fixture
def site(tmp_path):
    class Site:
        table = CountsTable.create(str(tmp_path))

        def add(self, camera, counts, minutes=MINUTES, **columns):
            self.table.commit(
                minutes_table(camera, FIRST + minutes, np.broadcast_to(counts, minutes.shape), **columns), None
            )

        def found(self, settings, kind=None, alert_after="5m"):
            (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings | {"alert_after": alert_after}))
            return [
                own
                for own in read_status(tmp_path, cameras=tmp_path / "c.yaml").findings
                if kind in (None, own["kind"])
            ]

    return Site()


@pytest.mark.parametrize(("doubtful_minutes", "seconds"), [(3, [660]), (25, [1980]), (40, [])])
def test_frames_that_are_hard_to_judge_do_not_end_a_breach(site, doubtful_minutes, seconds):
    doubtful = during(34, 34 + doubtful_minutes)
    counts = np.where(during(30, 38 + doubtful_minutes) & ~doubtful, 300, 60)
    site.add("gate", counts, flags=flagged("granular", doubtful), low=0.9 * counts)
    breaches = site.found(GATE, "breach")
    assert [own["duration_s"] for own in breaches] == seconds
    assert all("at least 300 people against a limit of 100; possible" in own["message"] for own in breaches)


def test_a_camera_that_drops_out_for_a_while_does_not_end_its_groups_breach(site):
    counts = np.where(during(30, 41), 90, 20)
    site.add("a", counts)
    site.add("b", counts[~during(34, 37)], MINUTES[~during(34, 37)])
    assert [(own["peak"], own["duration_s"]) for own in site.found(GROUP)] == [(180, 660)]


def test_a_slow_camera_alone_can_breach_its_groups_limit(site):
    site.add("a", 5, MINUTES[:40])
    site.add("b", np.where(during(60, 110, MINUTES[::10]), 500, 20), MINUTES[::10])
    assert [(own["peak"], own["duration_s"]) for own in site.found(GROUP, "breach")] == [(500, 3000)]


@given(st.sampled_from([0.2, 1, 60]), st.sampled_from([0, 0.25, 0.5, 0.75]), st.integers(0, 99))
def test_a_groups_total_has_every_sample_whenever_in_a_step_its_cameras_fire(step_s, phase, seed):
    counts = np.random.default_rng(seed).random(30)
    member = Series.of((1_700_000_040 // step_s + np.arange(30) + phase) * step_s, counts, step_s, is_stated=True)
    total = Series.total([member, member], step_s)
    assert total.counts == pytest.approx(2 * counts)
    assert total.spans == pytest.approx(step_s, rel=1e-3)


@pytest.mark.parametrize("flag", ["distant", "moved"])
def test_a_camera_that_can_be_trusted_for_one_frame_in_five_is_patchy(site, flag):
    site.add("gate", 20, flags=flagged(flag, MINUTES % 5))
    assert [own["kind"] for own in site.found(GATE)] == ["patchy"]


def test_the_report_sums_up_cameras_that_could_not_be_judged(site, tmp_path):
    site.add("gate", 20, flags=[["distant"]] * 120)
    assert "Cameras that may have had more people than were counted: 1." in build_report(tmp_path).lines()
    assert "camera may have had more people" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("flag", ["ambiguous_time", "assumed_frame_rate"])
def test_a_breach_at_an_uncertain_time_is_still_one(site, flag):
    site.add("gate", np.where(during(30, 60), 900, 20), flags=[[flag]] * 120)
    assert [own["kind"] for own in site.found(GATE)] == ["breach", "unreliable"]


def test_a_flickering_breach_can_be_certain(site):
    counts = np.where(during(30, 70) & (MINUTES % 4 > 0), 300, 90)
    site.add("gate", counts, low=0.8 * counts)
    assert [own["certainty"] for own in site.found(GATE)] == ["certain"]


def test_a_frame_from_next_year_is_named_and_leaves_no_camera_missing(site):
    site.add("a", 5)
    site.add("b", 5, np.r_[MINUTES, 525_600])
    assert [(own["kind"], own["name"], own["severity"]) for own in site.found(GROUP)] == [("clock_ahead", "b", "high")]


def test_the_page_gives_a_checks_error_only_to_the_rows_that_it_holds_for(site, tmp_path):
    checked = Profile("gate", "", None, Correction(Curve((1, 100, 200), (1, 100)), 0.1, 0.05, 25, date(2026, 3, 3)))
    earlier = replace(checked, correction=replace(checked.correction, curve=Curve((1, 50, 200), (1, 60))))
    write_profile(tmp_path, "first", checked)

    def standing(after, profile, flags=()):
        site.add("gate", 20, MINUTES[:10] + after, profile=[profile.name] * 10, flags=[flags] * 10)
        build_report(tmp_path)
        return re.search('class="standing">(.*?)<', (tmp_path / "report.html").read_text())[1]

    assert standing(0, earlier) == "checked under an earlier profile"
    assert standing(10, checked).startswith("±5%")
    assert standing(20, checked, ["moved"]).startswith("moved")
