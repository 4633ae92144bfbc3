"""Runs the network on a CPU with OpenVINO, in the lowest precision that the model and the processor allow."""

import threading
from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from cpnet.media.pictures import Floats, Pixels
from cpnet.runtime.backends import WHOLE_PIXELS, Backend
from cpnet.runtime.cache import converted
from cpnet.runtime.hardware import cores, has_bfloat16, has_vnni
from cpnet.scoped import with_variables
from cpnet.weights import Weights

with with_variables({"OPENVINO_TELEMETRY_OPTOUT": "1"}):  # It would report its own import.
    import openvino

# OpenVINO refuses to pool a map that is smaller than the kernel.
MIN_SIDE = 32


class OpenVinoBackend:
    """The Backend for CPUs."""

    def __init__(self, weights: Weights, threads: int | None = None) -> None:
        self._weights, self._threads, self._streams = weights, threads or cores(), 1
        quantisation = weights.quantisation
        self._int8 = quantisation.precision == "int8" and has_vnni()
        self._gain = np.float32(quantisation.gain if self._int8 else 1)
        self._arithmetic = {
            "INFERENCE_PRECISION_HINT": "bf16" if quantisation.precision != "float32" and has_bfloat16() else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        self._core = core = openvino.Core()
        processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        identity = (quantisation, self._int8, self._arithmetic, processor, openvino.__version__)
        self._compiled = converted(weights.content + repr(identity).encode(), self._compile)
        self._model: openvino.CompiledModel | None = None
        self._own = threading.local()
        self._lock = threading.Lock()

    def in_streams(self, streams: int) -> Backend:
        """Share the compiled model with a back end that is tuned for that many callers at once."""
        shared = copy(self)
        shared._streams, shared._model, shared._own = streams, None, threading.local()
        return shared

    def __call__(self, images: Sequence[Pixels]) -> list[Floats]:
        """Compute each image's density map."""
        return [self._density(pixels) for pixels in images]

    def _density(self, pixels: Pixels) -> Floats:
        if pixels.size > 3 * WHOLE_PIXELS or min(pixels.shape[:2]) < MIN_SIDE:
            return self._for_extreme_sizes([pixels])[0]
        if not hasattr(self._own, "request"):
            with self._lock:
                self._model = self._model or self._imported()
                self._own.request = self._model.create_infer_request()
        request = self._own.request
        batch = np.require(pixels[None], requirements=["C", "W"])  # The request does not keep it alive.
        request.set_input_tensor(openvino.Tensor(batch, shared_memory=True))
        request.infer()
        # OpenVINO's softplus is an approximation that dips below zero.
        return np.asarray(self._gain * np.maximum(request.get_output_tensor().data[0], 0))

    def _imported(self) -> openvino.CompiledModel:
        layout = {
            "INFERENCE_NUM_THREADS": self._threads,
            "NUM_STREAMS": self._streams,
            # Several workers on one machine would all be pinned to its first cores.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        return self._core.import_model(self._compiled, "CPU", self._arithmetic | layout)

    def _compile(self) -> bytes:
        """One compilation takes every image size."""
        from cpnet.runtime.graph import to_onnx

        model = self._core.read_model(to_onnx(self._weights, self._int8))
        return bytes(self._core.compile_model(model, "CPU", self._arithmetic).export_model().getvalue())

    @cached_property
    def _for_extreme_sizes(self) -> Backend:
        from cpnet.runtime.pytorch import TorchBackend

        return TorchBackend(self._weights, exact=False, device="cpu")
