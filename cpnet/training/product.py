"""From a finished training to a weights file."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from cpnet.architecture import Architecture
from cpnet.examples import Example
from cpnet.runtime.calibration import FLOAT32, calibrate
from cpnet.weights import Weights, encode_weights, parse_weights


def weights_file(
    tensors: Mapping[str, Tensor],
    architecture: Architecture,
    max_side: int,
    history: dict[str, Any],
    splits: tuple[Sequence[Example], Sequence[Example]],
    initial: Weights | None = None,
) -> bytes:
    """Calibrated on the training and validation `splits`, and with a record of every image that it has seen."""
    training, validation = splits
    seen = {example.digest for example in (*training, *validation)} | (initial.seen_images if initial else set())
    described = (tensors, architecture, max_side, history | {"seen_images": sorted(seen)})
    trained = parse_weights(encode_weights(*described), "the trained model")
    calibration = calibrate(trained, validation, training, initial.calibration if initial else FLOAT32)
    return encode_weights(*described, calibration)
