"""The network as an ONNX graph, for any batch and image size."""

import io

import torch

from cpnet.network.quantised import quantise
from cpnet.threads import without_warnings
from cpnet.weights import Weights

OPSET = 17


def to_onnx(weights: Weights, int8: bool = False) -> bytes:
    """`pixels`, (batch, height, width, 3) uint8 RGB -> `density`, (batch, rows, columns) people per cell."""
    network = weights.network()
    network.fold_normalisation()
    if int8:
        quantise(network, weights.calibration.peaks)
    graph = io.BytesIO()
    axes = {"pixels": {0: "batch", 1: "height", 2: "width"}, "density": {0: "batch", 1: "rows", 2: "columns"}}
    # The tracing exporter warns that it is old, but it takes a second where the new one takes many.
    with without_warnings(), torch.no_grad():
        torch.onnx.export(
            network,
            (torch.zeros(1, 64, 64, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["pixels"],
            output_names=["density"],
            dynamic_axes=axes,
            opset_version=OPSET,
        )
    return graph.getvalue()
