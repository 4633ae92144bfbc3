import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpnet.network.architecture import ABLATIONS, LITE, Architecture
from cpnet.network.blocks import FEU, IEM, MBG, ChannelGate, Convolution
from cpnet.network.frontend import MobileFrontEnd, VggFrontEnd
from cpnet.network.model import CPNet
from cpnet.network.strips import forward_in_strips
from cpnet.training.loop import fresh_network
from cpnet.training.recipes import LIGHT, PAPER, TINY

SMALL = fresh_network(TINY).eval()
LIGHT_NETWORK = fresh_network(LIGHT).eval()


@given(st.sampled_from([SMALL, LIGHT_NETWORK]), st.integers(1, 70), st.integers(1, 70))
def test_any_size_gives_a_non_negative_map_that_sees_the_last_pixel(network, height, width):
    pixels = torch.rand(1, height, width, 3, generator=torch.Generator().manual_seed(0)).mul(255).requires_grad_()
    density = network(pixels)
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


@pytest.mark.slow  # Its weights are 530 MB.
def test_the_front_end_computes_what_imagenets_vgg_does():
    import timm

    theirs = timm.create_model(VggFrontEnd.hub_repository.removeprefix("timm/"), pretrained=True)
    pixels = torch.randn(1, 3, 40, 56)
    torch.testing.assert_close(fresh_network(PAPER).front(pixels), theirs.features[:16](pixels))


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


@given(st.sampled_from([SMALL, LIGHT_NETWORK]), st.integers(1, 3500) | st.sampled_from([64, 65, 1088, 1089, 2177]))
def test_strips_give_the_whole_images_answer(network, height):
    # Brightness drifts down the image, so a gate that pooled over one band would be caught.
    noise = torch.rand(1, height, 13, 3, generator=torch.Generator().manual_seed(0))
    pixels = noise * torch.linspace(20, 255, height)[:, None, None]
    with torch.inference_mode():
        torch.testing.assert_close(forward_in_strips(network, pixels, 1), network(pixels), rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("front", [VggFrontEnd(8), MobileFrontEnd().eval()], ids=["vgg", "mobile"])
def test_no_pixel_beyond_a_front_ends_reach_matters(front):
    pixels = torch.randn(1, 3, 1344, 8, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(
        front.double()(pixels)[:, :, 640 // front.stride : 672 // front.stride].sum(), pixels
    )
    rows = gradient.abs().sum((0, 1, 3)).nonzero()
    assert 640 - front.reach_px <= rows.min() < rows.max() < 672 + front.reach_px


def test_the_light_network_has_each_of_the_papers_modules():
    modules = [type(module).__name__ for module in CPNet(LITE).modules()]
    assert [modules.count(name) for name in ("FEU", "MBG", "IEM", "MRFF")] == [6, 2, 2, 1]


def test_the_light_front_end_computes_what_timms_mobilenet_does():
    import timm

    theirs = timm.create_model(MobileFrontEnd.hub_repository.removeprefix("timm/"), pretrained=True).eval()
    ours, pixels = LIGHT_NETWORK.front, torch.randn(1, 3, 70, 97)
    expected = theirs.blocks[:4](theirs.bn1(theirs.conv_stem(pixels)))
    torch.testing.assert_close(torch.nn.Sequential(ours.stem, *ours.blocks)(pixels), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", [{"dilation": 2}, {"dilation": 3}, {"stride": 2}])
def test_depthwise_gradients_in_bfloat16_are_those_of_float32(layout):
    layer = Convolution(32, 32, 3, groups=32, **layout)
    features = torch.randn(2, 32, 17, 22).contiguous(memory_format=torch.channels_last).requires_grad_()
    plain = torch.conv2d(features, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, 32)
    with torch.autocast("cpu", torch.bfloat16):
        ours = layer(features)
    gradients = (torch.autograd.grad(out.float().square().sum(), [features, layer.weight]) for out in (ours, plain))
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() < 0.02 * expected.norm()


def parts_of(architecture):
    network = CPNet(architecture).eval()
    units = [module for module in network.modules() if isinstance(module, FEU)]
    for unit in units:  # Without its convolution, a unit passes on only what skips it.
        for parameter in unit.mix.parameters():
            torch.nn.init.zeros_(parameter)
    return {
        "units": len(units),
        "gated units": sum(isinstance(unit.ifm, ChannelGate) for unit in units),
        "skipped units": sum(bool(unit(torch.ones(1, unit.depthwise.in_channels, 2, 2)).any()) for unit in units),
        "generators": sum(isinstance(module, MBG) for module in network.modules()),
        "exchanges": sum(isinstance(module, IEM) for module in network.modules()),
        "fused channels": network.regression[0][0].in_channels,
        "dilations": [layer.dilation[0] for layer in network.mrff.modules() if isinstance(layer, Convolution)],
        "gated fusion": isinstance(network.mrff.gate, ChannelGate),
    }


def with_units(number):
    return {"units": number, "gated units": number, "skipped units": number}


WHOLE = with_units(18) | {
    "generators": 2,
    "exchanges": 2,
    "fused channels": 224,
    "dilations": [1, 2, 3],
    "gated fusion": True,
}
UNFUSED = {"dilations": [], "gated fusion": False}
PLAIN = UNFUSED | {"exchanges": 0}
LACKS = {
    "Baseline": PLAIN | with_units(0) | {"generators": 0, "fused channels": 32},
    "CP-B1": PLAIN | with_units(9) | {"generators": 0, "fused channels": 32},
    "CP-B1&2": PLAIN | with_units(15) | {"generators": 1, "fused channels": 96},
    "CP-B1&2&3": PLAIN,
    "CP-c32": {"generators": 0, "fused channels": 96},
    "CP-rIF": {"gated units": 0},
    "CP-rSK": {"skipped units": 0},
    "CP-rIE": {"exchanges": 0},
    "CP-rMF1": UNFUSED | {"fused channels": 32},
    "CP-rMF2": {"gated fusion": False},
}


@pytest.mark.parametrize("name", ["paper", *ABLATIONS])
def test_an_ablation_lacks_what_the_paper_took_out_and_nothing_else(name):
    assert parts_of(ABLATIONS.get(name, Architecture())) == WHOLE | ({} if name == "paper" else LACKS[name])
