"""The whole network, from pixels to people per cell."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpnet.maps.grid import STRIDE
from cpnet.network.architecture import Architecture
from cpnet.network.blocks import FEU, IEM, MBG, MRFF, ConvNorm, Convolution, one_operator
from cpnet.network.dino import Adapted, DinoFrontEnd
from cpnet.network.frontend import MobileFrontEnd, VggFrontEnd

DENSITY_SCALE = 100.0
"""The last layer works in hundredths of a person per cell, which puts a crowd's values near 1."""
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class Stage(nn.ModuleList):
    """One feature extraction block per branch, side by side."""

    def __init__(self, widths: list[int], architecture: Architecture) -> None:
        units = range(architecture.units_per_block)
        super().__init__(
            nn.Sequential(*(FEU(width, architecture.ifm, architecture.skip) for _ in units)) for width in widths
        )

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        """Pass each branch through its own block."""
        return [block(branch) for block, branch in zip(self, branches, strict=True)]


class CPNet(nn.Module):
    """The network of an Architecture: front end, cascade of branches, fusion and regression."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths = architecture.widths
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1), persistent=False)
        self.front = _front_end(architecture)
        self.reduce = ConvNorm(self.front.out_channels, architecture.branch_width, kernel=1)
        self.stage2, self.stage3, self.stage4 = (Stage(widths[:count], architecture) for count in (1, 2, 3))
        self.mbg2, self.mbg3 = (self._generator(widths[level - 1]) if widths[level:] else None for level in (1, 2))
        self.iem3, self.iem4 = (IEM(widths[:count]) if architecture.iem else nn.Identity() for count in (2, 3))
        fusion, depthwise = architecture.fusion, architecture.depthwise_fusion
        fused = widths if widths and fusion != "finest" else [architecture.branch_width]
        self.mrff = MRFF(fused, depthwise, dilated=fusion in ("mrff", "ungated"), gated=fusion == "mrff")
        wide, narrow = architecture.regression_widths
        self.regression = nn.Sequential(ConvNorm(sum(fused), wide, 1 if depthwise else 3), ConvNorm(wide, narrow))
        # Behind a coarser front end, each position answers for several cells.
        self.cells = self.front.stride // STRIDE
        self.output = nn.Conv2d(narrow, self.cells**2, 1)
        # Starting near a thin crowd, a short run wastes no steps.
        nn.init.constant_(self.get_parameter("output.bias"), -1.0)

    def _generator(self, channels: int) -> nn.Module:
        if self.architecture.mbg:
            return MBG(channels)
        return Convolution(channels, channels, 3, stride=2, groups=channels)

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn (batch, H, W, 3) RGB from 0 to 255 into (batch, ceil(H/4), ceil(W/4)) float32 people per cell, >= 0."""
        return trimmed(self.decode(self.encode(pixels)), like=pixels)

    def encode(self, pixels: Tensor) -> Tensor:
        """Turn (batch, H, W, 3) RGB from 0 to 255 into the front end's features."""
        features: Tensor = self.front((pixels.permute(0, 3, 1, 2) - self.mean) / self.std)
        return features

    def decode(self, features: Tensor) -> Tensor:
        """Turn the front end's features into (batch, 1, rows, columns) people per cell."""
        return self.regress(self.mrff(self.cascade(self.reduce(features))))

    def regress(self, fused: Tensor) -> Tensor:
        """Turn fused features into (batch, 1, rows, columns) people per cell."""
        features = self.regression(fused)
        with torch.autocast(fused.device.type, enabled=False):
            # Softplus, unlike ReLU, keeps a gradient where the output is near zero.
            density = F.softplus(self.output(features.float())) / DENSITY_SCALE
        return F.pixel_shuffle(density, self.cells) if self.cells > 1 else density

    def cascade(self, features: Tensor) -> list[Tensor]:
        """Run stages 2 to 4, and return the branches, finest first."""
        if not self.architecture.branches:
            return [features]
        branches: list[Tensor] = self.stage2([features])
        for generator, stage, exchange in ((self.mbg2, self.stage3, self.iem3), (self.mbg3, self.stage4, self.iem4)):
            branches = exchange(stage([*branches, generator(branches[-1])] if generator else branches))
        return branches

    @torch.no_grad()
    def fold_normalisation(self) -> None:
        """Merge each batch normalisation into its convolution, and each adapter into its matrix. For inference only."""
        for layer in self.eval().modules():
            if isinstance(layer, Adapted):
                layer.merge()
            if isinstance(layer, ConvNorm) and isinstance(layer[1], nn.BatchNorm2d):
                layer[0].weight, layer[0].bias = map(nn.Parameter, layer.folded())
                layer[1] = nn.Identity()


def _front_end(architecture: Architecture) -> VggFrontEnd | MobileFrontEnd | DinoFrontEnd:
    if architecture.front == "vgg16":
        return VggFrontEnd(architecture.front_width_divisor)
    return MobileFrontEnd() if architecture.front == "mobilenetv4" else DinoFrontEnd()


@one_operator
def trimmed(density: Tensor, like: Tensor) -> Tensor:
    """Drop a density's channel axis, and the cells that lie wholly outside the pixels `like`."""
    rows, columns = ((side + STRIDE - 1) // STRIDE for side in like.shape[1:3])
    return density[:, 0, :rows, :columns]
