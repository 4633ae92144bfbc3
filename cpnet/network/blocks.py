"""CP-Net's modules, under the paper's abbreviations. Feature maps are (batch, channels, rows, columns)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import wrap_torch_function


def one_operator[**P](function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Mark a function that tracing takes whole, as it must any that reads a size. Its first argument is a tensor."""
    return wrap_torch_function(lambda *arguments, **_: arguments[:1])(function)


class Convolution(nn.Conv2d):
    """A convolution, padded so that the size is kept, or divided by the stride and rounded up."""

    def __init__(self, inputs: int, outputs: int, kernel: int, bias: bool = True, **layout: int) -> None:
        padding = layout.get("dilation", 1) * (kernel // 2)
        super().__init__(inputs, outputs, kernel, padding=padding, bias=bias, **layout)  # type: ignore[arg-type]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # On a CPU, torch 2.16's bfloat16 gradients of depthwise kernels are wrong if dilated, and slow if strided.
        trains_depthwise = self.groups > 1 and input.is_cpu and input.requires_grad
        if trains_depthwise and self.dilation[0] > 1:
            return self._undilated(input, weight, bias)
        if trains_depthwise and self.stride[0] > 1:
            with torch.autocast("cpu", enabled=False):
                return self._plain(input.to(weight.dtype), weight, bias).to(input.dtype)
        return self._plain(input, weight, bias)

    def _plain(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(features, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    def _undilated(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The same result from a plain convolution of each interleaved sub-grid."""
        step, (batch, channels, rows, columns) = self.dilation[0], features.shape
        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 0, -columns % step, 0, -rows % step))
        grids = padded.unflatten(2, (-1, step)).unflatten(1, (-1, step)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        grids = F.conv2d(grids.permute(0, 3, 1, 2), weight, bias, padding=self.kernel_size[0] // 2, groups=channels)
        joined = grids.unflatten(0, (batch, step, step)).permute(0, 4, 1, 5, 2, 3).reshape(padded.shape)
        return torch.permute(joined[:, :rows, :columns], (0, 3, 1, 2))


class ConvNorm(nn.Sequential):
    """A convolution, batch normalisation and, unless `linear`, a ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, linear: bool = False, **layout: int) -> None:
        super().__init__(
            Convolution(inputs, outputs, kernel, bias=False, **layout),
            nn.BatchNorm2d(outputs),
            nn.Identity() if linear else nn.ReLU(inplace=True),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Convolve, normalise and activate."""
        convolution, normalisation, activation = self
        if isinstance(normalisation, nn.BatchNorm2d) and not normalisation.training:
            # Frozen statistics go into the weights, which spares a pass over the features each way.
            features = convolution._conv_forward(features, *self.folded())  # type: ignore[operator]
        else:
            features = normalisation(convolution(features))
        activated: Tensor = activation(features)
        return activated

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that does the normalisation's work too."""
        convolution: Any = self[0]
        normalisation: Any = self[1]
        scale = normalisation.weight * torch.rsqrt(normalisation.running_var + normalisation.eps)
        return convolution.weight * scale[:, None, None, None], normalisation.bias - normalisation.running_mean * scale


class ChannelGate(nn.Module):
    """Scales each channel by a factor in (0, 1) that an MLP derives from the whole image's mean."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        hidden = max(channels // 4, 4)
        self.mlp = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU())
        for _ in range(layers - 2):
            self.mlp.extend([nn.Linear(hidden, hidden), nn.ReLU()])
        self.mlp.extend([nn.Linear(hidden, channels), nn.Sigmoid()])

    def forward(self, features: Tensor) -> Tensor:
        """Gate the features by their own means."""
        return self.scale(features, channel_means(features))

    def scale(self, features: Tensor, means: Tensor) -> Tensor:
        """Gate the features by the (batch, channels) means of a whole image, of which they may be a part."""
        # A rounding error here would shift every pixel the same way, and so the count.
        with torch.autocast(features.device.type, enabled=False):
            factors: Tensor = self.mlp(means.float())
        return features * factors.type_as(features).unsqueeze(2).unsqueeze(3)


class FEU(nn.Module):
    """Feature extraction unit: depthwise convolution, information filter (IFM), convolution, skip."""

    def __init__(self, channels: int, ifm: bool = True, skip: bool = True) -> None:
        super().__init__()
        self.skip = skip
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.ifm = ChannelGate(channels, layers=2) if ifm else nn.Identity()
        self.mix = ConvNorm(channels, channels, linear=True)
        if skip:
            # Starting near the identity, a short run wastes no steps.
            nn.init.constant_(self.get_parameter("mix.1.weight"), 0.3)

    def forward(self, features: Tensor) -> Tensor:
        """Refine the features, keeping their shape."""
        mixed = self.mix(self.ifm(self.depthwise(features)))
        return F.relu(features + mixed if self.skip else mixed, inplace=True)


class MBG(nn.Module):
    """Multi-resolution branch generator: half the size (rounded up), twice the channels."""

    shuffle: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = Convolution(channels, channels, 3, stride=2, groups=channels)
        order = torch.arange(2 * channels).view(2, -1).T.flatten()
        self.register_buffer("shuffle", torch.eye(2 * channels)[order, :, None, None], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Derive the next coarser branch."""
        halves = [self.depthwise(features), F.max_pool2d(features, 2, ceil_mode=True)]
        # The channel shuffle, as a convolution: ONNX has no such operation, and runtimes copy its stand-ins slowly.
        return F.conv2d(torch.cat(halves, dim=1), self.shuffle)


class IEM(nn.Module):
    """Information exchange module: every branch is weighted by maps drawn from all branches."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        total = sum(widths)
        self.exchange = nn.Sequential(nn.Conv2d(total, total, 1), nn.ReLU(), nn.Conv2d(total, total, 1), nn.Sigmoid())

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        """Reweight the branches, which come finest first, keeping their shapes."""
        factors = [2**level for level in reversed(range(len(branches)))]
        pooled = [F.max_pool2d(b, f, ceil_mode=True) if f > 1 else b for b, f in zip(branches, factors, strict=True)]
        weights = self.exchange(torch.cat(pooled, dim=1)).split(self.widths, dim=1)
        return [b * enlarge(w, f, like=b) for b, w, f in zip(branches, weights, factors, strict=True)]


class MRFF(nn.Module):
    """Multi-receptive field fusion: all branches at the finest size, dilated 1, 2, 3, joined and gated."""

    def __init__(self, widths: Sequence[int], depthwise: bool, dilated: bool = True, gated: bool = True) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(
            ConvNorm(width, width, dilation=level + 1, groups=width if depthwise else 1) if dilated else nn.Identity()
            for level, width in enumerate(widths)
        )
        self.gate = ChannelGate(sum(widths), layers=3) if gated else nn.Identity()

    def forward(self, branches: list[Tensor]) -> Tensor:
        """Fuse the branches into one map at the finest one's size."""
        fused: Tensor = self.gate(self.join(branches))
        return fused

    def join(self, branches: list[Tensor]) -> Tensor:
        """Upsample, convolve and concatenate the branches, short of the gate."""
        refined = [
            dilated(enlarge(branch, 2**level, like=branches[0]))
            for level, (dilated, branch) in enumerate(zip(self.dilated, branches, strict=False))
        ]
        return torch.cat(refined, dim=1)


@one_operator
def channel_means(features: Tensor) -> Tensor:
    """Each channel's mean over the image, as (batch, channels)."""
    if features.requires_grad:  # This form keeps the gradient's channels last; the other is the quicker.
        return features.permute(0, 2, 3, 1).mean((1, 2))
    return F.adaptive_avg_pool2d(features, 1).flatten(1)


@one_operator
def enlarge(features: Tensor, factor: int, like: Tensor) -> Tensor:
    """Bilinear upsampling by a whole factor, trimmed to `like`, so that odd sizes stay aligned."""
    if factor == 1:
        return features
    features = features.contiguous(memory_format=torch.channels_last)
    # CUDA's autocast would widen this to float32.
    with torch.autocast(features.device.type, enabled=False):
        enlarged = F.interpolate(features, scale_factor=factor, mode="bilinear")
    return enlarged[:, :, : like.shape[2], : like.shape[3]]
