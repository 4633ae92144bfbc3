from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from cpnet.density import Kernel, density_map
from cpnet.points import locate_heads
from cpnet.training.recipes import TINY
from cpnet.training.samples import Samples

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


@pytest.mark.parametrize("vary_footage", [False, True])
def test_a_crop_holds_whole_heads_where_the_picture_shows_them(toy_splits, vary_footage, monkeypatch):
    monkeypatch.setattr("cpnet.training.samples.INSET_SHARE", 0)  # An inset may cover part of a head.
    samples = Samples(toy_splits[0], replace(TINY, vary_footage=vary_footage, kernel=Kernel(1, False)))
    darker = []
    for index in range(150):
        pixels, target = samples[index]
        assert target.sum() == pytest.approx(round(target.sum()), abs=1e-3)
        if target.any():
            cells = pixels.mean(axis=2).reshape(24, 4, 24, 4).mean(axis=(1, 3))
            darker.append(np.average(cells, weights=target) / np.median(cells[cells > 0]))
    assert np.mean(darker) < 0.7


def test_a_crop_larger_than_the_image_holds_all_its_heads(toy_splits):
    example = toy_splits[0][0]
    pixels, target = Samples([example], replace(TINY, crop_hw=(130, 256)))[0]
    assert pixels.shape == (130, 256, 3)
    assert target.sum() == pytest.approx(example.count, abs=1e-3)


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
