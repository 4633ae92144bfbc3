"""The front end: the first seven convolutions of VGG16."""

from safetensors import safe_open
from torch import nn

from cpnet.errors import CpnetError, describe

HUB_REPOSITORY = "timm/vgg16.tv_in1k"
STAGE_WIDTHS = ((64, 64), (128, 128), (256, 256, 256))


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
