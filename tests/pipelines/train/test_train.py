import os
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.recipes import TINY
from cpnet.training.state import CHECKPOINT_FILE
from cpnet.weights import read_weights
from pipelines.models import tracking
from pipelines.train.launch import fit
from pipelines.train.run import _tracked
from pipelines.train.worker import Task
from tests.support.processes import alive, family, started, wait_until


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs two CPU workers")
def test_two_workers_take_the_step_of_one_worker_with_the_doubled_batch(toy_splits, tmp_path):
    training, validation = toy_splits[0][:8], toy_splits[1][:3]
    # Unclipped, so that Adam's first moment shows the gradient's size as well as its direction.
    recipe = replace(TINY, epochs=1, normalisation_steps=0, mixed_precision=False, max_gradient_norm=None)
    steps = []
    two = load_file(
        fit(Task(fresh_network(recipe), recipe, training, validation, None), 2, str(tmp_path), steps.append)
    )
    alone = Trainer(fresh_network(recipe), recipe, training, validation)
    (step,) = alone.run()
    alone.state.save(tmp_path)
    one = load_file(tmp_path / CHECKPOINT_FILE)
    assert steps[0].loss == pytest.approx(step.loss, rel=1e-5)
    assert steps[0].validation["mae"] == pytest.approx(step.validation["mae"], rel=1e-3)
    assert steps[0].validation["images"] == 3
    gradients = [name for name in one if name.endswith("/exp_avg")]
    assert len(gradients) > 100
    for name in gradients:
        torch.testing.assert_close(two[name], one[name], rtol=1e-3, atol=1e-6)
    start = fresh_network(recipe).state_dict()
    moves = [torch.cat([(state[f"network/{name}"] - start[name]).ravel() for name in start]) for state in (one, two)]
    assert (moves[0] - moves[1]).norm() < 0.01 * moves[0].norm()


@pytest.mark.slow
def test_a_killed_training_ends_as_one_left_alone_in_the_same_run(toy_data, toy_model, tmp_path, run, monkeypatch):
    out = tmp_path / "tuned.safetensors"
    arguments = ["train", toy_data, "--recipe", "tiny", "--init", toy_model, "--workers", 1, "--epochs", 48]
    arguments += ["--register", "resumed", "--out", out]
    with started(["cpnet", *arguments], tmp_path / "log") as process:
        wait_until(lambda: "validation MAE" in (tmp_path / "log").read_text())
        wait_until(lambda: any(CHECKPOINT_FILE in files for _, _, files in os.walk(os.environ["CPNET_HOME"])))
        wait_until(lambda: (tmp_path / "log").read_text().count("validation MAE") == 2)
        members = family(process)
        process.kill()
        wait_until(lambda: not alive(members), 60)
    outcome = run(*arguments)
    assert outcome.status == 0, outcome.err
    assert "Resuming" in outcome.err
    assert "Step 72:" not in outcome.err
    tracker = tracking.client()
    (version,) = tracker.search_model_versions("name = 'resumed'")
    assert {point.step for point in tracker.get_metric_history(version.run_id, "val_mae")} >= {72, 216}
    assert len(read_weights(out).seen_images) == 40
    # The run that is left alone streams its crops through Ray Data, which must not matter either.
    monkeypatch.setattr("pipelines.train.launch._is_streamed", lambda *_: True)
    alone = tmp_path / "alone.safetensors"
    assert run(*arguments[:-4], "--register", "alone", "--out", alone).status == 0
    torch.testing.assert_close(load_file(out), load_file(alone), rtol=0, atol=0)
    assert read_weights(out).training["init"] == read_weights(toy_model).name


def test_an_unfinished_run_that_was_deleted_goes_on_as_a_new_one(tmp_path):
    with pytest.raises(KeyboardInterrupt), _tracked(str(tmp_path)) as first:
        raise KeyboardInterrupt
    tracking.client().delete_run(first.run_id)
    with _tracked(str(tmp_path)) as second, _tracked(str(tmp_path)) as third:
        assert first.run_id != second.run_id == third.run_id
