import re
import uuid
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from cpnet.weights import encode_weights, read_weights
from pipelines.datasets.preparation import load_labelled
from pipelines.models import registry, tracking
from tests.support.cameras import write_counts, write_day


@pytest.fixture
def versions(toy_model):
    """Registers the toy model with its counts pushed up by each of the given amounts."""
    name, toy = f"m{uuid.uuid4().hex[:6]}", read_weights(toy_model)

    def register(*pushes, seen=(), init=None):
        for push in pushes:
            tensors = toy.network().state_dict()
            tensors["output.bias"] += push
            history = {"steps": 1, "seen_images": list(seen), "init": init}
            content = encode_weights(tensors, toy.architecture, 2048, history)
            registry.register(content, name, tracking.start_run("test"))
        return name

    return register


def champion(name):
    return str(tracking.client().get_registered_model(name).aliases.get("champion"))


def test_only_a_clearly_better_model_is_promoted_and_that_can_be_undone(run, versions, toy_data):
    name = versions(4, 0, 6, 4)
    tracking.client().set_registered_model_alias(name, "champion", "1")

    def promote(version):
        outcome = run("promote", f"models:/{name}/{version}", "--data", toy_data, "--json")
        return outcome.status, champion(name), outcome.rows[0]

    assert promote(3)[:2] == (1, "1")
    assert promote(4)[:2] == (1, "1")
    status, current, verdict = promote(2)
    assert (status, current) == (0, "2")
    errors = [
        {
            w["name"]: abs(w["counted"] - w["labelled"])
            for w in run("evaluate", toy_data, "--model", f"models:/{name}/{v}", "--json").rows[0]["worst"]
        }
        for v in (2, 1)
    ]
    interval = scipy.stats.ttest_rel(*([own[image] for image in errors[0]] for own in errors)).confidence_interval()
    assert (verdict["difference_low"], verdict["difference_high"]) == pytest.approx(tuple(interval))
    experiment = tracking.client().get_experiment_by_name("cpnet-promote").experiment_id
    recorded = tracking.client().search_runs([experiment], f"params.champion = 'models:/{name}/1'")
    assert sorted(comparison.data.params["promoted"] for comparison in recorded) == ["False", "False", "True"]
    assert (run("promote", name, "--undo").status, champion(name)) == (0, "1")
    assert "no promotion to undo" in run("promote", name, "--undo").err


@pytest.mark.parametrize(("init", "rival"), [(None, "cpnet-lite@"), ("cpnet@0123456789ab", "cpnet@")])
def test_without_a_champion_the_bundled_model_is_the_one_to_beat(run, versions, toy_data, init, rival):
    name = versions(0, init=init)
    (verdict,) = run("promote", f"models:/{name}/1", "--data", toy_data, "--json").rows
    assert verdict["champion"].startswith(rival)
    assert (verdict["promoted"], champion(name)) == (True, "1")
    run("promote", f"models:/{name}@champion", "--undo")
    assert champion(name) == "None"


def test_images_that_either_model_has_seen_are_refused(run, versions, toy_data):
    versions(0)
    name = versions(4, seen=[load_labelled([str(toy_data)]).examples[0].digest])
    for current, candidate in ("12", "21"):
        tracking.client().set_registered_model_alias(name, "champion", current)
        outcome = run("promote", f"models:/{name}/{candidate}", "--data", toy_data)
        assert (outcome.status, champion(name)) == (2, current)
        assert f"models:/{name}/2 was trained or validated on 1 of the images" in outcome.err


def test_a_model_that_is_better_overall_but_clearly_worse_on_one_camera_is_refused(run, versions, tmp_path):
    truth = write_day(tmp_path / "site/gate", range(8))
    truth |= {path: 5 * people for path, people in write_day(tmp_path / "site/hall", range(24), view=1).items()}
    write_counts(tmp_path / "site/counts.csv", truth)
    name = versions(0, 1)
    tracking.client().set_registered_model_alias(name, "champion", "1")
    outcome = run("promote", f"models:/{name}/2", "--data", tmp_path / "site", "--json")
    (verdict,) = outcome.rows
    assert verdict["difference_high"] < 0
    assert (outcome.status, verdict["worse_cameras"], champion(name)) == (1, ["gate"], "1")
    assert "clearly worse on gate" in run("promote", f"models:/{name}/2", "--data", tmp_path / "site").out

    hall = run("evaluate", tmp_path / "site", "--model", f"models:/{name}/1", "--json").rows[0]["cameras"]["hall"]
    counted = run("count", tmp_path / "site/hall", "--model", f"models:/{name}/1", "--json").rows
    labelled = np.array([truth[Path(row["source"])] for row in counted])
    errors = np.abs([row["count"] for row in counted] - labelled)
    resampled = scipy.stats.bootstrap((errors, labelled), lambda e, n: 100 * e.sum() / n.sum(), paired=True, rng=0)
    assert hall["error_percent"] == pytest.approx(100 * errors.sum() / labelled.sum(), rel=1e-3)
    low, high = resampled.confidence_interval
    assert hall["error_percent_high"] - hall["error_percent_low"] == pytest.approx(high - low, rel=0.25)


def test_the_registry_is_asked_only_what_unity_catalog_answers(run, versions, toy_model, monkeypatch):
    client = type(tracking.client())
    search = client.search_model_versions

    def by_name_alone(tracker, text):
        assert re.fullmatch(r"name ?= ?'[\w.]+'", text)
        return search(tracker, text)

    monkeypatch.setattr(client, "search_model_versions", by_name_alone)
    monkeypatch.delattr(client, "search_registered_models")
    name, run_id = versions(0), tracking.start_run("test")
    assert {registry.register(toy_model.read_bytes(), name, run_id) for _ in range(2)} == {f"models:/{name}/2"}
    assert registry.resolve(f"models:/{name}/latest").name == f"models:/{name}/2"
    assert "no promotion to undo" in run("promote", "unknown", "--undo").err
