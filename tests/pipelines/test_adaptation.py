import json
import uuid

import numpy as np
import pytest
import scipy.stats
from PIL import Image

from cpnet.weights import encode_weights, read_weights
from pipelines import registry, tracking
from pipelines.prepare import load_labelled
from tests.support.footage import crowd_frames, write_photo, write_video


def test_sampled_frames_are_varied_and_come_back_through_either_tool(run, tmp_path, toy_model):
    crowds = crowd_frames(lambda second: second % 50)
    write_video(tmp_path / "in/north gate/a.mp4", 300, 1, draw=crowds, created="2025-01-10T08:00:00Z")
    write_video(tmp_path / "in/dark/a.mp4", 300, 1, draw=lambda second: crowds(second) * 0)
    for number in range(20):
        write_photo(tmp_path / f"in/still/{number}.jpg", 10 if number else 40)
    arguments = ("sample", tmp_path / "in", "--out", out := tmp_path / "out", "-n", 12, "--model", toy_model)
    assert run(*arguments).status == 0
    names = [path.name for path in (out / "images").iterdir()]
    assert [sum(name.startswith(camera) for name in names) for camera in ("north", "still", "dark")] == [10, 2, 0]
    assert "in use" in run(*arguments).err
    tasks = json.loads((out / "model-labelled.label-studio.json").read_text())
    (out / "studio.json").write_text(json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    (out / "model-labelled.cvat.xml").rename(out / "corrected.xml")
    by_cvat, by_studio = (load_labelled([str(out / name)]).examples for name in ("corrected.xml", "studio.json"))
    assert len(by_cvat) == 12
    assert len({example.scene for example in by_cvat[:10]}) == 1
    for first, second in zip(by_cvat, by_studio, strict=True):
        assert np.allclose(first.points_xy, second.points_xy, atol=0.01)
    assert sorted(example.count for example in by_cvat[10:]) == pytest.approx([10, 40], rel=0.3)


def test_evaluate_breaks_errors_down_and_pictures_the_worst(run, toy_data, toy_model, tmp_path):
    (scores,) = run("evaluate", toy_data, "--model", toy_model, "--worst", tmp_path, "--json").rows
    assert sum(band["images"] * band["bias"] for band in scores["crowd_sizes"].values()) == pytest.approx(
        8 * scores["bias"]
    )
    errors = [abs(image["counted"] - image["labelled"]) for image in scores["worst"]]
    assert errors == sorted(errors, reverse=True)
    first = min(tmp_path.iterdir())
    assert first.name.startswith(f"01_labelled_{scores['worst'][0]['labelled']}_")
    assert Image.open(first).size == (3 * 160, 120)


@pytest.fixture
def versions(toy_model):
    """Registers the toy model with its counts pushed up by each of the given amounts."""
    name, toy = f"m{uuid.uuid4().hex[:6]}", read_weights(toy_model)

    def register(*pushes, seen=()):
        for push in pushes:
            tensors = toy.network().state_dict()
            tensors["output.bias"] += push
            content = encode_weights(tensors, toy.architecture, 2048, {"steps": 1, "seen_images": list(seen)})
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
    status, reigning, verdict = promote(2)
    assert (status, reigning) == (0, "2")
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


def test_without_a_champion_the_bundled_model_is_the_one_to_beat(run, versions, toy_data):
    name = versions(0)
    (verdict,) = run("promote", f"models:/{name}/1", "--data", toy_data, "--json").rows
    assert verdict["champion"].startswith("cpnet-lite@")
    assert (verdict["promoted"], champion(name)) == (True, "1")
    run("promote", f"models:/{name}@champion", "--undo")
    assert champion(name) == "None"


def test_images_that_either_model_has_seen_are_refused(run, versions, toy_data):
    versions(0)
    name = versions(4, seen=[load_labelled([str(toy_data)]).examples[0].digest])
    for reigning, candidate in ("12", "21"):
        tracking.client().set_registered_model_alias(name, "champion", reigning)
        outcome = run("promote", f"models:/{name}/{candidate}", "--data", toy_data)
        assert (outcome.status, champion(name)) == (2, reigning)
        assert f"models:/{name}/2 was trained or validated on 1 of the images" in outcome.err
