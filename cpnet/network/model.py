"""The whole network, from pixels to people per cell."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cpnet.architecture import Architecture
from cpnet.network.blocks import FEU, IEM, MBG, MRFF, ConvNorm
from cpnet.network.frontend import VggFrontEnd

DENSITY_SCALE = 100.0
"""The last layer works in hundredths of a person per cell, which puts a crowd's values near 1."""
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
UNITS_PER_BLOCK = 3


class Stage(nn.ModuleList):
    """One feature extraction block per branch, side by side."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(nn.Sequential(*(FEU(width) for _ in range(UNITS_PER_BLOCK))) for width in widths)

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        return [block(branch) for block, branch in zip(self, branches, strict=True)]


class CPNet(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths = [architecture.branch_width * 2**level for level in range(3)]
        wide, narrow = architecture.regression_widths
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1), persistent=False)
        self.front = VggFrontEnd(architecture.front_width_divisor)
        self.reduce = ConvNorm(self.front.out_channels, widths[0], kernel=1)
        self.stage2, self.stage3, self.stage4 = Stage(widths[:1]), Stage(widths[:2]), Stage(widths)
        self.mbg2, self.mbg3 = MBG(widths[0]), MBG(widths[1])
        self.iem3, self.iem4 = IEM(widths[:2]), IEM(widths)
        self.mrff = MRFF(widths)
        self.regression = nn.Sequential(ConvNorm(sum(widths), wide), ConvNorm(wide, narrow))
        self.output = nn.Conv2d(narrow, 1, 1)
        self._start_calmly()

    def _start_calmly(self) -> None:
        """Units start near the identity and the output near a thin crowd, so short runs waste no steps."""
        for unit in self.modules():
            if isinstance(unit, FEU):
                nn.init.constant_(unit.get_parameter("mix.1.weight"), 0.3)
        nn.init.constant_(self.get_parameter("output.bias"), -1.0)

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, H, W, 3) RGB from 0 to 255 -> (batch, ceil(H/4), ceil(W/4)) float32 people per cell, >= 0."""
        features = self.front((pixels.permute(0, 3, 1, 2) - self.mean) / self.std)
        branches = self.stage2([self.reduce(features)])
        branches = self.iem3(self.stage3([*branches, self.mbg2(branches[-1])]))
        branches = self.iem4(self.stage4([*branches, self.mbg3(branches[-1])]))
        features = self.regression(self.mrff(branches))
        with torch.autocast(pixels.device.type, enabled=False):
            # Softplus, unlike ReLU, keeps a gradient where the output is near zero.
            return F.softplus(self.output(features.float()))[:, 0] / DENSITY_SCALE

    def fold_normalisation(self) -> None:
        """Merge each batch normalisation into its convolution. For inference only."""
        for layer in self.eval().modules():
            if isinstance(layer, ConvNorm):
                convolution, normalisation, _ = layer
                if isinstance(convolution, nn.Conv2d) and isinstance(normalisation, nn.BatchNorm2d):
                    layer[0], layer[1] = fuse_conv_bn_eval(convolution, normalisation), nn.Identity()
