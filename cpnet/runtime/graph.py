"""The network as an ONNX graph, for any batch and image size."""

import numpy as np
import torch
from onnx import TensorProto, helper

from cpnet.network.int8 import quantise
from cpnet.runtime.operators import Graph
from cpnet.runtime.tracing import trace
from cpnet.weights import Weights

OPSET = 17


def to_onnx(weights: Weights, int8: bool = False, standalone: bool = False) -> bytes:
    """Convert a model: `pixels`, (batch, height, width, 3) uint8 RGB -> `density`, (batch, rows, columns) people.

    A `standalone` graph enlarges small frames itself, as a Counter would.
    """
    network = weights.network()
    network.fold_normalisation()
    if int8:
        quantise(network, weights.quantisation.peaks, weights.quantisation.means)
    graph, example = Graph(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    if standalone and weights.architecture.doubles_up_to_px:
        factor = _enlargement(graph, "pixels", weights.architecture.enlargement_limits_px)
        density = _pooled(graph, trace(network, example, graph, _enlarged(graph, "pixels", factor)), factor)
    else:
        density = trace(network, example, graph, "pixels")
    nodes = [*graph.nodes, helper.make_node("Identity", [density], ["density"])]
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", "height", "width", 3])]
    outputs = [helper.make_tensor_value_info("density", TensorProto.FLOAT, ["batch", "rows", "columns"])]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "cpnet", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="cpnet",
    )
    return bytes(model.SerializeToString())


def _enlargement(graph: Graph, pixels: str, limits_px: tuple[int, ...]) -> str:
    side = graph.node("ReduceMax", graph.node("Shape", pixels, start=1, end=3))
    is_within = graph.node("Cast", graph.node("LessOrEqual", side, limits_px), to=TensorProto.INT64)
    return graph.node("Add", graph.node("ReduceSum", is_within), 1)


def _enlarged(graph: Graph, pixels: str, factor: str) -> str:
    # Runtimes resize fastest with the channels first.
    planes = graph.node("Cast", graph.node("Transpose", pixels, perm=(0, 3, 1, 2)), to=TensorProto.FLOAT)
    scales = graph.node("Cast", graph.node("Concat", [1, 1], factor, factor, axis=0), to=TensorProto.FLOAT)
    return graph.node("Transpose", graph.node("Resize", planes, None, scales, mode="linear"), perm=(0, 2, 3, 1))


def _pooled(graph: Graph, density: str, factor: str) -> str:
    """Sums of `factor` by `factor` cells."""
    shape = graph.node("Shape", density, start=1)
    spare = graph.node("Mod", graph.node("Neg", shape), factor)
    padded = graph.node("Pad", density, graph.node("Concat", np.zeros(4, np.int64), spare, axis=0))
    rows = graph.node("Div", graph.node("Shape", padded, start=1, end=2), factor)
    blocks = graph.node("Reshape", padded, graph.node("Concat", [0], rows, factor, [-1], factor, axis=0))
    return graph.node("ReduceSum", blocks, [2, 4], keepdims=0)
