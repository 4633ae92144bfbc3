import numpy as np
import pytest

from cpnet.profiles.glimpse import COLUMNS, ROWS
from cpnet.profiles.scales import least_scale, share_at_the_limit


def people(far=1.0, near=10.0, frames=20):
    blocks = np.zeros((frames, ROWS * COLUMNS), np.float32)
    blocks[:, 0], blocks[:, -1] = far, near
    return blocks


@pytest.mark.parametrize(
    ("a_step_down", "half", "scale"),
    [
        (people(), people(), 0.5),
        (people(), people(near=10.8), 0.5),
        (people(), people(near=9), 0.7),
        (people(), people(near=12), 0.7),
        (people(), people(far=0.5, near=10.5), 0.7),
        (people(), people(near=np.tile([7, 13], 10)), 0.7),
        (people(near=8), people(), 1),
    ],
    ids=["level", "a few more", "fewer", "many more", "the far ones lost", "level only on average", "level by chance"],
)
def test_the_least_scale_counts_as_the_usual_one_does(a_step_down, half, scale):
    assert least_scale({1: people(), 0.7: a_step_down, 0.5: half}) == scale


def test_footage_with_hardly_anyone_tells_nothing():
    few = people(0, 1)
    assert least_scale({1: few, 0.7: few, 0.5: few}) == 1
    assert share_at_the_limit({1: few, 0.7: few / 2}) == 0
    assert share_at_the_limit({1: people(), 0.7: people() / 2}) == pytest.approx(0.5)
