from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cpnet
from cpnet.errors import UsageError
from cpnet.media.pictures import load_picture
from cpnet.profiles.correction import Curve
from cpnet.profiles.counting import count_profiled
from cpnet.profiles.landmarks import Match
from cpnet.profiles.learning import Footage, NotLearntError, Observation
from cpnet.profiles.profile import Profile, parse_profile
from pipelines.datasets.synthetic import draw_people
from tests.support.cameras import POSTER, SIZE, frame, people_in


@pytest.fixture(scope="module")
def counter(toy_model):
    return cpnet.load(toy_model)


def learn(counter, frames, scales=()):
    return Footage([Observation.of(counter, load_picture(pixels), None, scales) for pixels in frames]).sights()


def count(counter, sight, pixels):
    profile = parse_profile(Profile("gate", "", sight).encode(), "gate")
    return count_profiled(counter, [load_picture(pixels)], [None], [profile])[0].result


@pytest.fixture(scope="module")
def sight(counter):
    return learn(counter, [frame(n, people_in(n), poster=True) for n in range(40)])[0]


def test_a_poster_is_not_counted_but_people_in_its_place_are(counter, sight):
    plain, with_poster = frame(99, 10), frame(99, 10, poster=True)
    added = counter(with_poster).count - counter(plain).count
    assert added > len(POSTER) / 2
    result = count(counter, sight, with_poster)
    assert result.density[:20, 40:].sum() < 0.1 * added
    assert result.count == pytest.approx(result.density.sum())
    plain[:80, 160:] = frame(7, 60)[100:180, :96]
    people = counter(plain).density[:20, 40:].sum()
    assert count(counter, sight, plain).density[:20, 40:].sum() > 0.8 * people > 5


def test_learning_and_counting_agree_on_a_frame(counter):
    sights = learn(counter, [frame(n, people_in(n), poster=True) for n in range(20)], [1.4])
    observation = Observation.of(counter, load_picture(pixels := frame(3, people_in(3), poster=True)), None, [1.4])
    assert {sight.scale for sight in sights} == {1, 1.4}
    for sight in sights:
        assert count(counter, sight, pixels).count == pytest.approx(observation.raw_count(sight), rel=1e-4)


@pytest.mark.parametrize("present", [range(2), range(12), range(43)], ids=["an hour", "six hours", "nine in ten"])
def test_people_who_stand_still_keep_their_count(counter, present):
    frames = [frame(n, 3, standing=60 * (n in present)) for n in range(48)]
    assert count(counter, learn(counter, frames)[0], frames[0]).count > 0.95 * counter(frames[0]).count - 1


def test_a_scale_that_suits_a_few_people_does_not_lose_a_crowd(counter, sight):
    crowd = frame(99, 150, poster=True)
    assert count(counter, replace(sight, scale=0.5), crowd).count >= count(counter, sight, crowd).count


def test_a_crowd_that_hides_the_view_keeps_its_scale_and_gain_and_is_no_move(counter, sight):
    image, rng = Image.fromarray(frame(0, 0)), np.random.default_rng(0)
    draw_people(image, rng.uniform(3, SIZE, (900, 2)), rng)
    picture = load_picture(pixels := np.array(image))
    doubled = replace(sight, scale=2.0, gain=Curve((1, 1e4, 2e4), (1.5, 1.5e4)))
    observation = Observation.of(counter, picture, None, [2.0])
    assert observation.match(sight) is Match.UNKNOWN
    result, most = count(counter, doubled, pixels), max(own.sum() for own in observation.people.values())
    assert "moved" not in result.flags
    assert result.count == pytest.approx(observation.raw_count(doubled), rel=1e-4)
    assert result.count == pytest.approx(1.5 * most, rel=0.05)


