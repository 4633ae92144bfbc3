"""CP-Net's modules, under the paper's abbreviations. Feature maps are (batch, channels, rows, columns)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvNorm(nn.Sequential):
    """A size-keeping convolution, batch normalisation and, unless `linear`, a ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, linear: bool = False) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False),
            nn.BatchNorm2d(outputs),
            nn.Identity() if linear else nn.ReLU(inplace=True),
        )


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
        means = F.adaptive_avg_pool2d(features, 1).flatten(1)
        # A rounding error here would shift every pixel the same way, and so the count.
        with torch.autocast(features.device.type, enabled=False):
            factors: Tensor = self.mlp(means.float())
        return features * factors.to(features.dtype)[:, :, None, None]


class FEU(nn.Module):
    """Feature extraction unit: depthwise convolution, information filter (IFM), convolution, skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.ifm = ChannelGate(channels, layers=2)
        self.mix = ConvNorm(channels, channels, linear=True)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.mix(self.ifm(self.depthwise(features))), inplace=True)


class MBG(nn.Module):
    """Multi-resolution branch generator: half the size (rounded up), twice the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, stride=2, padding=1, groups=channels)

    def forward(self, features: Tensor) -> Tensor:
        halves = [self.depthwise(features), F.max_pool2d(features, 2, ceil_mode=True)]
        return F.channel_shuffle(torch.cat(halves, dim=1), groups=2)


class IEM(nn.Module):
    """Information exchange module: every branch is weighted by maps drawn from all branches."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        total = sum(widths)
        self.exchange = nn.Sequential(nn.Conv2d(total, total, 1), nn.ReLU(), nn.Conv2d(total, total, 1), nn.Sigmoid())

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        factors = [2**level for level in reversed(range(len(branches)))]
        pooled = [F.max_pool2d(b, f, ceil_mode=True) if f > 1 else b for b, f in zip(branches, factors, strict=True)]
        weights = self.exchange(torch.cat(pooled, dim=1)).split(self.widths, dim=1)
        return [b * enlarge(w, f, like=b) for b, w, f in zip(branches, weights, factors, strict=True)]


class MRFF(nn.Module):
    """Multi-receptive field fusion: all branches at the finest size, dilated 1, 2, 3, joined and gated."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(ConvNorm(width, width, dilation=level + 1) for level, width in enumerate(widths))
        self.gate = ChannelGate(sum(widths), layers=3)

    def forward(self, branches: list[Tensor]) -> Tensor:
        refined = [
            dilated(enlarge(branch, 2**level, like=branches[0]))
            for level, (dilated, branch) in enumerate(zip(self.dilated, branches, strict=True))
        ]
        fused: Tensor = self.gate(torch.cat(refined, dim=1))
        return fused


def enlarge(features: Tensor, factor: int, like: Tensor) -> Tensor:
    """Bilinear upsampling by a whole factor, trimmed to `like`, so that odd sizes stay aligned."""
    if factor == 1:
        return features
    features = features.contiguous(memory_format=torch.channels_last)
    # CUDA's autocast would widen this to float32.
    with torch.autocast(features.device.type, enabled=False):
        enlarged = F.interpolate(features, scale_factor=factor, mode="bilinear")
    return enlarged[:, :, : like.shape[2], : like.shape[3]]
