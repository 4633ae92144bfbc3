import subprocess
import sys
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import center_of_mass

from cpnet.architecture import ABLATIONS, LITE
from cpnet.errors import CpnetError, UsageError
from cpnet.examples import select_split
from cpnet.training import augment
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.recipes import GENERAL, PAPER, STEADY, TINY, adjusted, find_recipe
from cpnet.training.samples import Samples
from pipelines.prepare import load_labelled

SHORT = replace(TINY, epochs=4, validate_every=1, vary_footage=True, distant_share=0.1, optimiser="muon")


def trainer_for(recipe, splits, network=None, **options):
    return Trainer(network or fresh_network(recipe), recipe, *splits, device=torch.device("cpu"), **options)


def test_a_resumed_run_ends_with_the_same_weights(toy_splits, tmp_path):
    whole = trainer_for(SHORT, toy_splits)
    errors = [step.validation["mae"] for step in whole.run() if step.validation]
    assert whole.state.best_mae == min(errors)
    first = trainer_for(SHORT, toy_splits)
    assert len(list(islice(first.run(), 7))) == 7
    first.state.save(tmp_path)
    second = trainer_for(SHORT, toy_splits, resume_from=tmp_path)
    assert [step.number for step in second.run()] == list(range(8, 19))
    torch.testing.assert_close(second.state.network.state_dict(), whole.state.network.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(second.state.best_weights, whole.state.best_weights, rtol=0, atol=0)


def test_a_time_budget_ends_the_schedule_early_and_validates(toy_splits, monkeypatch):
    monkeypatch.setattr("cpnet.training.loop.time", type("Clock", (), {"monotonic": count(0, 6).__next__}))
    steps = list(trainer_for(replace(TINY, epochs=1000), toy_splits, minutes=1).run())
    assert len(steps) == 10
    assert steps[-1].validation
    assert steps[-1].learning_rate < TINY.learning_rate / 20


def test_the_papers_recipe_learns_and_decays_by_the_epoch(toy_splits):
    small = {name: getattr(TINY, name) for name in ("architecture", "imagenet_front", "crop_hw", "kernel")}
    steps = list(trainer_for(replace(PAPER, **small, epochs=20, learning_rate=2e-3), toy_splits).run())
    assert [step.learning_rate for step in steps[8:10]] == [2e-3, 2e-3 * 0.995]
    assert sum(step.loss for step in steps[-9:]) < sum(step.loss for step in steps[:9]) / 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ABLATIONS)
def test_each_ablation_learns(toy_splits, name):
    recipe = find_recipe(name, ["shanghaitech-a"])
    assert replace(recipe, architecture=PAPER.architecture) == PAPER
    thin = replace(recipe.architecture, front_width_divisor=8, regression_widths=(16, 16))
    small = {"imagenet_front": False, "crop_hw": (64, 64), "kernel": TINY.kernel, "architecture": thin}
    recipe = replace(recipe, **small, epochs=10, validate_every=10, learning_rate=3e-4)
    losses = [step.loss for step in trainer_for(recipe, toy_splits).run()]
    assert sum(losses[-18:]) < 0.75 * sum(losses[:18])


def test_muon_moves_the_kernels_that_the_network_uses(toy_splits):
    trainer = trainer_for(replace(SHORT, epochs=1), toy_splits)
    before = {kernel: kernel.detach().clone() for kernel in trainer.state.optimisers.matrices}
    list(trainer.run())
    assert len(before) > 10
    assert not any(torch.equal(kernel, old) for kernel, old in before.items())


def test_an_epoch_shows_each_image_once_whatever_the_sets_size(toy_splits):
    one = toy_splits[0][0]
    examples = [replace(one, points_xy=one.points_xy[:1].repeat(n % 7, axis=0)) for n in range(900)]
    samples = Samples(examples, replace(TINY, crop_hw=(one.height, one.width)))
    assert sorted(round(samples[900 + n][1].sum()) for n in range(900)) == sorted(n % 7 for n in range(900))


def test_varied_footage_leaves_some_pictures_exactly_as_they_are_counted(toy_splits):
    example = toy_splits[0][0]
    samples = Samples([example], replace(SHORT, crop_hw=(example.height, example.width)))
    plain = [example.pixels().tobytes(), example.pixels()[:, ::-1].tobytes()]
    assert 40 < sum(samples[n][0].tobytes() in plain for n in range(200)) < 80


def test_a_twin_is_its_crop_mirrored_whatever_batch_it_is_in(toy_splits):
    samples = Samples(toy_splits[0], replace(TINY, twins=True))
    pixels, targets = samples.batch(range(40))
    np.testing.assert_array_equal(targets[40:], targets[:40, :, ::-1])
    np.testing.assert_array_equal(samples.batch([7])[0], pixels[[7, 47]])
    pairs = zip(pixels[:40, :, ::-1].mean(axis=3), pixels[40:].mean(axis=3), strict=True)
    likeness = [np.corrcoef(crop.ravel(), twin.ravel())[0, 1] for crop, twin in pairs]
    assert min(likeness) > 0.9
    assert 5 < sum(own > 0.99999 for own in likeness) < 35


