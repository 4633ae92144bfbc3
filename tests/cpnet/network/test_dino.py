"""The large network, on a small stand-in for DINOv2 with random weights."""

import hashlib
from dataclasses import replace
from itertools import islice

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, save_file

from cpnet import Counter
from cpnet.errors import UsageError
from cpnet.network import dino, pretrained, tiles
from cpnet.network.architecture import LARGE
from cpnet.network.model import CPNet
from cpnet.network.strips import forward_in_strips
from cpnet.runtime.graph import to_onnx
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.recipes import TEACHER
from cpnet.weights import Quantisation, encode_weights, parse_weights

WIDTH = 128
DENSE = {f"attention.attention.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
DENSE |= {"attention.output.dense": (WIDTH, WIDTH), "mlp.fc1": (2 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 2 * WIDTH)}


def random_block():
    tensors = {f"layer_scale{n}.lambda1": torch.rand(WIDTH) for n in (1, 2)}
    for name, shape in (DENSE | {"norm1": (WIDTH,), "norm2": (WIDTH,)}).items():
        tensors |= {f"{name}.weight": torch.randn(shape) / 8, f"{name}.bias": torch.randn(shape[0]) / 8}
    return tensors


@pytest.fixture
def frozen_file(tmp_path, monkeypatch):
    torch.manual_seed(0)
    tensors = {f"encoder.layer.{n}.{name}": tensor for n in range(4) for name, tensor in random_block().items()}
    shapes = {"cls_token": (1, 1, WIDTH), "position_embeddings": (1, 1 + 37**2, WIDTH)}
    shapes |= {"patch_embeddings.projection.weight": (WIDTH, 3, 14, 14), "patch_embeddings.projection.bias": (WIDTH,)}
    tensors |= {f"embeddings.{name}": torch.randn(shape) / 20 for name, shape in shapes.items()}
    tensors |= {"layernorm.weight": torch.ones(WIDTH), "layernorm.bias": torch.zeros(WIDTH)}
    save_file(tensors, path := tmp_path / "model.safetensors")
    monkeypatch.setenv("CPNET_DINOV2", str(tmp_path))
    monkeypatch.setattr(pretrained, "DINOV2_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    return path


@pytest.fixture
def weights(frozen_file):
    network = CPNet(LARGE)
    for name, parameter in network.named_parameters():
        if name.endswith((".up", "output.weight")):
            torch.nn.init.normal_(parameter, std=0.1 if name.endswith(".up") else 30)
    content = encode_weights(network.state_dict(), LARGE, 2048, {"steps": 1}, Quantisation("float32"))
    return parse_weights(content, "large")


def test_a_block_is_torchs_own_transformer_layer():
    frozen = random_block()
    oracle = torch.nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0, "gelu", 1e-6, batch_first=True, norm_first=True)
    state = {name: tensor for name, tensor in frozen.items() if name.startswith("norm")}
    for kind in ("weight", "bias"):
        first, second = (frozen[f"layer_scale{n}.lambda1"].view((-1, 1) if kind == "weight" else -1) for n in (1, 2))
        state[f"self_attn.in_proj_{kind}"] = torch.cat([frozen[f"{name}.{kind}"] for name in list(DENSE)[:3]])
        state[f"self_attn.out_proj.{kind}"] = first * frozen[f"attention.output.dense.{kind}"]
        state |= {f"linear1.{kind}": frozen[f"mlp.fc1.{kind}"], f"linear2.{kind}": second * frozen[f"mlp.fc2.{kind}"]}
    oracle.load_state_dict(state)
    tokens = torch.randn(2, 50, WIDTH)
    torch.testing.assert_close(dino.Block(frozen)(tokens), oracle(tokens))


@given(st.integers(tiles.TILE, 140), st.integers(tiles.TILE, 140))
def test_stitching_undoes_tiling_at_a_cost_that_follows_the_area(rows, columns):
    patches = torch.arange(4.0 * rows * columns).view(2, 2, rows, columns)
    cut = tiles.tiled(patches)
    assert torch.equal(tiles.stitched(cut, patches), patches)
    assert len(cut) <= 2 * -(-rows // tiles.STEP) * -(-columns // tiles.STEP)


def test_every_runtime_gives_the_same_map_at_any_size(weights):
    exact, default = Counter(weights, exact=True), Counter(weights, device="cpu")
    exported = onnxruntime.InferenceSession(to_onnx(weights))
    for shape in [(33, 601), (530, 435), (445, 830)]:
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        density = exact(pixels).density
        assert density.std() > 0.1 * density.mean()
        np.testing.assert_allclose(default(pixels).density, density, atol=0.002 * density.max())
        both = exported.run(None, {"pixels": np.stack([pixels[::-1], pixels])})[0]
        np.testing.assert_allclose(both[1], density, atol=0.002 * density.max())


@torch.no_grad()
def test_strips_give_the_whole_images_map(weights):
    network, pixels = weights.network(), torch.randint(256, (1, 3100, 40, 3), dtype=torch.uint8)
    torch.testing.assert_close(forward_in_strips(network, pixels, band_pixels=1), network(pixels))


def test_only_what_is_trained_is_saved_and_all_of_it_learns(frozen_file, toy_splits):
    recipe = replace(TEACHER, batch_size=1, crop_hw=(96, 96), mixed_precision=False)
    network = fresh_network(recipe)
    before = {name: parameter.clone() for name, parameter in network.named_parameters()}
    list(islice(Trainer(network, recipe, *toy_splits, device=torch.device("cpu")).run(), 3))
    assert not [name for name, parameter in network.named_parameters() if torch.equal(parameter, before[name])]
    saved = load(encode_weights(network.state_dict(), LARGE, 2048, {"steps": 3}))
    assert {name.rpartition(".")[2] for name in saved if name.startswith("front.blocks")} == {"down", "up"}


def test_frozen_weights_that_are_missing_or_changed_are_refused(weights, frozen_file):
    frozen_file.write_bytes(frozen_file.read_bytes()[:-1] + b"x")
    with pytest.raises(UsageError, match="damaged or of another model"):
        weights.network()
    frozen_file.unlink()
    with pytest.raises(UsageError, match="set CPNET_DINOV2 to a folder"):
        weights.network()
