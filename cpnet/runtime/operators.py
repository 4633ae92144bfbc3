"""The ONNX form of each torch function that the networks call. Tensors arrive as the names of graph values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cpnet.maps.grid import STRIDE

type Sides = int | Sequence[int]


class Graph:
    """The nodes and constants of an ONNX graph that is being built."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def value(self, operand: Any) -> str:
        """Name an operand, storing it as a constant unless it is a name already. None is an input left out."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.constants.append(numpy_helper.from_array(np.asarray(operand), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, list(map(self.value, operands)), [name], name, **attributes))
        return name


class Operators:
    """Appends nodes to a graph. Each method has the name and the arguments of the function that it stands for."""

    def __init__(self, graph: Graph) -> None:
        self._node = graph.node

    def add(self, first: str, second: str) -> str:
        """Add two values."""
        return self._node("Add", first, second)

    def sub(self, first: str, second: str) -> str:
        """Subtract, in float32, to which torch promotes the uint8 pixels."""
        return self._node("Sub", self.float(first), second)

    def mul(self, first: str, second: str) -> str:
        """Multiply two values."""
        return self._node("Mul", first, second)

    def div(self, first: str, second: Any) -> str:
        """Divide by a value or a number."""
        return self._node("Div", first, second if isinstance(second, str) else np.float32(second))

    def relu(self, features: str, inplace: bool = False) -> str:
        """Clip at zero; a graph has nothing in place."""
        return self._node("Relu", features)

    def sigmoid(self, features: str) -> str:
        """Squash into (0, 1)."""
        return self._node("Sigmoid", features)

    def softplus(self, features: str) -> str:
        """Apply softplus, with torch's default slope."""
        return self._node("Softplus", features)

    def linear(self, features: str, weight: str, bias: str) -> str:
        """Apply a dense layer along the last axis."""
        return self._node("Add", self._node("MatMul", features, self._node("Transpose", weight)), bias)

    def conv2d(
        self,
        features: str,
        weight: str,
        bias: str | None = None,
        stride: Sides = 1,
        padding: Sides = 0,
        dilation: Sides = 1,
        groups: int = 1,
    ) -> str:
        """Convolve, padding both ends of each axis alike."""
        return self._node("Conv", features, weight, bias, group=groups, **_window(stride, padding, dilation))

    def max_pool2d(
        self,
        features: str,
        kernel: Sides,
        *,
        stride: Sides | None,
        ceil_mode: bool,
        return_indices: bool,
        **spacing: Sides,
    ) -> str:
        """Take each window's maximum."""
        window = _window(stride or kernel, **spacing)
        return self._node("MaxPool", features, kernel_shape=_pair(kernel), ceil_mode=ceil_mode, **window)

    def channel_means(self, features: str) -> str:
        """Average each channel over the image."""
        return self._node("Flatten", self._node("GlobalAveragePool", features))

    def enlarge(self, features: str, factor: int, like: str) -> str:
        """Upsample bilinearly, and crop to the size that `like` has when the graph runs."""
        if factor == 1:
            return features
        enlarged = self._node("Resize", features, None, np.array([1, 1, factor, factor], np.float32), mode="linear")
        return self.cropped(enlarged, like)

    def cropped(self, features: str, like: str) -> str:
        """Crop to the size that `like` has when the graph runs."""
        return self._node("Slice", features, [0, 0], self._node("Shape", like, start=2), [2, 3])

    def trimmed(self, density: str, like: str) -> str:
        """Crop a density to the cells of the pixels `like`, whatever their size."""
        cells = self._node("Div", self._node("Add", self._node("Shape", like, start=1, end=3), STRIDE - 1), STRIDE)
        return self._node("Slice", self._node("Squeeze", density, [1]), [0, 0], cells, [1, 2])

    def pixel_shuffle(self, features: str, factor: int) -> str:
        """Move channels into space, in torch's order."""
        return self._node("DepthToSpace", features, blocksize=factor, mode="CRD")

    def permute(self, features: str, *axes: int) -> str:
        """Reorder the axes."""
        return self._node("Transpose", features, perm=axes)

    def unsqueeze(self, features: str, axis: int) -> str:
        """Insert an axis."""
        return self._node("Unsqueeze", features, [axis])

    def cat(self, parts: Sequence[str], dim: int) -> str:
        """Join along an axis."""
        return self._node("Concat", *parts, axis=dim)

    def split(self, features: str, sizes: Sequence[int], dim: int) -> list[str]:
        """Cut along an axis, into parts of these sizes."""
        ends = np.cumsum(sizes)
        return [self._node("Slice", features, [end - n], [end], [dim]) for end, n in zip(ends, sizes, strict=True)]

    def fake_quantize_per_tensor_affine(self, features: str, step: float, zero: int, low: int, high: int) -> str:
        """Round features to 8 bits and back, which a runtime fuses with the next convolution."""
        return self._rounded(features, np.float32(step), _integers(low, high)(zero))

    def fake_quantize_per_channel_affine(
        self, weight: str, steps: str, zeros: str, axis: int, low: int, high: int
    ) -> str:
        """Round weights to 8 bits and back, with a step for each filter."""
        integers = helper.np_dtype_to_tensor_dtype(np.dtype(_integers(low, high)))
        return self._rounded(weight, steps, self._node("Cast", zeros, to=integers), axis=axis)

    def _rounded(self, values: str, *scale: Any, **axis: int) -> str:
        return self._node("DequantizeLinear", self._node("QuantizeLinear", values, *scale, **axis), *scale, **axis)

    def type_as(self, features: str, like: str) -> str:
        """Do nothing, as past the pixels every value is float32."""
        return features

    def float(self, features: str) -> str:
        """Cast to float32."""
        return self._node("Cast", features, to=TensorProto.FLOAT)


def _integers(low: int, high: int) -> Any:
    return {(0, 255): np.uint8, (-128, 127): np.int8}[low, high]


def _window(stride: Sides, padding: Sides, dilation: Sides) -> dict[str, list[int]]:
    return {"strides": _pair(stride), "pads": 2 * _pair(padding), "dilations": _pair(dilation)}


def _pair(sides: Sides) -> list[int]:
    return [sides, sides] if isinstance(sides, int) else list(sides)