def test_the_twins_of_workers_shares_add_up_to_the_whole_batch(toy_splits):
    recipe = replace(TINY, twins=True, normalisation_steps=0, mixed_precision=False, batch_size=5)
    samples = Samples(toy_splits[0], recipe)

    def first_loss(**options):
        return next(trainer_for(recipe, toy_splits, **options).run()).loss

    shares = [first_loss(feed=lambda _, own=own: [samples.batch(own)]) for own in ([0, 2, 4], [1, 3])]
    assert sum(shares) == pytest.approx(first_loss(), rel=1e-4)


@pytest.mark.parametrize("spacing_px", [3, 12, 25, 80, np.inf])
def test_distant_views_shrink_a_crowd_only_as_far_as_its_people_stay_apart(spacing_px):
    rng = np.random.default_rng(0)
    scales = np.array([augment.distant_scale(1, spacing_px, 0, rng) for _ in range(100)])
    assert (scales * spacing_px).min() >= min(spacing_px, augment.THIN_SPACING_PX)
    assert (scales.max() <= 1 / 4) == (spacing_px > 18)


def test_a_small_picture_is_not_shrunk_to_a_speck_in_a_mosaic(toy_splits):
    lone = replace(toy_splits[0][0], points_xy=toy_splits[0][0].points_xy[:1])
    pixels, _ = Samples([lone], replace(SHORT, distant_share=1, crop_hw=(192, 256))).batch(range(20))
    assert pixels.any(axis=3).mean() > 0.6


def test_a_tilt_takes_the_heads_along_and_labels_none_that_it_cannot_show():
    image, rng = Image.new("L", (120, 80)), np.random.default_rng(0)
    image.paste(255, (88, 23, 92, 27))
    heads = np.float32([[90, 25], [-1, 70], [121, 10]])
    tilted = [pair for pair in (augment.tilt(image, heads, rng) for _ in range(100)) if pair[0] is not image]
    assert len(tilted) > 5
    for turned, (point_xy,) in tilted:
        assert point_xy == pytest.approx(np.add(center_of_mass(np.asarray(turned))[::-1], 0.5), abs=0.2)


def test_the_learning_rate_follows_the_batch_unless_it_is_given():
    assert adjusted(GENERAL, {"batch_size": 4 * GENERAL.batch_size}).learning_rate == 2 * GENERAL.learning_rate
    assert adjusted(GENERAL, {"batch_size": 64, "learning_rate": 0.1}).learning_rate == 0.1
    assert adjusted(GENERAL, {}, LITE).train_front
    assert 2 * adjusted(STEADY, {}, LITE).batch_size == adjusted(GENERAL, {}, LITE).batch_size


def test_frames_shrunk_to_a_low_cap_are_not_enlarged_in_training_as_they_are_not_in_counting():
    architecture = adjusted(GENERAL, {}, LITE, max_side=640).architecture
    assert (architecture.enlargement(640, 480), architecture.enlargement(480, 360)) == (1, 2)
    assert adjusted(GENERAL, {}, LITE, max_side=1024).architecture == LITE


def test_the_paper_has_a_crop_and_batch_for_each_data_set():
    recipes = [find_recipe("paper", [name]) for name in ("shanghaitech-a", "shanghaitech-b", "worldexpo")]
    assert [(r.crop_hw, r.batch_size) for r in recipes] == [((256, 256), 4), ((512, 512), 4), ((512, 672), 8)]


@pytest.mark.parametrize(("bias", "word"), [(-200.0, "collapsed"), (float("nan"), "diverged")])
def test_a_dead_network_stops_the_run(toy_splits, bias, word):
    network = fresh_network(SHORT)
    torch.nn.init.constant_(network.output.bias, bias)
    with pytest.raises(CpnetError, match=word):
        list(trainer_for(SHORT, toy_splits, network).run())


def test_validation_comes_from_the_training_images_and_spans_their_crowds(toy_data):
    examples = load_labelled([str(toy_data)]).examples
    training, validation, test = (select_split(examples, split) for split in ("train", "val", "test"))
    assert (len(training), len(validation), len(test)) == (36, 4, 8)
    assert {example.split for example in training + validation} == {"train"}
    assert set(select_split(examples[::-1], "val")) == set(validation) - set(training)
    assert min(e.count for e in validation) < 20 < 40 < max(e.count for e in validation)


def test_one_image_is_too_few(toy_splits):
    with pytest.raises(UsageError, match="at least two"):
        trainer_for(TINY, (toy_splits[0][:1], []))


def test_the_loop_and_the_counter_need_no_orchestration():
    script = "import sys, cpnet.training.loop, cpnet.counter, cpnet.training.product; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "mlflow", "pipelines", "av", "openvino"} & set(loaded)


def test_of_a_frozen_front_end_only_the_last_convolution_moves(toy_splits):
    trainer = trainer_for(replace(SHORT, epochs=1, train_front=False), toy_splits)
    front = trainer.state.network.front
    before = {name: tensor.clone() for name, tensor in front.state_dict().items()}
    list(trainer.run())
    assert {name for name, now in front.state_dict().items() if not now.equal(before[name])} == {"14.weight", "14.bias"}
