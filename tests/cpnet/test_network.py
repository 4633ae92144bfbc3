import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from cpnet.architecture import Architecture
from cpnet.network import CPNet
from cpnet.network.blocks import IEM, MBG
from cpnet.network.frontend import InStrips, imagenet_file
from cpnet.training.loop import fresh_network
from cpnet.training.recipes import PAPER, TINY

SMALL = fresh_network(TINY).eval()


@given(st.integers(1, 70), st.integers(1, 70))
def test_any_size_gives_a_non_negative_map_that_sees_the_last_pixel(height, width):
    pixels = torch.rand(1, height, width, 3, generator=torch.Generator().manual_seed(0)).mul(255).requires_grad_()
    density = SMALL(pixels)
    assert density.shape == (1, math.ceil(height / 4), math.ceil(width / 4))
    assert (density >= 0).all()
    (gradient,) = torch.autograd.grad(density[0, -1, -1], pixels)
    assert gradient[0, -1].any()
    assert gradient[0, :, -1].any()


def test_the_published_shape():
    network = CPNet(Architecture())
    modules = [type(module).__name__ for module in network.modules()]
    assert [modules.count(name) for name in ("FEU", "MBG", "IEM", "MRFF")] == [18, 2, 2, 1]
    assert sum(parameter.numel() for parameter in network.front.parameters()) == 1_735_488
    network(torch.rand(2, 48, 48, 3) * 255).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_the_front_end_starts_from_imagenet():
    with safe_open(imagenet_file(), "pt") as vgg:
        assert torch.equal(fresh_network(PAPER).front[14].weight, vgg.get_tensor("features.14.weight"))


def test_the_branch_generator_interleaves_its_two_halves():
    features = torch.rand(1, 4, 5, 5)
    assert torch.equal(MBG(4)(features)[:, 1::2], torch.nn.functional.max_pool2d(features, 2, ceil_mode=True))


def test_branches_inform_each_other():
    exchange, fine = IEM([4, 8]), torch.rand(1, 4, 6, 6)
    assert not torch.allclose(*(exchange([fine, torch.rand(1, 8, 3, 3)])[0] for _ in range(2)))


def test_folding_the_normalisation_keeps_the_answer():
    network, pixels = fresh_network(TINY), torch.rand(2, 40, 40, 3) * 255
    network(pixels)  # Moves the running statistics off their trivial start.
    before = network.eval()(pixels).sum().item()
    network.fold_normalisation()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    assert network(pixels).sum().item() == pytest.approx(before, rel=1e-5)


@given(st.integers(1, 500) | st.sampled_from([96, 97, 98, 99, 192, 193, 195, 197]))
def test_the_front_end_in_strips_is_the_front_end(height):
    pixels = torch.randn(1, 3, height, 9, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(InStrips(SMALL.front)(pixels), SMALL.front(pixels))
