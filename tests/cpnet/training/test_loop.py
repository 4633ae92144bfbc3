import subprocess
import sys
from dataclasses import replace
from itertools import count, islice

import pytest
import torch

from cpnet.errors import CpnetError, UsageError
from cpnet.network.architecture import ABLATIONS
from cpnet.training.crops import UNKNOWN, Crops
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.losses import poisson
from cpnet.training.recipes import LIGHT, PAPER, TINY, find_recipe
from cpnet.weights import read_weights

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


def test_workers_shares_add_up_to_the_whole_batch(toy_splits):
    recipe = replace(TINY, normalisation_steps=0, mixed_precision=False, batch_size=5)
    samples = Crops(toy_splits[0], recipe)

    def first_loss(**options):
        return next(trainer_for(recipe, toy_splits, **options).run()).loss

    shares = [first_loss(feed=lambda _, own=own: [samples.batch(own)]) for own in ([0, 2, 4], [1, 3])]
    assert sum(shares) == pytest.approx(first_loss(), rel=1e-4)


def test_a_crop_for_each_core_gives_the_whole_batchs_gradients_and_spares_what_is_frozen(toy_splits):
    small = {"crop_hw": (96, 96), "batch_size": torch.get_num_threads() + 1, "frozen": ("front.blocks.0",)}
    recipe = replace(LIGHT, **small, mixed_precision=False, max_gradient_norm=None)
    network, oracle = (read_weights("cpnet-lite").network() for _ in range(2))
    pixels, target = map(torch.tensor, Crops(toy_splits[0], recipe).batch(range(recipe.batch_size)))
    (loss := poisson(oracle(pixels), target)).backward()
    threads = torch.get_num_threads()
    assert next(trainer_for(recipe, toy_splits, network).run()).loss == pytest.approx(loss.item(), rel=1e-4)
    assert torch.get_num_threads() == threads
    for (name, own), whole in zip(network.named_parameters(), oracle.parameters(), strict=True):
        if name.startswith("front.blocks.0") or whole.grad is None:
            assert torch.equal(own, whole)
        else:
            assert (own.grad - whole.grad).norm() <= 0.01 * whole.grad.norm()


def test_one_crop_with_a_huge_gradient_does_not_drown_out_the_others(toy_splits):
    recipe = replace(TINY, normalisation_steps=0, mixed_precision=False, max_gradient_norm=None, batch_size=3)
    pixels, target = Crops(toy_splits[0], recipe).batch(range(3))
    target[0] = 50

    def gradient(crops, **changes):
        trainer = trainer_for(replace(recipe, **changes), toy_splits, feed=lambda _: [(pixels[crops], target[crops])])
        next(trainer.run())
        return torch.cat([parameter.grad.flatten() for parameter in trainer.state.network.parameters()])

    huge, *usual = (gradient([crop]) for crop in range(3))
    limit = max(own.norm().item() for own in usual) * 1.1
    assert huge.norm() > 10 * limit
    expected = sum(usual) + huge * limit / huge.norm()
    assert (gradient([0, 1, 2], max_crop_norm=3 * limit) - expected).norm() < 1e-3 * limit


def test_what_an_ignored_part_shows_does_not_reach_the_loss(toy_splits):
    recipe = replace(TINY, normalisation_steps=0, mixed_precision=False)
    pixels, target = Crops(toy_splits[0], recipe).batch(range(8))
    trainer = trainer_for(recipe, toy_splits, feed=lambda _: [(pixels, target * 0 + UNKNOWN)])
    assert next(trainer.run()).loss == pytest.approx(0, abs=1e-6)
    assert not any(p.grad.any() for p in trainer.state.network.parameters() if p.grad is not None)


def test_the_front_end_learns_at_its_own_rate(toy_splits):
    trainer = trainer_for(replace(SHORT, front_rate=0.0), toy_splits)
    before = {name: p.clone() for name, p in trainer.state.network.named_parameters()}
    next(trainer.run())
    moved = {name for name, p in trainer.state.network.named_parameters() if not torch.equal(p, before[name])}
    assert "output.weight" in moved
    assert not any(name.startswith("front.") for name in moved)


@pytest.mark.parametrize(("bias", "word"), [(-200.0, "collapsed"), (float("nan"), "diverged")])
def test_a_dead_network_stops_the_run(toy_splits, bias, word):
    network = fresh_network(SHORT)
    torch.nn.init.constant_(network.output.bias, bias)
    with pytest.raises(CpnetError, match=word):
        list(trainer_for(SHORT, toy_splits, network).run())


def test_one_image_is_too_few(toy_splits):
    with pytest.raises(UsageError, match="at least two"):
        trainer_for(TINY, (toy_splits[0][:1], []))


def test_the_loop_and_the_counter_need_no_orchestration():
    script = "import sys, cpnet.training.loop, cpnet.counter, cpnet.training.setup; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "mlflow", "pipelines", "av", "openvino"} & set(loaded)


def test_of_a_frozen_front_end_only_the_last_convolution_moves(toy_splits):
    trainer = trainer_for(replace(SHORT, epochs=1, train_front=False), toy_splits)
    front = trainer.state.network.front
    before = {name: tensor.clone() for name, tensor in front.state_dict().items()}
    list(trainer.run())
    assert {name for name, now in front.state_dict().items() if not now.equal(before[name])} == {"14.weight", "14.bias"}
