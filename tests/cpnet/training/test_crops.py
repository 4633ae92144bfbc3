from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import center_of_mass

from cpnet.maps.density import Kernel
from cpnet.training import augment
from cpnet.training.crops import Crops
from cpnet.training.recipes import TINY


def test_an_epoch_shows_each_image_once_whatever_the_sets_size(toy_splits):
    one = toy_splits[0][0]
    examples = [replace(one, points_xy=one.points_xy[:1].repeat(n % 7, axis=0)) for n in range(900)]
    samples = Crops(examples, replace(TINY, crop_hw=(one.height, one.width)))
    assert sorted(round(samples[900 + n][1].sum()) for n in range(900)) == sorted(n % 7 for n in range(900))


def test_varied_footage_leaves_some_pictures_exactly_as_they_are_counted(toy_splits):
    example = toy_splits[0][0]
    samples = Crops(
        [example], replace(TINY, vary_footage=True, distant_share=0.1, crop_hw=(example.height, example.width))
    )
    plain = [example.pixels().tobytes(), example.pixels()[:, ::-1].tobytes()]
    assert 40 < sum(samples[n][0].tobytes() in plain for n in range(200)) < 80


def test_a_second_view_is_its_crop_mirrored_whatever_batch_it_is_in(toy_splits):
    samples = Crops(toy_splits[0], replace(TINY, consistency=True))
    pixels, targets = samples.batch(range(40))
    np.testing.assert_array_equal(targets[40:], targets[:40, :, ::-1])
    np.testing.assert_array_equal(samples.batch([7])[0], pixels[[7, 47]])
    pairs = zip(pixels[:40, :, ::-1].mean(axis=3), pixels[40:].mean(axis=3), strict=True)
    likeness = [np.corrcoef(crop.ravel(), second_view.ravel())[0, 1] for crop, second_view in pairs]
    assert min(likeness) > 0.9
    assert 5 < sum(own > 0.99999 for own in likeness) < 35


@pytest.mark.parametrize("spacing_px", [3, 12, 25, 80, np.inf])
def test_distant_views_shrink_a_crowd_only_as_far_as_its_people_stay_apart(spacing_px):
    rng = np.random.default_rng(0)
    scales = np.array([augment.distant_scale(1, spacing_px, 0, rng) for _ in range(100)])
    assert (scales * spacing_px).min() >= min(spacing_px, augment.THIN_SPACING_PX)
    assert (scales.max() <= 1 / 4) == (spacing_px > 18)


def test_a_small_picture_is_not_shrunk_to_a_speck_in_a_mosaic(toy_splits):
    lone = replace(toy_splits[0][0], points_xy=toy_splits[0][0].points_xy[:1])
    pixels, _ = Crops([lone], replace(TINY, vary_footage=True, distant_share=1, crop_hw=(192, 256))).batch(range(20))
    assert pixels.any(axis=3).mean() > 0.6


def test_a_tilt_takes_the_heads_along_and_labels_none_that_it_cannot_show():
    image, rng = Image.new("L", (120, 80)), np.random.default_rng(0)
    image.paste(255, (88, 23, 92, 27))
    heads = np.float32([[90, 25], [-1, 70], [121, 10]])
    tilted = [pair for pair in (augment.tilt(image, heads, rng) for _ in range(100)) if pair[0] is not image]
    assert len(tilted) > 5
    for turned, (point_xy,) in tilted:
        assert point_xy == pytest.approx(np.add(center_of_mass(np.asarray(turned))[::-1], 0.5), abs=0.2)


@pytest.mark.parametrize("vary_footage", [False, True])
def test_a_crop_holds_whole_heads_where_the_picture_shows_them(toy_splits, vary_footage, monkeypatch):
    monkeypatch.setattr("cpnet.training.crops.INSET_SHARE", 0)  # An inset may cover part of a head.
    samples = Crops(toy_splits[0], replace(TINY, vary_footage=vary_footage, kernel=Kernel(1, False)))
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
    pixels, target = Crops([example], replace(TINY, crop_hw=(130, 256)))[0]
    assert pixels.shape == (130, 256, 3)
    assert target.sum() == pytest.approx(example.count, abs=1e-3)
