import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import InferenceSession
from PIL import Image, ImageSequence

import cpnet
from cpnet.architecture import ABLATIONS
from cpnet.hardware import has_vnni
from cpnet.network import CPNet
from cpnet.network.quantised import quantise
from cpnet.runtime.calibration import calibrate, holds_to_exact
from cpnet.runtime.graph import to_onnx
from cpnet.runtime.openvino import OpenVinoBackend
from cpnet.runtime.operators import Graph
from cpnet.runtime.pytorch import TorchBackend
from cpnet.runtime.tracing import trace
from cpnet.weights import Calibration, encode_weights, parse_weights, read_weights
from pipelines.synthetic import crowd
from tests.support.footage import write_photo

SCENES = [np.asarray(crowd(n, (160 + n, 123), np.random.default_rng(n))[0]) for n in range(10, 50, 5)]


@pytest.fixture(scope="module", params=["toy", "cpnet-lite"])
def in_float32(request, toy_model):
    weights = read_weights(toy_model if request.param == "toy" else request.param)
    return OpenVinoBackend(replace(weights, calibration=Calibration("float32"))), TorchBackend(weights, True, "cpu")


@given(st.integers(1, 150), st.integers(1, 150))
def test_one_converted_graph_is_the_network_at_any_size(in_float32, height, width):
    converted, exact = (backend([SCENES[-1][:height, :width]])[0] for backend in in_float32)
    np.testing.assert_allclose(converted, exact, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("name", ABLATIONS)
def test_every_ablation_converts_to_valid_onnx_that_is_its_network(name):
    architecture = replace(ABLATIONS[name], front_width_divisor=8, branch_width=8, regression_widths=(16, 16))
    weights = parse_weights(encode_weights(CPNet(architecture).state_dict(), architecture, 2048, {"steps": 1}), name)
    onnx.checker.check_model(graph := to_onnx(weights), full_check=True)
    ((converted,),) = InferenceSession(graph).run(None, {"pixels": SCENES[1][None]})
    np.testing.assert_allclose(converted, TorchBackend(weights, True, "cpu")(SCENES[1:2])[0], rtol=1e-3)


@pytest.mark.parametrize("forward", [torch.tanh, lambda x: x / x.shape[1], lambda x: x if x.any() else x + x])
def test_tracing_refuses_what_it_could_not_carry_to_other_pictures(forward):
    with pytest.raises(NotImplementedError, match="no ONNX form"):
        trace(forward, torch.ones(1, 3), Graph(), "input")


def test_no_density_is_negative_however_sure_the_model_is_of_nobody(toy_model):
    weights = read_weights(toy_model)
    tensors = weights.network().state_dict()
    tensors["output.bias"] -= 10
    sure = parse_weights(encode_weights(tensors, weights.architecture, weights.max_side, weights.training), "sure")
    assert min(density.min() for density in OpenVinoBackend(sure)(SCENES)) >= 0


def test_many_images_at_once_count_as_they_do_alone(toy_model):
    counter = cpnet.load(toy_model)
    assert [r.count for r in counter.map(iter(SCENES))] == pytest.approx([counter(s).count for s in SCENES], rel=1e-4)
    with pytest.raises(cpnet.UnreadableError):
        list(counter.map([SCENES[0], b"not a picture"]))


def test_map_counts_each_state_of_an_array_or_image_that_its_iterator_reuses(toy_model, tmp_path):
    counter, frames = cpnet.load(toy_model), [np.ascontiguousarray(scene[:, :160]) for scene in SCENES]
    expected = pytest.approx([counter(frame).count for frame in frames], rel=1e-4)
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)
    assert [r.count for r in counter.map(ImageSequence.Iterator(Image.open(tmp_path / "pages.tif")))] == expected
    buffer = np.empty_like(frames[0])
    assert [r.count for r in counter.map(np.add(frame, 0, out=buffer) for frame in frames)] == expected


def test_a_read_only_array_counts_as_its_copy_does(toy_model):
    counter = cpnet.load(toy_model)
    assert not SCENES[0].flags.writeable
    assert {counter(SCENES[0]).count for _ in range(5)} == {counter(SCENES[0].copy()).count}


def test_a_very_large_image_goes_through_strips_to_the_same_count(toy_model, monkeypatch):
    counter, tall = cpnet.load(toy_model, device="cpu"), np.concatenate([SCENES[0]] * 6)
    whole = counter(tall)
    for module in ("openvino", "pytorch"):
        monkeypatch.setattr(f"cpnet.runtime.{module}.WHOLE_PIXELS", 1000)
    in_strips = counter(tall)
    assert in_strips.density.shape == whole.density.shape
    assert in_strips.count == pytest.approx(whole.count, rel=0.02)


def test_a_conversion_is_kept_so_that_later_runs_need_no_torch_and_a_damaged_one_is_redone(toy_model, tmp_path):
    photo = write_photo(tmp_path / "a.jpg", 20)
    script = f"""
import os, sys, cpnet
os.environ["CPNET_HOME"] = {str(tmp_path)!r}
print(cpnet.load({str(toy_model)!r}, device="cpu")({str(photo)!r}).count, "torch" in sys.modules)"""

    def count():
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    people, imported = count()
    assert imported == "True"
    assert count() == [people, "False"]
    (kept,) = tmp_path.glob("converted/*.graph")
    content = kept.read_bytes()
    kept.write_bytes(content[:20_000] + bytes(2000) + content[22_000:])
    assert count() == [people, "True"]


