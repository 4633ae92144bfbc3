import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

import cpnet
from cpnet.media.pictures import load_picture
from cpnet.weights import encode_weights, read_weights
from pipelines.datasets.synthetic import crowd

SCENE, HEADS = crowd(12, (203, 151), np.random.default_rng(3))


def test_every_kind_of_input_gives_the_same_result(toy_model, tmp_path):
    SCENE.save(path := tmp_path / "a.png")
    counter = cpnet.load(toy_model)
    inputs = (
        path,
        str(path),
        f"file://{path}",
        path.read_bytes(),
        SCENE,
        np.asarray(SCENE),
        np.asarray(SCENE, order="F"),
    )
    results = list(map(counter, inputs))
    assert {result.count for result in results} == {results[0].count}
    assert results[0].count == pytest.approx(results[0].density.sum()) == pytest.approx(12, abs=3)
    assert results[0].count == pytest.approx(cpnet.load(toy_model, exact=True)(path).count, rel=0.03)


def test_points_are_in_the_originals_pixels_when_it_was_shrunk(toy_model):
    result = cpnet.load(toy_model, max_side=203)(SCENE.resize((609, 453), Image.Resampling.LANCZOS))
    assert (result.width, result.height, result.density.shape) == (609, 453, (38, 51))
    assert len(result.points()) == round(result.count)
    assert np.median(np.linalg.norm(result.points()[:, None] - 3 * HEADS, axis=2).min(axis=1)) < 8


def test_mixed_sizes_keep_their_order(toy_model):
    counter = cpnet.load(toy_model)
    images = [SCENE, SCENE.crop((0, 0, 50, 50)), SCENE.rotate(180), SCENE.crop((0, 0, 1, 1))]
    together = counter.count_pictures(list(map(load_picture, images)), [None] * 4)
    assert [result.count for result in together] == pytest.approx([counter(image).count for image in images], rel=1e-3)


@pytest.mark.parametrize(
    "image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), 7]
)
def test_an_input_whose_meaning_is_unclear_is_refused(toy_model, image):
    with pytest.raises(cpnet.UsageError, match="expected"):
        cpnet.load(toy_model)(image)


def test_unsound_weights_never_count(toy_model, tmp_path):
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    path = tmp_path / "a.safetensors"

    def refusal(content):
        path.write_bytes(content)
        with pytest.raises(cpnet.UsageError) as error:
            cpnet.load(path)
        return str(error.value)

    assert "not been trained" in refusal(encode_weights(tensors, toy.architecture, 2048, {"steps": 0}))
    assert "damaged" in refusal(toy.content[:-100])
    for changed in (tensors | {"output.bias": torch.tensor([np.nan])}, dict(list(tensors.items())[1:])):
        assert "damaged" in refusal(encode_weights(changed, toy.architecture, 2048, {"steps": 1}))
    with safe_open(toy_model, "pt") as file:
        about = json.loads(file.metadata()["cpnet"])
    for metadata, cause in ((None, "not a cpnet"), ({"cpnet": json.dumps(about | {"format": 99})}, "newer cpnet")):
        save_file(tensors, path, metadata)
        assert cause in refusal(path.read_bytes())


def test_map_says_that_one_path_is_no_list(toy_model):
    with pytest.raises(cpnet.UsageError, match="map takes a list"):
        cpnet.load(toy_model).map("x.avi")


def test_weights_with_incomplete_metadata_say_what_they_lack(tmp_path):
    save_file({}, tmp_path / "a.safetensors", {"cpnet": '{"format": 2, "training": {"steps": 1}}'})
    with pytest.raises(cpnet.UsageError, match="it lacks 'architecture'"):
        cpnet.load(tmp_path / "a.safetensors")