def test_a_small_scale_does_not_lose_a_tight_group_that_adds_little_to_the_count_or_the_change(counter):
    sights = learn(counter, [frame(n, 2) for n in range(20)], [0.5])
    small = replace(next(sight for sight in sights if sight.scale == 0.5), most_people=1e3, most_changed=1)
    draw_people(image := Image.fromarray(frame(99, 2)), POSTER * 0.6, np.random.default_rng(0))
    pixels = np.array(image)
    unguarded = count(counter, replace(small, most_grain=None), pixels).count
    assert count(counter, small, pixels).count > 0.9 * counter(pixels).count > unguarded


def seen_as(counter, shares, stray=0.0, is_large=True):
    """A camera whose moving people count by these shares at each scale, over an even, stray density."""
    frames = [Observation.of(counter, load_picture(frame(n, 6)), None, []) for n in range(20)]
    for own in frames:
        people = np.where(own.people[1] > 0.02, own.people[1], 0)
        own.people.update({scale: share * people + stray / len(people) for scale, share in shares.items()})
    return Footage([replace(own, is_large=is_large) for own in frames])


@pytest.mark.parametrize(("is_large", "may_shrink", "scale"), [(True, True, 0.5), (False, True, 1), (True, False, 1)])
def test_only_large_frames_are_shrunk_without_labels(counter, is_large, may_shrink, scale):
    footage = seen_as(counter, {1: 1, 0.7: 1, 0.5: 1}, is_large=is_large)
    assert footage.sights(may_shrink)[0].scale == scale


@pytest.mark.parametrize(("a_step_down", "stray", "is_left"), [(1, 2, False), (0.6, 2, True), (0.6, 20, False)])
def test_some_stray_density_is_left_where_it_makes_up_for_missed_people(counter, a_step_down, stray, is_left):
    sight = seen_as(counter, {1: 1, 0.7: a_step_down}, stray).sights()[0]
    assert sight.fixtures.people.any() != is_left


def zoomed(pixels):
    return np.asarray(Image.fromarray(pixels).resize(SIZE, box=(16, 12, 240, 180)))


@pytest.mark.parametrize(
    ("change", "is_moved"),
    [
        (lambda pixels: pixels, False),
        (lambda pixels: np.roll(pixels, 1, axis=1), False),
        (lambda pixels: pixels // 4, False),
        (lambda pixels: 255 - pixels[..., [0, 0, 0]], False),
        (lambda pixels: np.maximum(pixels, 230 * (np.random.default_rng(0).random((192, 256, 1)) < 0.03)), False),
        (lambda pixels: frame(1, 400), False),
        (lambda pixels: np.roll(pixels, SIZE[0] // 20, axis=1), True),
        (lambda pixels: np.roll(pixels, -SIZE[0] // 20, axis=0), True),
        (zoomed, True),
        (lambda pixels: frame(1, 5, view=5), True),
        (lambda pixels: frame(1, 40, view=5), True),
        (lambda pixels: np.full_like(pixels, (150, 140, 120)), True),
    ],
    ids=[
        "same",
        "shaken",
        "night",
        "infrared",
        "rain",
        "crowd",
        "panned",
        "tilted",
        "zoomed",
        "turned",
        "turned to a crowd",
        "covered",
    ],
)
def test_a_move_is_flagged_and_counted_without_the_profile(counter, sight, change, is_moved):
    result = count(counter, sight, pixels := change(frame(99, 10, poster=True)).astype(np.uint8))
    assert ("moved" in result.flags) == is_moved
    assert not is_moved or result.count == counter(pixels).count


@pytest.mark.parametrize(
    ("views", "cause"), [([0] * 8, "8 usable frames"), (range(30), "one fixed view"), ([0, 1] * 15, "one fixed view")]
)
def test_nothing_is_learnt_from_few_frames_or_several_views(counter, views, cause):
    with pytest.raises(NotLearntError, match=cause):
        learn(counter, [frame(n, 5, view=view) for n, view in enumerate(views)])


def test_a_damaged_profile_is_named(sight):
    with pytest.raises(UsageError, match=r"gate\.profile is damaged"):
        parse_profile(Profile("gate", "", sight).encode()[:-9], "gate.profile")
