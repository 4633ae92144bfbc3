import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from cpnet.maps.density import Kernel, density_map
from cpnet.maps.points import locate_heads

kernels = st.builds(Kernel, st.floats(1, 30), st.booleans())
shares = st.sampled_from([0.0, 1.0, -0.2, 1.5]) | st.floats(0, 1, width=32)


@given(st.integers(1, 200), st.integers(1, 200), st.lists(st.tuples(shares, shares), max_size=60), kernels)
def test_the_sum_is_the_number_of_heads_inside(width, height, places, kernel):
    density = density_map(np.float32(places).reshape(-1, 2) * np.float32([width, height]), width, height, kernel)
    assert density.min() >= 0
    assert density.sum() == pytest.approx(sum(0 <= x <= 1 and 0 <= y <= 1 for x, y in places), abs=1e-3)


def test_the_sum_holds_for_a_very_dense_crowd():
    points_xy = np.random.default_rng(0).uniform(0, 1000, (12_000, 2)).astype(np.float32)
    assert density_map(points_xy, 1001, 1003, Kernel()).sum(dtype=np.float64) == pytest.approx(12_000, abs=1e-3)


@pytest.mark.parametrize("adaptive", [False, True])
def test_it_matches_a_gaussian_filter_per_head(adaptive):
    heads = np.array([[80, 90], [100, 90], [90, 120], [130, 100], [70, 70]])
    expected = np.zeros((200, 200))
    for x, y in heads:
        impulse = np.zeros((200, 200))
        impulse[y, x] = 1
        spacing = np.sort(np.hypot(*(heads - [x, y]).T))[1:4].mean()
        expected += gaussian_filter(impulse, 0.3 * spacing if adaptive else 15)
    density = density_map(np.float32(heads + 0.5), 200, 200, Kernel(15, adaptive))
    assert np.abs(density - expected.reshape(50, 4, 50, 4).sum(axis=(1, 3))).max() < 0.01 * density.max()


@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.floats(0, 20))
def test_there_is_one_point_per_person(seed, side, scale):
    density = (np.random.default_rng(seed).random((side, 7)) ** 8 * scale).astype(np.float32)
    points_xy = locate_heads(density)
    assert points_xy.shape == (round(float(density.sum(dtype=np.float64))), 2)
    assert ((points_xy > 0) & (points_xy < [7, side])).all()


def test_points_recover_separate_heads():
    heads = np.float32([[20, 30], [101, 33], [62, 90]])
    found = locate_heads(density_map(heads, 128, 128, Kernel(4, False))) * 4
    assert np.abs(found[np.argsort(found[:, 1])] - heads).max() < 0.5
