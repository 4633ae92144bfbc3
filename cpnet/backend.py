"""Runs the network with PyTorch: tuned for the hardware, or plain as the reference."""

import numpy as np
import torch
from numpy.typing import NDArray

from cpnet.hardware import best_device, reduced_precision
from cpnet.images import Pixels
from cpnet.network.frontend import InStrips
from cpnet.weights import Weights


class TorchBackend:
    def __init__(self, weights: Weights, exact: bool, device: str | None = None) -> None:
        self.device = torch.device(device) if device else best_device()
        self.exact = exact
        self.precision = None if exact else reduced_precision(self.device)
        self.network = weights.network()
        if not exact:
            self.network.fold_normalisation()
            if self.device.type == "cpu":
                self.network.add_module("front", InStrips(self.network.front))
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.to(self.device)

    def __call__(self, batch: Pixels) -> NDArray[np.float32]:
        """(n, H, W, 3) pixels -> (n, ceil(H/4), ceil(W/4)) people per cell."""
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, self.precision, enabled=self.precision is not None),
            # By default a GPU would compute float32 convolutions with a 10-bit mantissa.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=not self.exact),
        ):
            densities: NDArray[np.float32] = self.network(torch.from_numpy(batch).to(self.device)).cpu().numpy()
        return densities
