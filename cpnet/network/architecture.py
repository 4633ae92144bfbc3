"""What a weights file must say about its network. Free of torch, so that it imports quickly."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape of a network. The defaults are the paper's."""

    front: Literal["vgg16", "mobilenetv4", "dinov2"] = "vgg16"
    front_width_divisor: int = 1
    """Above 1 the front end is a thinner VGG, for which there are no ImageNet weights."""
    branches: int = 3
    branch_width: int = 32
    """Channels of the finest branch."""
    units_per_block: int = 3
    mbg: bool = True
    """With the MBG each branch has twice the channels of the one before; without it, as many."""
    ifm: bool = True
    skip: bool = True
    iem: bool = True
    fusion: Literal["mrff", "ungated", "joined", "finest"] = "mrff"
    """Less than the MRFF: without its gate, without its convolutions too, or the finest branch alone."""
    depthwise_fusion: bool = False
    """Depthwise convolutions in the MRFF, which a 1x1 first regression layer then mixes."""
    regression_widths: tuple[int, int] = (128, 64)
    doubles_up_to_px: int = 0
    """A frame whose long side is no more than this is enlarged twofold, and up to half of this threefold."""

    @property
    def enlargement_limits_px(self) -> tuple[int, ...]:
        """The longest sides that are enlarged twofold and threefold."""
        return self.doubles_up_to_px, self.doubles_up_to_px // 2

    def enlargement(self, width: int, height: int, shrunk: bool = False) -> int:
        """Return the factor by which a frame of this size is enlarged. One that was shrunk to a cap never is."""
        return 1 if shrunk else 1 + sum(max(width, height) <= limit for limit in self.enlargement_limits_px)

    def under_cap(self, max_side: int) -> "Architecture":
        """Fit the limits to training images that were capped at `max_side`: those that reach it were shrunk."""
        return replace(self, doubles_up_to_px=min(self.doubles_up_to_px, max_side - 1))

    @property
    def widths(self) -> list[int]:
        """Each branch's channels, from the finest."""
        return [self.branch_width * (2**level if self.mbg else 1) for level in range(self.branches)]


LITE = Architecture(
    front="mobilenetv4",
    units_per_block=1,
    ifm=False,
    fusion="ungated",
    depthwise_fusion=True,
    regression_widths=(64, 64),
    doubles_up_to_px=720,
)
LARGE = Architecture(
    front="dinov2",
    branches=0,
    branch_width=128,
    iem=False,
    fusion="joined",
    regression_widths=(96, 64),
    doubles_up_to_px=512,
)

_PLAIN = Architecture(iem=False, fusion="joined")
ABLATIONS = {
    "Baseline": replace(_PLAIN, branches=0),
    "CP-B1": replace(_PLAIN, branches=1),
    "CP-B1&2": replace(_PLAIN, branches=2),
    "CP-B1&2&3": _PLAIN,
    "CP-c32": Architecture(mbg=False),
    "CP-rIF": Architecture(ifm=False),
    "CP-rSK": Architecture(skip=False),
    "CP-rIE": Architecture(iem=False),
    "CP-rMF1": Architecture(fusion="finest"),
    "CP-rMF2": Architecture(fusion="ungated"),
}
