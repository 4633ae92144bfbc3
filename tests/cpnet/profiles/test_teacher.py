"""The toy model is the student. Its teacher is made from its own maps, so that the right choice is known."""

import numpy as np
import pytest

import cpnet
from cpnet.media.pictures import load_picture
from cpnet.profiles.counting import count_profiled
from cpnet.profiles.learning import Footage, Observation
from cpnet.profiles.profile import Profile, parse_profile
from cpnet.profiles.teacher import Opinion, is_student
from cpnet.weights import read_weights
from tests.support.cameras import frame, people_in


@pytest.fixture(scope="module")
def counter(toy_model):
    return cpnet.load(toy_model)


def footage_of(counter, people=people_in, **how):
    pictures = [load_picture(frame(n, people(n), **how)) for n in range(24)]
    return Footage([Observation.of(counter, picture, None, [0.5]) for picture in pictures])


@pytest.fixture(scope="module")
def footage(counter):
    return footage_of(counter)


def taught(footage, teacher):
    frames = footage.typical(12)
    opinion = Opinion.of(footage, frames, np.array([teacher(own.people, n) for n, own in enumerate(frames)]))
    sight = opinion.best(footage.sights())
    return parse_profile(Profile("gate", "", sight, None, opinion.disagreement(sight)).encode(), "gate")


def kept(counter, profile, pixels):
    (estimate,) = count_profiled(counter, [load_picture(pixels)], [None], [profile])
    assert (estimate.low, estimate.high, estimate.raw_count) == (None, None, estimate.result.count)
    assert estimate.result.density.sum() == pytest.approx(estimate.result.count, rel=1e-4)
    return estimate.result.count / counter(pixels).count


@pytest.mark.parametrize("factor", [0.85, 1, 1.2])
def test_a_teacher_that_nearly_agrees_changes_nothing(footage, factor):
    profile = taught(footage, lambda people, _: factor * people[1])
    assert (profile.sight.name, profile.standing) == (footage.sights()[0].name, "never checked")


def test_a_steady_undercount_is_made_up(counter, footage):
    profile = taught(footage, lambda people, _: 1.6 * people[1])
    assert kept(counter, profile, frame(99, 15)) == pytest.approx(1.6, rel=0.1)
    assert not profile.is_disputed


def test_the_scale_at_which_the_student_meets_the_teacher_is_taken(footage):
    sight = taught(footage, lambda people, _: people[0.5]).sight
    assert (sight.scale, sight.gain) == (0.5, None)


def test_a_steady_overcount_is_lowered_but_not_in_a_crowd(counter):
    profile = taught(footage_of(counter, lambda n: 5 + n % 6), lambda people, _: 0.6 * people[1])
    assert kept(counter, profile, frame(99, 8)) < 0.75
    assert kept(counter, profile, frame(99, 60)) > 0.95


def test_a_dense_crowd_is_not_lowered(footage, monkeypatch):
    monkeypatch.setattr("cpnet.profiles.teacher.DENSE_CROWD", 1)
    assert taught(footage, lambda people, _: 0.6 * people[1]).sight.name == footage.sights()[0].name


def test_a_difference_that_nothing_explains_is_reported_and_not_followed(footage):
    profile = taught(footage, lambda people, n: (0.3, 2.5)[n % 2] * people[1])
    assert profile.sight.name == footage.sights()[0].name
    assert profile.standing == f"never checked, and {profile.disagreement:.0%} off cpnet-large's counts"


def test_a_teacher_that_sees_nobody_erases_nobody(counter, footage):
    profile = taught(footage, lambda people, _: 0.02 * people[1])
    assert kept(counter, profile, frame(99, 10)) > 0.9
    assert profile.is_disputed


def test_a_poster_that_the_teacher_counts_is_not_brought_back(counter):
    footage = footage_of(counter, lambda n: 3 + n % 5, poster=True)
    assert taught(footage, lambda people, _: people[1]).sight.name == footage.sights()[0].name


def test_only_the_bundled_fast_models_are_taught(toy_model):
    models = ["cpnet-lite", "cpnet", "cpnet-large", toy_model]
    assert [is_student(read_weights(model)) for model in models] == [True, True, False, False]
