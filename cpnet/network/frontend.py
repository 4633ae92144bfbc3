"""The front ends: VGG16's first seven convolutions, as in the paper, and the light MobileNetV4."""

from typing import NamedTuple

import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from cpnet.network.blocks import ConvNorm, enlarge
from cpnet.network.pretrained import hub_file

NO_NETWORK = "start from a model with --init"
STAGE_WIDTHS = ((64, 64), (128, 128), (256, 256, 256))


class VggFrontEnd(nn.Sequential):
    """conv1_1 to conv3_3, at stride 4. Layers are numbered as in the hub's weights."""

    hub_repository = "timm/vgg16.tv_in1k"
    stride = 4
    reach_px = 32
    """No feature depends on a pixel further away than this, rounded up to the coarsest stride."""

    def __init__(self, width_divisor: int = 1) -> None:
        super().__init__()
        channels = 3
        for stage, widths in enumerate(STAGE_WIDTHS):
            if stage:
                # ceil_mode keeps the last row and column of an odd-sized image.
                self.append(nn.MaxPool2d(2, ceil_mode=True))
            for width in widths:
                convolution = nn.Conv2d(channels, width // width_divisor, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                self.extend([convolution, nn.ReLU(inplace=True)])
                channels = convolution.out_channels
        self.out_channels = channels

    def load_imagenet(self) -> None:
        """Load ImageNet's weights from the hub."""
        with safe_open(hub_file(self.hub_repository, NO_NETWORK), "pt") as weights:
            self.load_state_dict({name: weights.get_tensor(f"features.{name}") for name in self.state_dict()})


class Bottleneck(NamedTuple):
    """A universal inverted bottleneck (Qin and others, 2024). A depthwise kernel of 0 is left out."""

    first_kernel: int
    middle_kernel: int
    expanded: int
    outputs: int


MOBILE_STAGES = (
    (Bottleneck(5, 5, 192, 96), *[Bottleneck(0, 3, 192, 96)] * 4, Bottleneck(3, 0, 384, 96)),
    (
        *(Bottleneck(3, 3, 576, 128), Bottleneck(5, 5, 512, 128), Bottleneck(0, 5, 512, 128)),
        *(Bottleneck(0, 5, 384, 128), Bottleneck(0, 3, 512, 128), Bottleneck(0, 3, 512, 128)),
    ),
)


class InvertedBottleneck(nn.ModuleDict):
    """One block of MobileNetV4, of a Bottleneck's shape."""

    def __init__(self, inputs: int, shape: Bottleneck, stride: int) -> None:
        super().__init__()
        self.residual = stride == 1
        first, middle, expanded, outputs = shape
        if first:
            self["dw_start"] = ConvNorm(inputs, inputs, first, linear=True, groups=inputs)
        self["pw_exp"] = ConvNorm(inputs, expanded, 1)
        if middle:
            self["dw_mid"] = ConvNorm(expanded, expanded, middle, groups=expanded, stride=stride)
        self["pw_proj"] = ConvNorm(expanded, outputs, 1, linear=True)
        for layer in self.values():
            # The few 5x5 kernels stay ImageNet's: on a CPU their gradients would take a fifth of each step.
            layer.requires_grad_(layer.get_parameter("0.weight").shape[-1] < 5)

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layers, adding the input back unless the size changes."""
        changed = features
        for layer in self.values():
            changed = layer(changed)
        return features + changed if self.residual else changed


class MobileFrontEnd(nn.Module):
    """MobileNetV4-conv-small, its strides 16 and 32 added back into stride 8. Blocks are named as on the hub.

    The coarse stages cost little, and let it tell a near person from a texture.
    """

    hub_repository = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
    stride = 8
    reach_px = 544
    out_channels = 64

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 32, stride=2).requires_grad_(False)
        self.blocks = nn.ModuleList(
            nn.Sequential(ConvNorm(32, wide, stride=2), ConvNorm(wide, outputs, 1))
            for wide, outputs in ((32, 32), (96, self.out_channels))
        )
        self.lateral = nn.ModuleList()
        channels = self.out_channels
        for shapes in MOBILE_STAGES:
            stage = nn.Sequential()
            for shape in shapes:
                stage.append(InvertedBottleneck(channels, shape, stride=1 if len(stage) else 2))
                channels = shape.outputs
            self.blocks.append(stage)
            self.lateral.append(ConvNorm(channels, self.out_channels, 1, linear=True))

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn normalised (batch, 3, H, W) pixels into 64 channels at stride 8."""
        fine = self.blocks[1](self.blocks[0](self.stem(pixels)))
        middle = self.blocks[2](fine)
        coarse = self.blocks[3](middle)
        middle = self.lateral[0](middle) + enlarge(self.lateral[1](coarse), 2, like=middle)
        return F.relu(fine + enlarge(middle, 2, like=fine), inplace=True)

    def load_imagenet(self) -> None:
        """Load ImageNet's weights from the hub, into all but the lateral layers."""
        with safe_open(hub_file(self.hub_repository, NO_NETWORK), "pt") as weights:
            for name, layer in self.named_modules():
                if isinstance(layer, ConvNorm) and not name.startswith("lateral"):
                    normalisation = f"{name}.bn" if "_" in name else f"{name}.bn1"
                    on_hub = ("conv_stem", "bn1") if name == "stem" else (f"{name}.conv", normalisation)
                    for part, prefix in zip(layer, on_hub, strict=False):
                        part.load_state_dict({key: weights.get_tensor(f"{prefix}.{key}") for key in part.state_dict()})
