"""Records one pass through a network as ONNX nodes.

torch's own exporter reasons about every size symbolically, which takes over twenty seconds for these networks. Each
machine would pay that on its first count, and each training several times. This takes under a second.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cpnet.runtime.operators import Graph
from cpnet.runtime.transformer_operators import TransformerOperators

# Computed ahead, the weights would arrive as floats, and no runtime would multiply them as integers.
ALWAYS_RECORDED = (torch.fake_quantize_per_channel_affine,)


def trace(network: nn.Module, example: Tensor, graph: Graph, source: str) -> str:
    """Append the network to `graph`, with the value `source` as its input, and return the name of its output."""
    recorder = _Recorder(graph, {example: source})
    with torch.no_grad(), recorder:
        output = network(example)
    return recorder.names[output]


class _Recorder(TorchFunctionMode):
    def __init__(self, graph: Graph, names: dict[Tensor, str]) -> None:
        super().__init__()
        self._graph, self._operators = graph, TransformerOperators(graph)
        self.names = names
        """Of the tensors that the graph computes. All others are constants."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        is_the_same_at_any_size = func.__name__ == "__get__" and isinstance(result, bool | torch.dtype | torch.device)
        if is_the_same_at_any_size or not (func in ALWAYS_RECORDED or self._is_computed([args, [*kwargs.values()]])):
            return result
        # That includes reading a shape, which would fix the example's size in the graph.
        if not (operator := getattr(self._operators, func.__name__, None)):
            raise NotImplementedError(f"{torch.overrides.resolve_name(func)} has no ONNX form in Operators")
        outputs = operator(*self._named(args), **{key: self._named(value) for key, value in kwargs.items()})
        self.names.update({result: outputs} if isinstance(result, Tensor) else zip(result, outputs, strict=True))
        return result

    def _is_computed(self, argument: Any) -> bool:
        if isinstance(argument, list | tuple):
            return any(map(self._is_computed, argument))
        return isinstance(argument, Tensor) and argument in self.names

    def _named(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._named, argument))
        if isinstance(argument, Tensor):
            return self.names.get(argument) or self._graph.value(argument.numpy(force=True))
        return argument
