"""8-bit versions of the network's heavy convolutions, in the quantise-dequantise form that ONNX runtimes fuse."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpnet.network.model import CPNet

MIN_WEIGHTS = 30_000
ACTIVATION_LEVELS, WEIGHT_LEVELS = 255, 127


def heavy_convolutions(network: CPNet) -> dict[str, nn.Conv2d]:
    """Those that gain from 8 bits; their inputs are never negative. MobileNet's would lose too much."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if network.architecture.front == "vgg16" and name.startswith(("front", "mrff", "regression"))
        if isinstance(layer, nn.Conv2d) and layer.weight.numel() >= MIN_WEIGHTS
    }


def quantise(network: CPNet, peaks: Mapping[str, float]) -> None:
    """Its normalisation must be folded. `peaks` is a Calibration's."""
    for name, convolution in heavy_convolutions(network).items():
        network.set_submodule(name, _Quantised(convolution, peaks[name]))
    layers = list(network.front.named_children())
    for (name, layer), (_, following) in pairwise(layers):
        if isinstance(layer, nn.MaxPool2d) and isinstance(following, _Quantised):
            # Rounded first, the largest maps are written and pooled in 8 bits, with the same result.
            network.front.set_submodule(name, nn.Sequential(following.rounding, layer))


class _Rounding(nn.Module):
    def __init__(self, peak: float) -> None:
        super().__init__()
        self.step = peak / ACTIVATION_LEVELS

    def forward(self, features: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(features, self.step, 0, 0, ACTIVATION_LEVELS)


class _Quantised(nn.Module):
    def __init__(self, convolution: nn.Conv2d, peak: float) -> None:
        super().__init__()
        self.convolution, self.rounding = convolution, _Rounding(peak)
        self.steps = convolution.weight.detach().abs().amax((1, 2, 3)).clamp_min(1e-12) / WEIGHT_LEVELS
        self.zeros = torch.zeros_like(self.steps, dtype=torch.int32)

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = self.convolution.weight, self.convolution.bias
        weight = torch.fake_quantize_per_channel_affine(weight, self.steps, self.zeros, 0, -128, WEIGHT_LEVELS)
        result: Tensor = self.convolution._conv_forward(self.rounding(features), weight, bias)
        return result
