"""Stand-ins with the layers of other crowd counters. Their weights are random, which does not change their speed."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from cpnet.network.blocks import ConvNorm
from cpnet.network.frontend import MobileFrontEnd
from cpnet.runtime.hardware import best_device, reduced_precision

POOL = None
VGG_START = (64, 64, POOL, 128, 128, POOL)


def _convolutions(channels: int, widths: tuple, dilation: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for width in widths:
        if width is POOL:
            layers.append(nn.MaxPool2d(2))
            continue
        layers.extend([nn.Conv2d(channels, width, 3, padding=dilation, dilation=dilation), nn.ReLU(inplace=True)])
        channels = width
    return layers


def csrnet() -> nn.Module:
    """Li, Zhang and Chen, CVPR 2018: 16.3 M parameters."""
    front = _convolutions(3, (*VGG_START, *[256] * 3, POOL, *[512] * 3))
    return nn.Sequential(front, _convolutions(512, (512, 512, 512, 256, 128, 64), dilation=2), nn.Conv2d(64, 1, 1))


def dm_count() -> nn.Module:
    """Wang, Liu, Samaras and Hoai, NeurIPS 2020: 21.5 M parameters."""
    vgg19 = _convolutions(3, (*VGG_START, *[256] * 4, POOL, *[512] * 4, POOL, *[512] * 4))
    head = _convolutions(512, (256, 128))
    return nn.Sequential(vgg19, nn.UpsamplingBilinear2d(scale_factor=2), head, nn.Conv2d(128, 1, 1), nn.ReLU())


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.main = nn.Sequential(ConvNorm(inputs, inputs, groups=inputs), ConvNorm(inputs, outputs, 1, linear=True))
        self.skip = nn.Identity() if inputs == outputs else ConvNorm(inputs, outputs, 1, linear=True)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.main(features) + self.skip(features)).relu()


def zip_n() -> nn.Module:
    """The smallest ZIP (Ma, Sanchez and Guha, 2025): 3.4 M parameters."""
    mobile = MobileFrontEnd()
    decoder = [_Residual(960, 960), _Residual(960, 480), _Residual(480, 240), nn.Conv2d(240, 13 + 2, 1)]
    upsample = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(mobile.stem, *mobile.blocks, ConvNorm(128, 960, 1), upsample, *decoder)


def on_pixels(network: nn.Module, tuned: bool = False) -> Callable[[np.ndarray], float]:
    """As its users run it: float32 and eager. Tuned: 16 bits, channels last, frozen and compiled."""
    device = best_device()
    layout = torch.channels_last if tuned else torch.contiguous_format
    precision = (tuned and reduced_precision(device)) or torch.float32
    network = network.eval().to(device, precision, memory_format=layout)

    def forward(pixels: torch.Tensor) -> torch.Tensor:
        normalised = (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        return network(normalised.to(precision).contiguous(memory_format=layout)).sum()

    run = torch.compile(forward, options={"freezing": True}) if tuned else forward

    @torch.no_grad()
    def count(batch: np.ndarray) -> float:
        return float(run(torch.from_numpy(batch).to(device)))

    return count


def on_files(network: nn.Module, tuned: bool = False) -> Callable[[Path], float]:
    count = on_pixels(network, tuned)
    return lambda path: count(np.array(Image.open(path).convert("RGB"))[None])
