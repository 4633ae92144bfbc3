"""The front end: the first seven convolutions of VGG16."""

import torch
from safetensors import safe_open
from torch import Tensor, nn

from cpnet.errors import CpnetError, describe

HUB_REPOSITORY = "timm/vgg16.tv_in1k"
STAGE_WIDTHS = ((64, 64), (128, 128), (256, 256, 256))
BAND_ROWS = 96
HALO_ROWS = 2  # One for each of a stage's convolutions.


class VggFrontEnd(nn.Sequential):
    """conv1_1 to conv3_3, at stride 4. Layers are numbered as in the hub's weights."""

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
        with safe_open(imagenet_file(), "pt") as weights:
            self.load_state_dict({name: weights.get_tensor(f"features.{name}") for name in self.state_dict()})


def imagenet_file() -> str:
    """The path of VGG16's ImageNet weights, downloaded to the hub's cache on first use."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(HUB_REPOSITORY, "model.safetensors")
    except OSError as error:
        raise CpnetError(
            f"cannot fetch the ImageNet weights {HUB_REPOSITORY} from huggingface.co; "
            f"without a network, start from a model with --init ({describe(error)})"
        ) from error


class InStrips(nn.Module):
    """The same front end for inference on a CPU, run a band of rows at a time where its feature maps are largest.

    Bands fit the cache and reuse each other's memory; whole maps would be paged in afresh for every image.
    """

    def __init__(self, front: VggFrontEnd) -> None:
        super().__init__()
        layers = list(front)
        first, second = (place + 1 for place, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d))
        self.pooled = nn.ModuleList([nn.Sequential(*layers[:first]), nn.Sequential(*layers[first:second])])
        self.rest = nn.Sequential(*layers[second:])

    def forward(self, features: Tensor) -> Tensor:
        for stage in self.pooled:
            bands = []
            for top in range(0, features.shape[2], BAND_ROWS):
                above = min(top, HALO_ROWS)
                band = stage(features[:, :, top - above : top + BAND_ROWS + HALO_ROWS])
                bands.append(band[:, :, above // 2 : (above + BAND_ROWS) // 2])
            features = torch.cat(bands, dim=2).contiguous(memory_format=torch.channels_last)
        output: Tensor = self.rest(features)
        return output
