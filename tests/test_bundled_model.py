from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load

import cpnet
from cpnet.examples import select_split
from cpnet.media.pictures import load_picture
from cpnet.network.architecture import LARGE, LITE
from cpnet.runtime.quantisation import choose_quantisation
from cpnet.training.recipes import GENERAL
from cpnet.weights import read_weights
from pipelines.datasets.preparation import load_labelled
from tests.support.data import real_data
from tests.support.footage import write_photo


@pytest.fixture(params=["cpnet", "cpnet-lite", "cpnet-large"])
def model(request):
    return request.param


def test_it_is_its_network_in_half_precision(model):
    weights = read_weights(model)
    architectures = {"cpnet": GENERAL.architecture, "cpnet-lite": LITE, "cpnet-large": LARGE}
    assert weights.architecture == architectures[model]
    assert {tensor.dtype for tensor in load(weights.content).values() if tensor.ndim} == {np.dtype(np.float16)}


def test_blank_frames_hold_nobody(model):
    counter = cpnet.load(model)
    shape = {"cpnet": (360, 480, 3), "cpnet-lite": (2160, 3840, 3), "cpnet-large": (400, 600, 3)}[model]
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for frame in (noise, *(np.full(shape, level, np.uint8) for level in (0, 128, 255))):
        assert 0 <= counter(frame).count < 0.5


@pytest.fixture(scope="module")
def shanghaitech():
    return load_labelled([str(real_data("shanghaitech"))]).examples


def test_it_has_seen_every_training_image_and_no_test_image(shanghaitech, model):
    seen = read_weights(model).seen_images
    assert all((example.digest in seen) == (example.split == "train") for example in shanghaitech)


@pytest.mark.parametrize("model", [pytest.param("cpnet", marks=pytest.mark.slow), "cpnet-lite"])
def test_real_crowds_are_counted_well_and_the_default_path_holds_to_exact(shanghaitech, model):
    examples = select_split(shanghaitech, "val")[::12]
    counters = cpnet.load(model), cpnet.load(model, exact=True)
    default, exact = (np.array([c(e.image).count for e in examples]) for c in counters)
    assert np.abs(default / exact - 1).mean() < 0.01
    assert np.abs(default / [example.count for example in examples] - 1).mean() < 0.2


def test_a_model_quantised_on_a_quiet_camera_holds_to_exact_on_a_crowded_day(shanghaitech):
    weights = read_weights("cpnet-lite")
    ranked = sorted(select_split(shanghaitech, "val"), key=lambda example: example.count)
    quiet, crowded = [ranked[0]] * 4, ranked[-10]
    exact = cpnet.Counter(weights, exact=True)(crowded.image).count
    assert choose_quantisation(weights, quiet).precision != "int8"
    adapted = replace(weights, quantisation=choose_quantisation(weights, quiet, initial=weights.quantisation))
    assert cpnet.Counter(adapted)(crowded.image).count == pytest.approx(exact, rel=0.03)


def test_the_command_line_counts_and_exports_it(model, run, tmp_path):
    photo = write_photo(tmp_path / "crowd.jpg")
    (row,) = run("count", photo, "--model", model, "--json").rows
    assert run("export", model, "--out", tmp_path / "model.onnx").status == 0
    pixels = load_picture(photo).pixels[None]
    (density,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels})
    assert density.sum() == pytest.approx(row["count"], rel=0.1, abs=1)


def test_a_landscape_is_no_crowd_to_the_default_model():
    assert cpnet.load()(real_data("formats", "exif", "Landscape_1.jpg")).count < 5
