"""Wide 3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), with a quarter of the multiplications.

Only for float32, as the transforms magnify rounding.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# With fewer pairs of channels, the transforms cost what the products save.
MIN_CHANNEL_PAIRS = 64 * 128
SIDE, REACH = 4, 6


def _in_two_dimensions(*rows: list[float]) -> Tensor:
    return torch.kron(matrix := torch.tensor(rows, dtype=torch.float32), matrix)


# Polynomials are evaluated at these points and at infinity.
_POINTS = (0, 1, -1, 2, -2)
_OF_INPUTS = _in_two_dimensions(
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
)
_OF_KERNELS = _in_two_dimensions(
    *([x**n / divisor for n in range(3)] for x, divisor in zip(_POINTS, (4, -6, -6, 24, 24), strict=True)), [0, 0, 1]
)
_OF_OUTPUTS = _in_two_dimensions(*([*(x**n for x in _POINTS), n == SIDE - 1] for n in range(SIDE)))


class Winograd(TorchFunctionMode):
    """Within it, the convolutions that gain are computed so, and later their gradients."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return (_conv2d if function is F.conv2d else function)(*arguments, **options or {})


def _conv2d(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    is_wide = groups == 1 and weight.shape[2:] == (3, 3) and weight[..., 0, 0].numel() >= MIN_CHANNEL_PAIRS
    if not (is_wide and stride == (1, 1) and padding == dilation == dilation[::-1]):
        return F.conv2d(features, weight, bias, stride, padding, dilation, groups)
    result: Tensor = _Convolve.apply(features, weight, dilation[0])
    return result.clone() if bias is None else result + bias[:, None, None]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, dilation: int) -> Tensor:
        context.save_for_backward(inputs := _transformed(features, _OF_INPUTS, dilation), weight)
        context.dilation = dilation
        return _convolved(inputs, weight, like=features)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (gradient,), (inputs, weight) = gradients, context.saved_tensors
        of_features = of_weight = None
        if context.needs_input_grad[0]:
            reversed_weight = weight.flip(2, 3).transpose(0, 1)
            of_features = _convolved(_transformed(gradient, _OF_INPUTS, context.dilation), reversed_weight, gradient)
        if context.needs_input_grad[1]:
            products = _transformed(gradient, _OF_OUTPUTS.T, context.dilation).flatten(1, -2).mT @ inputs.flatten(1, -2)
            taps = (_OF_KERNELS.T @ products.flatten(1)).view(3, 3, *weight.shape[:2])
            of_weight = torch.empty_like(weight).copy_(taps.permute(2, 3, 0, 1))
        return of_features, of_weight, None


def _transformed(maps: Tensor, matrix: Tensor, dilation: int) -> Tensor:
    """(36, batch, rows, dilation, columns, dilation, channels): a dilation interleaves separate grids of tiles."""
    side = REACH if matrix.shape[1] == REACH**2 else SIDE
    margin, (below, right) = dilation * (side - SIDE) // 2, (-size % (SIDE * dilation) for size in maps.shape[2:])
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, margin, margin + right, margin, margin + below))
    grids = padded.unflatten(2, (-1, dilation)).unflatten(1, (-1, dilation))
    windows = grids.unfold(1, side, SIDE).unfold(3, side, SIDE).movedim((-2, -1), (0, 1))
    return torch.mm(matrix, windows.reshape(side**2, -1)).view(-1, *windows.shape[2:])


def _convolved(inputs: Tensor, weight: Tensor, like: Tensor) -> Tensor:
    kernels = (_OF_KERNELS @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])
    tiles = (_OF_OUTPUTS @ (inputs.flatten(1, -2) @ kernels.mT).flatten(1)).view(SIDE, SIDE, *inputs.shape[1:-1], -1)
    maps = tiles.permute(2, 3, 0, 4, 5, 1, 6, 7).contiguous().flatten(4, 6).flatten(1, 3)
    return torch.permute(maps[:, : like.shape[2], : like.shape[3]], (0, 3, 1, 2))
