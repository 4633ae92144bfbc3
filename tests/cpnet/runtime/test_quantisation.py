from dataclasses import replace

import numpy as np
import pytest
import torch

from cpnet.network.int8 import heavy_convolutions, quantise
from cpnet.runtime.openvino import OpenVinoBackend
from cpnet.runtime.pytorch import TorchBackend
from cpnet.runtime.quantisation import choose_quantisation, within_tolerance
from cpnet.weights import encode_weights, parse_weights, read_weights
from tests.support.footage import SCENES


def test_quantisation_keeps_float32_for_a_model_that_rounding_would_spoil(toy_model, toy_splits):
    toy = read_weights(toy_model)
    tensors = toy.network().state_dict()
    # Two large numbers that cancel in float32.
    tensors["regression.1.1.bias"][0] += 3000
    tensors["output.weight"][0, 0] = 1
    tensors["output.bias"] -= 3000
    brittle = parse_weights(encode_weights(tensors, toy.architecture, 2048, {"steps": 1}), "brittle")
    assert choose_quantisation(brittle, toy_splits[1]).precision == "float32"


def test_int8_does_not_mind_channels_of_very_different_sizes():
    network, pixels = read_weights("cpnet").network(), torch.tensor(SCENES[-1])[None]
    network.fold_normalisation()
    network.requires_grad_(False)
    # The same function, as a ReLU passes positive factors through.
    factors = 8.0 ** torch.linspace(-1, 1, 64)
    network.front[0].weight *= factors[:, None, None, None]
    network.front[0].bias *= factors
    network.front[2].weight /= factors[:, None, None]
    quantisation, exact = read_weights("cpnet").quantisation, network.reduce(network.encode(pixels))
    peaks, means = (
        own | {"front.2": (torch.tensor(own["front.2"]) * factors).tolist()}
        for own in (quantisation.peaks, quantisation.means)
    )
    quantise(network, peaks, means)
    assert 0 < (network.reduce(network.encode(pixels)) - exact).norm() < 0.05 * exact.norm()


def test_the_bundled_quantisation_is_used_and_holds_to_exact(monkeypatch):
    # AVX2 has 8-bit kernels too. They can saturate, so only this test takes them.
    monkeypatch.setattr("cpnet.runtime.openvino.has_vnni", lambda: True)
    weights = read_weights("cpnet")
    assert weights.quantisation.precision == "int8"
    peaks = {name: [peak / 50 for peak in own] for name, own in weights.quantisation.peaks.items()}
    clipped = replace(weights.quantisation, peaks=peaks)
    sound, spoilt = (OpenVinoBackend(w)(SCENES[:1])[0] for w in (weights, replace(weights, quantisation=clipped)))
    assert not np.allclose(sound, spoilt, rtol=0.1, atol=0)
    (exact,) = TorchBackend(weights, exact=True)(SCENES[:1])
    assert sound.sum() == pytest.approx(exact.sum(), rel=0.03, abs=0.1)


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
    assert within_tolerance(counts, [100, 200, 300, 10], labelled=[90, 260, 360, 10]) is holds


@torch.no_grad()
def test_the_layers_that_a_file_has_ranges_for_are_the_ones_in_int8():
    network, name = read_weights("cpnet-lite").network(), "front.blocks.2.1.pw_exp.0"
    assert name not in heavy_convolutions(network)
    network.fold_normalisation()
    features = torch.randn(1, 96, 8, 8, generator=torch.Generator().manual_seed(0))
    exact, others = network.get_submodule(name)(features), set(network.modules())
    quantise(network, {name: [6.0] * 96}, {name: [0.0] * 96})
    assert 0 < (network.get_submodule(name)(features) - exact).norm() < 0.05 * exact.norm()
    assert set(network.modules()) - others <= set(network.get_submodule(name).modules())
