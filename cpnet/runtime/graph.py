"""The network as an ONNX graph, for any batch and image size."""

import io

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpnet.network import CPNet
from cpnet.network.quantised import quantise
from cpnet.threads import without_warnings
from cpnet.weights import Weights

OPSET = 17


def to_onnx(weights: Weights, int8: bool = False, standalone: bool = False) -> bytes:
    """`pixels`, (batch, height, width, 3) uint8 RGB -> `density`, (batch, rows, columns) people per cell.

    A `standalone` graph enlarges small frames itself, as a Counter would.
    """
    network = weights.network()
    network.fold_normalisation()
    if int8:
        quantise(network, weights.calibration.peaks, weights.calibration.means)
    graph = io.BytesIO()
    axes = {"pixels": {0: "batch", 1: "height", 2: "width"}, "density": {0: "batch", 1: "rows", 2: "columns"}}
    # The tracing exporter warns that it is old, but it takes a second where the new one takes many.
    with without_warnings(), torch.no_grad():
        torch.onnx.export(
            _Enlarging(network) if standalone and weights.architecture.doubles_up_to_px else network,
            (torch.zeros(1, 64, 64, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["pixels"],
            output_names=["density"],
            dynamic_axes=axes,
            opset_version=OPSET,
        )
    return graph.getvalue()


class _Enlarging(nn.Module):
    def __init__(self, network: CPNet) -> None:
        super().__init__()
        self.network = network.eval()
        self.training = False
        # Tracing would keep only one branch of each.
        self.enlarge, self.pool = torch.jit.script(_enlarge), torch.jit.script(_pool)

    def forward(self, pixels: Tensor) -> Tensor:
        limit = self.network.architecture.doubles_up_to_px
        density: Tensor = self.pool(self.network(self.enlarge(pixels, limit)), pixels, limit)
        return density


def _enlarge(pixels: Tensor, limit: int) -> Tensor:
    planes, side = pixels.permute(0, 3, 1, 2).float(), max(pixels.shape[1], pixels.shape[2])
    if 2 * side <= limit:
        planes = F.interpolate(planes, scale_factor=3.0, mode="bilinear", align_corners=False)
    elif side <= limit:
        planes = F.interpolate(planes, scale_factor=2.0, mode="bilinear", align_corners=False)
    return planes.permute(0, 2, 3, 1)


def _pool(density: Tensor, pixels: Tensor, limit: int) -> Tensor:
    planes, side = density.unsqueeze(1), max(pixels.shape[1], pixels.shape[2])
    if 2 * side <= limit:
        planes = 9 * F.avg_pool2d(F.pad(planes, (0, 2, 0, 2)), 3, 3)
    elif side <= limit:
        planes = 4 * F.avg_pool2d(F.pad(planes, (0, 1, 0, 1)), 2, 2)
    return planes.flatten(1, 2)
