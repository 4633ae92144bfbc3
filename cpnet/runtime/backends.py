"""Back ends, which run a model on pixels, and the choice of one for the hardware."""

from collections.abc import Sequence
from typing import Protocol

from cpnet.media.pictures import DEFAULT_MAX_SIDE, Floats, Pixels
from cpnet.runtime.hardware import has_gpu
from cpnet.weights import Weights

WHOLE_PIXELS = 2 * DEFAULT_MAX_SIDE**2
"""Larger images, which only a raised size cap lets through, are computed in strips."""


class Backend(Protocol):
    """Computes density maps with one model. It may be called from several threads at once."""

    def __call__(self, images: Sequence[Pixels]) -> list[Floats]:
        """Turn each image's (H, W, 3) pixels into (ceil(H/4), ceil(W/4)) people per cell."""
        ...

    def in_streams(self, streams: int) -> "Backend":
        """The same model, tuned for that many callers at once."""
        ...


def choose_backend(weights: Weights, exact: bool, device: str | None, threads: int | None) -> Backend:
    """Load the model into PyTorch if it is to be exact or on a GPU, and otherwise into OpenVINO."""
    if exact or (device != "cpu" if device else has_gpu()):
        from cpnet.runtime.pytorch import TorchBackend

        return TorchBackend(weights, exact, device, threads)
    from cpnet.runtime.openvino import OpenVinoBackend

    return OpenVinoBackend(weights, threads)
