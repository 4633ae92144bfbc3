"""8-bit versions of the network's heavy convolutions, in the quantise-dequantise form that ONNX runtimes fuse."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from cpnet.network.model import CPNet

MIN_CHANNELS = 32
# By front end, parts of the names of the layers that would break the tolerance, or are too little of the work.
SPARED = {
    "mobilenetv4": (".pw_", "blocks.0.1", "blocks.1.1", "lateral", "reduce", "iem", "regression", "output"),
    "vgg16": ("stage", "iem", "reduce", "mrff", "regression", "output"),
}
# These take their input from no ReLU.
SIGNED_INPUT = (".mix.", ".pw_exp.")
UNSIGNED, SIGNED = (0, 255), (-128, 127)
# A channel that was all but silent on the sample images may not stay so.
FAINTEST_SHARE = 0.01


def heavy_convolutions(network: CPNet) -> dict[str, nn.Conv2d]:
    """Pick, by name, the convolutions that gain from 8 bits. Depthwise ones gain little, and lose the most."""
    if not (spared := SPARED.get(network.architecture.front)):
        return {}
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer.weight.shape[1] >= MIN_CHANNELS
        and not any(part in name for part in spared)
    }


@torch.no_grad()
def quantise(network: CPNet, peaks: Mapping[str, Sequence[float]], means: Mapping[str, Sequence[float]]) -> None:
    """Round the convolutions that have peaks to 8 bits, in place.

    Its normalisation must be folded. `peaks` and `means` are a Quantisation's.
    """
    for name, convolution in list(network.named_modules()):
        if name not in peaks or not isinstance(convolution, nn.Conv2d):
            continue
        levels = SIGNED if any(part in name for part in SIGNED_INPUT) else UNSIGNED
        inputs = (convolution.weight.new_tensor(own[name]) for own in (peaks, means))
        network.set_submodule(name, _Quantised(convolution, levels, *inputs))
    for (name, layer), (_, following) in pairwise(list(network.front.named_children())):
        if isinstance(layer, nn.MaxPool2d) and isinstance(following, _Quantised):
            # Rounded first, the largest maps are written and pooled in 8 bits, with the same result.
            network.front.set_submodule(name, nn.Sequential(following.rounding, layer))
            following.rounding = nn.Identity()


class _Rounding(nn.Module):
    def __init__(self, factors: Tensor, levels: tuple[int, int]) -> None:
        super().__init__()
        self.factors, self.levels = factors[None, :, None, None], levels

    def forward(self, features: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(features * self.factors, 1.0, 0, *self.levels)


class _Quantised(nn.Module):
    def __init__(self, convolution: nn.Conv2d, levels: tuple[int, int], peaks: Tensor, means: Tensor) -> None:
        super().__init__()
        weight = convolution.weight.detach()
        # Channels differ a hundredfold, and both the inputs and a filter's weights have one step for all of them.
        # Each takes half of the unevenness (SmoothQuant; Xiao and others, 2023).
        factors = torch.sqrt(_floored(weight.abs().amax((0, 2, 3))) / _floored(peaks))
        factors *= levels[1] / (factors * _floored(peaks)).max()
        self.convolution, self.weight = convolution, weight / factors[:, None, None]
        self.rounding: nn.Module = _Rounding(factors, levels)
        self.steps = self.weight.abs().amax((1, 2, 3)).clamp_min(1e-12) / SIGNED[1]
        self.zeros = torch.zeros_like(self.steps, dtype=torch.int32)
        # What the weights' rounding adds on average is taken off again.
        drift = (self._rounded_weight() - self.weight).sum((2, 3)) @ (means * factors)
        self.bias = -drift if convolution.bias is None else convolution.bias - drift

    def _rounded_weight(self) -> Tensor:
        return torch.fake_quantize_per_channel_affine(self.weight, self.steps, self.zeros, 0, *SIGNED)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.convolution._conv_forward(self.rounding(features), self._rounded_weight(), self.bias)
        return result


def _floored(magnitudes: Tensor) -> Tensor:
    return magnitudes.clamp_min(magnitudes.max() * FAINTEST_SHARE + 1e-12)