def test_counting_works_where_nothing_can_be_cached(toy_model, tmp_path, monkeypatch):
    expected = cpnet.load(toy_model)(SCENES[0]).count
    (tmp_path / "file").touch()
    monkeypatch.setenv("CPNET_HOME", str(tmp_path / "file"))
    assert cpnet.load(toy_model)(SCENES[0]).count == expected


def test_calibration_keeps_float32_for_a_model_that_rounding_would_spoil(toy_model, toy_splits):
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    # Two large numbers that cancel in float32.
    tensors["regression.1.1.bias"][0] += 3000
    tensors["output.weight"][0, 0] = 1
    tensors["output.bias"] -= 3000
    brittle = parse_weights(encode_weights(tensors, toy.architecture, 2048, {"steps": 1}), "brittle")
    assert calibrate(brittle, toy_splits[1]).precision == "float32"


def test_int8_does_not_mind_channels_of_very_different_sizes():
    network, pixels = read_weights("cpnet").network(), torch.tensor(SCENES[-1])[None]
    network.fold_normalisation()
    network.requires_grad_(False)
    # The same function, as a ReLU passes positive factors through.
    factors = 8.0 ** torch.linspace(-1, 1, 64)
    network.front[0].weight *= factors[:, None, None, None]
    network.front[0].bias *= factors
    network.front[2].weight /= factors[:, None, None]
    calibration, exact = read_weights("cpnet").calibration, network.extract(pixels)
    peaks, means = (
        own | {"front.2": (torch.tensor(own["front.2"]) * factors).tolist()}
        for own in (calibration.peaks, calibration.means)
    )
    quantise(network, peaks, means)
    assert 0 < (network.extract(pixels) - exact).norm() < 0.05 * exact.norm()


@pytest.mark.skipif(not has_vnni(), reason="the processor has no VNNI")
def test_the_bundled_calibration_is_used():
    weights = read_weights("cpnet")
    assert weights.calibration.precision == "int8"
    peaks = {name: [peak / 50 for peak in own] for name, own in weights.calibration.peaks.items()}
    clipped = replace(weights.calibration, peaks=peaks)
    sound, spoilt = (OpenVinoBackend(w)(SCENES[:1])[0] for w in (weights, replace(weights, calibration=clipped)))
    assert not np.allclose(sound, spoilt, rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("counts", "holds"),
    [
        ([100.9, 200, 300, 10], True),
        ([100, 200, 300, 10.3], True),
        ([100, 200, 300, 11.1], False),
        ([96.9, 200, 300, 10], False),
        ([101.5, 203, 304.5, 10], False),
        ([100, 198.5, 298, 10], False),
    ],
)
def test_the_tolerance(counts, holds):
    assert holds_to_exact(counts, [100, 200, 300, 10], labelled=[90, 260, 360, 10]) is holds


def test_export_writes_onnx_that_another_runtime_runs_at_any_size(run, toy_model, tmp_path):
    assert run("export", toy_model, "--out", tmp_path / "toy.pt").status == 2
    out = tmp_path / "toy.onnx"
    assert run("export", toy_model, "--out", out).status == 0
    exact, other = cpnet.load(toy_model, exact=True), InferenceSession(out)
    for batch in (np.stack([SCENES[0][:33, :41], SCENES[1][:33, :41]]), SCENES[2][None, :16, :50]):
        (densities,) = other.run(["density"], {"pixels": batch})
        np.testing.assert_allclose(densities, [exact(image).density for image in batch], rtol=2e-3, atol=1e-6)


def test_a_small_frame_is_enlarged_but_counted_on_its_own_grid_and_so_is_it_in_onnx(run, tmp_path):
    weights, out = read_weights("cpnet-lite"), tmp_path / "lite.onnx"
    exact, network = cpnet.Counter(weights, exact=True), TorchBackend(weights, exact=True)
    assert run("export", "cpnet-lite", "--out", out).status == 0
    for width, factor, cells in ((175, 3, (31, 44)), (360, 3, (31, 90)), (361, 2, (31, 91)), (721, 1, (31, 181))):
        frame = np.ascontiguousarray(np.tile(SCENES[1], (1, 5, 1))[:, :width])
        seen = np.array(Image.fromarray(frame).resize((width * factor, 123 * factor), Image.Resampling.BILINEAR))
        result, ((exported,),) = exact(frame), InferenceSession(out).run(["density"], {"pixels": frame[None]})
        assert result.density.shape == exported.shape == cells
        assert result.count == pytest.approx(network([seen])[0].sum(), rel=1e-5)
        assert exported.sum() == pytest.approx(result.count, rel=0.02, abs=0.05)
        # Only the enlarged pixels' rounding differs, so a cell that is out of place would show.
        assert np.abs(exported - result.density).sum() < 0.1 * result.count


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_a_gpu_holds_to_exact_before_and_after_it_records_a_graph(toy_model):
    default, exact = (TorchBackend(read_weights(toy_model), exact) for exact in (False, True))
    for turn in range(8):
        images = [np.roll(SCENES[n], 9 * turn, axis=0) for n in (0, 1, 0)]
        assert [d.sum() for d in default(images)] == pytest.approx([d.sum() for d in exact(images)], rel=0.03)
