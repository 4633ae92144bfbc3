import inspect
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import cpnet
from cpnet.maps.grid import Grid
from cpnet.media.pictures import Picture
from cpnet.network.architecture import Architecture
from cpnet.network.int8 import quantise
from cpnet.network.model import CPNet
from cpnet.runtime.cache import CONVERTER
from cpnet.runtime.graph import to_onnx
from cpnet.runtime.openvino import OpenVinoBackend
from cpnet.runtime.operators import Graph
from cpnet.runtime.pytorch import TorchBackend
from cpnet.runtime.tracing import trace
from cpnet.weights import Quantisation, encode_weights, parse_weights, read_weights
from tests.support.footage import SCENES, write_photo


@pytest.fixture(scope="module", params=["toy", "cpnet-lite"])
def in_float32(request, toy_model):
    weights = read_weights(toy_model if request.param == "toy" else request.param)
    return OpenVinoBackend(replace(weights, quantisation=Quantisation("float32"))), TorchBackend(weights, True, "cpu")


@given(st.integers(1, 150), st.integers(1, 150))
def test_one_converted_graph_is_the_network_at_any_size(in_float32, height, width):
    converted, exact = (backend([SCENES[-1][:height, :width]])[0] for backend in in_float32)
    np.testing.assert_allclose(converted, exact, rtol=2e-3, atol=1e-6)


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
    counter, tall = cpnet.load(toy_model, device="cpu"), np.concatenate([SCENES[0]] * 80)
    whole, encode, heights = counter.count_pictures([Picture(tall, 170, len(tall))], [None])[0], CPNet.encode, []
    monkeypatch.setattr(CPNet, "encode", lambda self, pixels: heights.append(pixels.shape[1]) or encode(self, pixels))
    for module in ("openvino", "pytorch"):
        monkeypatch.setattr(f"cpnet.runtime.{module}.WHOLE_PIXELS", 1000)
    (in_strips,) = counter.count_pictures([Picture(tall, 170, len(tall))], [None])
    assert max(heights) < len(tall) < sum(heights)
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_a_gpu_holds_to_exact_before_and_after_it_records_a_graph(toy_model):
    default, exact = (TorchBackend(read_weights(toy_model), exact) for exact in (False, True))
    for turn in range(8):
        images = [np.roll(SCENES[n], 9 * turn, axis=0) for n in (0, 1, 0)]
        assert [d.sum() for d in default(images)] == pytest.approx([d.sum() for d in exact(images)], rel=0.03)


def test_the_conversion_cache_is_keyed_by_all_the_code_that_shapes_a_graph():
    for code in (CPNet, Architecture, Grid, Graph, trace, to_onnx, quantise, OpenVinoBackend, read_weights):
        assert Path(inspect.getfile(inspect.unwrap(code))).read_bytes() in CONVERTER, code
