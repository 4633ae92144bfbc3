from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy.ndimage import center_of_mass

from cpnet.maps.boxes import Boxes
from cpnet.maps.density import Kernel, density_map
from cpnet.maps.regions import Region
from cpnet.training import augment
from cpnet.training.crops import UNKNOWN, Crops
from cpnet.training.recipes import TINY
from cpnet.training.sources import Decoded
from cpnet.training.teaching import taught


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


@pytest.mark.parametrize("spacing_px", [3, 12, 25, 80])
def test_distant_views_shrink_a_crowd_only_as_far_as_its_people_stay_apart(spacing_px):
    rng = np.random.default_rng(0)
    crowd = Decoded(np.zeros((768, 1024, 3), np.uint8), np.zeros((9, 2)), spacing_px, 1, None, None, None)
    scales = np.array([augment.random_scale(crowd, True, rng) for _ in range(100)])
    assert (scales * spacing_px).min() >= min(spacing_px, augment.LEAST_SPACING_PX)
    assert scales.max() <= max(1 / 4, augment.MIN_SPACING_PX / spacing_px)
    assert scales.min() < max(1.1 / 6, 5 / spacing_px)


def test_a_dense_crowd_is_made_coarse_about_as_often_as_an_empty_picture():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (32, 16))).convert("RGB")

    def softened(spacing_px):
        rng = np.random.default_rng(0)
        images = (np.asarray(augment.degrade(stripes, spacing_px, rng), float) for _ in range(400))
        return np.mean([np.abs(np.diff(own, axis=1)).mean() < 30 for own in images])

    assert softened(8) > 0.7 * softened(np.inf) > 0.1


@pytest.mark.parametrize(("distant", "wanted"), [(False, augment.HEAD_RANGE_PX), (True, augment.DISTANT_HEAD_RANGE_PX)])
def test_boxed_people_are_shown_from_far_to_near(distant, wanted):
    rng = np.random.default_rng(0)
    photo = Decoded(np.zeros((768, 1024, 3), np.uint8), np.zeros((1, 2)), np.inf, 1, np.float32([40]), None, None)
    head_px = [40 * augment.random_scale(photo, distant, rng) for _ in range(300)]
    assert (min(head_px), max(head_px)) == pytest.approx(wanted, rel=0.1)


def test_data_sets_are_drawn_by_their_shares_and_not_their_sizes(toy_splits):
    one = toy_splits[0][0]
    examples = [replace(one, dataset="few"), *[replace(one, dataset="many", points_xy=one.points_xy[:0])] * 50]
    crops = Crops(examples, replace(TINY, crop_hw=(one.height, one.width), shares={"few": 3, "many": 1}))
    assert np.mean([crops[n][1].any() for n in range(300)]) == pytest.approx(0.75, abs=0.07)


def test_an_ignored_part_has_no_target_unless_a_teacher_gives_it_one(toy_splits):
    whole = toy_splits[0][0]
    half = whole.ignoring(Region.of(shapely.box(0, 0, 1, 0.5)))
    recipe = replace(TINY, crop_hw=(whole.height, whole.width), kernel=Kernel(1, False))
    _, target = Crops([half], recipe)[0]
    top, bottom = np.split(target, 2)
    assert (top == UNKNOWN).all()
    assert bottom.sum() == pytest.approx(half.count, abs=0.5)
    _, target = Crops([taught(half, np.full(target.shape, 0.04, np.float32))], recipe)[0]
    top, bottom = np.split(target, 2)
    assert top == pytest.approx(0.04, rel=0.01)
    assert bottom.sum() == pytest.approx((half.count + 0.04 * bottom.size) / 2, abs=0.5)


def test_a_teachers_map_keeps_its_people_in_place_at_any_scale(toy_splits, monkeypatch):
    monkeypatch.setattr("cpnet.training.crops.INSET_SHARE", 0)
    recipe = replace(TINY, vary_footage=True, kernel=Kernel(3, False), crop_hw=(256, 256))
    labelled = toy_splits[0][:8]
    echoed = [taught(e, density_map(e.points_xy, e.width, e.height, recipe.kernel)) for e in labelled]
    (_, own), (_, blended) = (Crops(examples, recipe).batch(range(60)) for examples in (labelled, echoed))
    assert blended.sum() == pytest.approx(own.sum(), rel=0.02)
    assert np.corrcoef(own.ravel(), blended.ravel())[0, 1] > 0.95


def test_a_teacher_moves_a_body_boxs_head_to_where_it_sees_one(toy_splits):
    boxes = Boxes(np.float32([[10, 10, 50, 90], [80, 10, 120, 90]]), "bodies")
    example = replace(toy_splits[0][0], boxes=boxes, points_xy=boxes.heads_xy())
    density = density_map(np.float32([[38, 24]]), example.width, example.height, Kernel(2, False))
    np.testing.assert_allclose(taught(example, density).points_xy, [[38, 24], [100, 19.2]], atol=1.5)


def test_a_small_picture_is_not_shrunk_to_a_speck_in_a_mosaic(toy_splits):
    lone = replace(toy_splits[0][0], points_xy=toy_splits[0][0].points_xy[:1])
    pixels, _ = Crops([lone], replace(TINY, vary_footage=True, distant_share=1, crop_hw=(192, 256))).batch(range(20))
    assert pixels.any(axis=3).mean() > 0.6


def test_a_turn_takes_the_target_along():
    image, rng = Image.new("L", (120, 80)), np.random.default_rng(0)
    image.paste(255, (78, 23, 82, 27))
    target = density_map(np.float32([[80, 25]]), 120, 80, Kernel(3, False))
    pairs = [pair for pair in (augment.turn(image, target, True, rng) for _ in range(100)) if pair[0] is not image]
    assert len(pairs) > 5
    for turned, cells in pairs:
        assert cells.sum() == pytest.approx(1, abs=0.03)
        assert np.add(center_of_mass(cells), 0.5) * 4 == pytest.approx(
            np.add(center_of_mass(np.asarray(turned)), 0.5), abs=0.5
        )


@pytest.mark.parametrize("vary_footage", [False, True])
def test_a_crop_holds_whole_heads_where_the_picture_shows_them(toy_splits, vary_footage, monkeypatch):
    monkeypatch.setattr("cpnet.training.crops.INSET_SHARE", 0)  # An inset may cover part of a head.
    samples = Crops(toy_splits[0], replace(TINY, vary_footage=vary_footage, kernel=Kernel(1, False)))
    darker = []
    for index in range(150):
        pixels, target = samples[index]
        assert vary_footage or target.sum() == pytest.approx(round(target.sum()), abs=1e-3)
        if target.any():
            cells = pixels.mean(axis=2).reshape(24, 4, 24, 4).mean(axis=(1, 3))
            darker.append(np.average(cells, weights=target) / np.median(cells[cells > 0]))
    assert np.mean(darker) < 0.7


def test_a_crop_larger_than_the_image_holds_all_its_heads(toy_splits):
    example = toy_splits[0][0]
    pixels, target = Crops([example], replace(TINY, crop_hw=(130, 256)))[0]
    assert pixels.shape == (130, 256, 3)
    assert target.sum() == pytest.approx(example.count, abs=1e-3)
