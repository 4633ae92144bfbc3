import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cpnet.training.winograd import Winograd


def outputs_and_gradients(layer, features):
    output = layer(features).relu_()
    return output, *torch.autograd.grad(output.square().sum(), [features, *layer.parameters()])


@given(st.integers(1, 2), st.integers(1, 14), st.integers(1, 14), st.integers(1, 3), st.booleans())
def test_it_gives_torchs_outputs_and_gradients(batch, height, width, dilation, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 130, 3, padding=dilation, dilation=dilation, bias=bias)
    features = torch.randn(batch, 64, height, width, requires_grad=True)
    expected = outputs_and_gradients(layer, features)
    with Winograd():
        found = outputs_and_gradients(layer, features)
    assert not torch.equal(found[0], expected[0])
    for own, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(own, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("layout", [{"stride": 2}, {"padding": 0}, {"groups": 2}, {"dilation": 2}, {"kernel_size": 1}])
def test_other_convolutions_are_left_to_torch(layout):
    layer, features = nn.Conv2d(128, 128, **{"kernel_size": 3, "padding": 1} | layout), torch.randn(1, 128, 9, 9)
    with Winograd():
        found = layer(features)
    assert torch.equal(found, layer(features))
