"""Distillation of features. Labels say only where heads are; a teacher's features also say what the rest is."""

from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpnet.network.dino import TAPS
from cpnet.network.model import CPNet
from cpnet.network.tiles import PATCH_PX, TILE

# By front end, the student's layers that see far enough to tell what a thing is.
HINTED = {"mobilenetv4": ("front.blocks.2", "front.blocks.3"), "vgg16": ("stage4.1", "stage4.2")}
RIDGE = 1e-3


class Hints:
    """Holds a student's inner features to those of a teacher on DINOv2, which sees each crop as one tile."""

    def __init__(self, student: CPNet, teacher: CPNet) -> None:
        self._layers = [student.get_submodule(name) for name in HINTED[student.architecture.front]]
        teacher.fold_normalisation()
        self._teacher = teacher.to(student.mean.device).requires_grad_(False)

    def follow(self, student: nn.Module, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the student's densities, and the share of the teacher's features that its own leave unexplained."""
        features: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: features.append(output)))
            densities = student(pixels)
        with torch.no_grad():
            tile = F.interpolate(pixels.permute(0, 3, 1, 2).float(), TILE * PATCH_PX, mode="bilinear", antialias=True)
            deepest = self._teacher.encode(tile.permute(0, 2, 3, 1)).chunk(TAPS, dim=1)[-1].float()
        with torch.autocast(pixels.device.type, enabled=False):
            own = torch.cat([F.interpolate(layer.float(), TILE, mode="bilinear") for layer in features], dim=1)
            return densities, unexplained(own, deepest)


def unexplained(features: Tensor, wanted: Tensor) -> Tensor:
    """The share of `wanted`'s variance that the best linear map of `features` misses. Both are (batch, C, H, W).

    That map is solved for in each batch, so nothing more has to be trained or saved.
    """
    given, wanted = _standardised(features), _standardised(wanted)
    with torch.no_grad():
        products = given.T @ given + RIDGE * len(given) * torch.eye(given.shape[1], device=given.device)
        best = torch.linalg.solve_ex(products, given.T @ wanted).result
    return F.mse_loss(given @ best, wanted)


def _standardised(maps: Tensor) -> Tensor:
    # What all crops share at a place tells only the place, which a counter should not learn.
    rows = (maps - maps.mean(dim=0)).permute(0, 2, 3, 1).flatten(0, 2)
    return rows * torch.rsqrt(rows.square().mean(dim=0) + 1e-6)
