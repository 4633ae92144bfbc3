"""A transformer sees an image as overlapping square tiles of patches.

So its time grows with the pixels and not with their square, and it meets only the one size that it was trained on.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpnet.network.blocks import one_operator

PATCH_PX = 12
TILE, MARGIN = 36, 2
"""In patches. Of a margin, the neighbouring tile's view is kept."""
STEP = TILE - 2 * MARGIN
BLACK = -2.0


@one_operator
def padded(pixels: Tensor) -> Tensor:
    """Extend normalised (batch, 3, H, W) pixels to whole patches, and to at least one tile."""
    below, right = (max(-side % PATCH_PX, TILE * PATCH_PX - side) for side in pixels.shape[2:])
    return F.pad(pixels, (0, right, 0, below), value=BLACK)


@one_operator
def tiled(patches: Tensor) -> Tensor:
    """Cut (batch, channels, rows, columns) into (tiles, 1 + TILE², channels). Each tile's first token is zero."""
    within = torch.arange(TILE, device=patches.device)
    rows, columns = (_starts(side, patches.device)[:, None] + within for side in patches.shape[2:])
    tiles = patches.permute(0, 2, 3, 1)[:, rows[:, None, :, None], columns[None, :, None, :]]
    return F.pad(tiles.reshape(-1, TILE**2, patches.shape[1]), (0, 0, 1, 0))


@one_operator
def stitched(tiles: Tensor, like: Tensor) -> Tensor:
    """Undo `tiled`, of the patches `like`."""
    (down, rows), (across, columns) = (_owners(side, tiles.device) for side in like.shape[2:])
    counts = (len(_starts(side, tiles.device)) for side in like.shape[2:])
    grid = tiles[:, 1:].reshape(len(like), *counts, TILE, TILE, -1)
    return grid[:, down[:, None], across, rows[:, None], columns].permute(0, 3, 1, 2)


def _starts(patches: int, device: torch.device) -> Tensor:
    """The last tile ends at the edge, so that none is mostly padding."""
    return torch.arange(0, patches - TILE + STEP, STEP, device=device).clamp(max=patches - TILE)


def _owners(patches: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each patch along an axis, the tile that answers for it, and its place there."""
    starts, places = _starts(patches, device), torch.arange(patches, device=device)
    owners = ((places - MARGIN) // STEP).clamp(0, len(starts) - 1)
    return owners, places - starts[owners]
