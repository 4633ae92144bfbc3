"""Finds the lowest precision at which a trained model still counts as it does in float32."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from cpnet.examples import Example
from cpnet.network.dino import Adapted, Block
from cpnet.network.int8 import heavy_convolutions, quantise
from cpnet.runtime.backends import choose_backend
from cpnet.runtime.enlarging import enlarged
from cpnet.runtime.hardware import best_device, has_bfloat16, has_gpu, has_vnni
from cpnet.weights import Quantisation, Weights

MIN_IMAGES = 16
MAX_IMAGES = {"vgg16": 16, "mobilenetv4": 64, "dinov2": 16}
DENSE_CROWD = 500
FLOAT32 = Quantisation("float32")
MEAN_TOLERANCE, WORST_TOLERANCE, MAE_TOLERANCE = 0.01, 0.03, 0.01
SMALL_CROWD = 1 / WORST_TOLERANCE
Inputs = dict[str, list[Tensor]]
"""By convolution and then by image, two rows: each input channel's largest magnitude, and its mean."""


def choose_quantisation(
    weights: Weights, validation: Sequence[Example], training: Sequence[Example] = (), initial: Quantisation = FLOAT32
) -> Quantisation:
    """Find the lowest precision that keeps the tolerance.

    Training images make up the number where few validate. `initial` is that of the model it started from.
    """
    examples = _spread(validation, MAX_IMAGES[weights.architecture.front])
    examples += _spread(training, max(0, MIN_IMAGES - len(examples)))
    images = [enlarged(e.seen()[0], weights.architecture.enlargement(e.width, e.height)) for e in examples]
    # Some images do not set the ranges, so that clipping can show. Stretched ones stand for brighter days.
    stretched = [np.asarray(ImageOps.equalize(Image.fromarray(pixels))) for pixels in images[::4]]
    inputs: Inputs = defaultdict(list)
    exact = [0.0] * len(images)
    exact[::2] = simulated_counts(weights, images[::2] + stretched, FLOAT32, inputs)[: len(images[::2])]
    exact[1::2] = simulated_counts(weights, images[1::2], FLOAT32)
    labelled = [example.count for example in examples]
    # Ranges from quiet days alone would clip on the crowded one, and no image here could show it.
    knows_crowds = initial.peaks or max(labelled[::2]) >= DENSE_CROWD
    for candidate in [_int8(inputs, initial)] * bool(inputs and knows_crowds) + [Quantisation("bfloat16")]:
        if has_vnni() and has_bfloat16() and not has_gpu():
            densities = choose_backend(replace(weights, quantisation=candidate), False, "cpu", None)(images)
            counts = [float(density.sum(dtype=np.float64)) for density in densities]
        else:
            counts = simulated_counts(weights, images, candidate)
        if candidate.precision == "int8":
            gain = float(np.median(np.add(exact[::2], 1) / np.add(counts[::2], 1)))
            candidate, counts = replace(candidate, gain=gain), [gain * count for count in counts]
        if abs(candidate.gain - 1) < WORST_TOLERANCE and within_tolerance(counts, exact, labelled):
            return candidate
    return FLOAT32


def _int8(inputs: Inputs, initial: Quantisation) -> Quantisation:
    peaks, means = {}, {}
    for name, seen in inputs.items():
        own_peaks, own_means = torch.stack(seen, dim=1)
        widest = own_peaks.amax(0)
        peaks[name] = _brief(widest.maximum(widest.new_tensor(initial.peaks.get(name, 0))))
        means[name] = _brief(own_means.mean(0))
    return Quantisation("int8", peaks, means)


def _brief(values: Tensor) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]


def within_tolerance(counts: Sequence[float], exact: Sequence[float], labelled: Sequence[int]) -> bool:
    """Tell whether counts are within 1% on average and 3% or one person each, with an MAE at most 1% worse."""
    differences = np.abs(np.subtract(counts, exact))
    mae, exact_mae = (np.abs(np.subtract(own, labelled)).mean() for own in (counts, exact))
    return bool(
        np.mean(differences / np.maximum(exact, 1)) <= MEAN_TOLERANCE
        and np.all(differences <= WORST_TOLERANCE * np.maximum(exact, SMALL_CROWD))
        and mae <= (1 + MAE_TOLERANCE) * exact_mae
    )


def _spread(examples: Sequence[Example], number: int) -> list[Example]:
    """From the densest crowd to the thinnest."""
    ranked = sorted(examples, key=lambda example: -example.count)
    return [ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, min(number, len(ranked)))]


@torch.inference_mode()
def simulated_counts(
    weights: Weights, images: Sequence[np.ndarray], quantisation: Quantisation, inputs: Inputs | None = None
) -> list[float]:
    """Count with the quantisation's rounding done in float32, on any hardware. It fills in `inputs`."""
    device = best_device()
    network = weights.network().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.fold_normalisation()
    for name, layer in heavy_convolutions(network).items():
        if inputs is not None:
            layer.register_forward_pre_hook(lambda _, given, seen=inputs[name]: seen.append(_channels(given[0])))
    if quantisation.precision == "int8":
        quantise(network, quantisation.peaks, quantisation.means)
    for layer in network.modules() if quantisation.precision != "float32" else ():
        if isinstance(layer, nn.Conv2d | Adapted):
            layer.weight.copy_(layer.weight.bfloat16())
        if isinstance(layer, nn.Conv2d | Adapted | Block):
            layer.register_forward_hook(lambda _, __, output: output.bfloat16().float())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return [float(network(torch.tensor(pixels, device=device)[None]).sum()) for pixels in images]


def _channels(features: Tensor) -> Tensor:
    cells = features.permute(0, 2, 3, 1).flatten(0, 2)
    return torch.stack([cells.abs().amax(0), cells.mean(0)])
