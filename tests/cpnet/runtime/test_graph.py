from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from PIL import Image

import cpnet
from cpnet.network.architecture import ABLATIONS
from cpnet.network.model import CPNet
from cpnet.runtime.graph import to_onnx
from cpnet.runtime.operators import Graph
from cpnet.runtime.pytorch import TorchBackend
from cpnet.runtime.tracing import trace
from cpnet.weights import encode_weights, parse_weights, read_weights
from tests.support.footage import SCENES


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
