"""What a weights file must say about its network. Free of torch, so that it imports quickly."""

from dataclasses import dataclass

STRIDE = 4
"""Pixels per density cell, along each axis."""


@dataclass(frozen=True)
class Architecture:
    """The defaults are the paper's."""

    front_width_divisor: int = 1
    """Above 1 the front end is a thinner VGG, for which there are no ImageNet weights."""
    branch_width: int = 32
    """Channels of the finest branch; the other two have twice and four times as many."""
    regression_widths: tuple[int, int] = (128, 64)
