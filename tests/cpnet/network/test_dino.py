"""The large network, on a small stand-in for DINOv2 with random weights."""

import hashlib
import shutil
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
from cpnet.training.crops import Crops
from cpnet.training.encoded import Decoder, EncodedCrops
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.recipes import TEACHER
from cpnet.weights import Quantisation, encode_weights, parse_weights, read_weights
from pipelines.bundle import corpus
from pipelines.bundle.__main__ import main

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


def test_encoded_crops_give_the_maps_of_their_pixels_and_each_comes_once_a_lap(weights, toy_splits, tmp_path):
    network, crops = weights.network(), Crops(toy_splits[0], TEACHER)
    EncodedCrops(tmp_path, 2).fill(network, crops)
    (tmp_path / "1.safetensors").rename(tmp_path / "1.partial")
    (encoded := EncodedCrops(tmp_path, 3)).fill(network, crops)
    pixels, targets = map(torch.tensor, crops.batch(range(3)))
    with torch.no_grad():
        maps = network(pixels)
        for features, fed in encoded.feed(iter([[0, 1, 2], [3, 4, 5]])):
            order = [next(n for n in range(3) if torch.equal(target, targets[n])) for target in fed]
            assert sorted(order) == [0, 1, 2]
            assert (Decoder(network)(features) - maps[order]).norm() < 0.05 * maps.norm()


def test_on_a_cpu_one_command_trains_all_but_dinov2(frozen_file, toy_data, tmp_path, monkeypatch):
    shutil.copytree(toy_data, tmp_path / "shanghaitech/part_A_final")
    for name in corpus.SOURCES.keys() - {"shanghaitech-a"}:
        monkeypatch.delitem(corpus.SOURCES, name)
    arguments = ["cpnet-large", tmp_path, "--work", tmp_path / "work", "--minutes", 0.05, "--crops", 4]
    monkeypatch.setattr("sys.argv", ["bundle", *map(str, arguments)])
    main()
    trained = read_weights(tmp_path / "work/cpnet-large.safetensors")
    tensors, fresh = load(trained.content), fresh_network(TEACHER).state_dict()
    assert trained.training["crops"] == len(list(tmp_path.glob("work/encoded/*/*"))) == 4
    for name in (name for name in tensors if name.endswith((".up", ".down", ".weight"))):
        assert torch.equal(tensors[name], fresh[name].half()) == name.startswith("front.")


def test_frozen_weights_that_are_missing_or_changed_are_refused(weights, frozen_file):
    frozen_file.write_bytes(frozen_file.read_bytes()[:-1] + b"x")
    with pytest.raises(UsageError, match="damaged or of another model"):
        weights.network()
    frozen_file.unlink()
    with pytest.raises(UsageError, match="set CPNET_DINOV2 to a folder"):
        weights.network()
