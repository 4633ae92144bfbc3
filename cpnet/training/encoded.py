"""Training behind a frozen front end: each crop goes through it once, and its features are kept on disk."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cpnet.network.model import CPNet
from cpnet.runtime.hardware import one_thread_each, reduced_precision
from cpnet.threads import map_in_threads
from cpnet.training.crops import Crops

log = logging.getLogger(__name__)
LEVELS = 127
LOG_EVERY = 250


class EncodedCrops:
    """The first `count` crops of a training, as the front end's features in 8 bits, with their targets."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder, self._count = folder, count

    def fill(self, network: CPNet, crops: Crops) -> None:
        """Encode the crops that the folder lacks."""
        self._folder.mkdir(parents=True, exist_ok=True)
        precision = reduced_precision(torch.device("cpu"))

        @torch.inference_mode()
        def encode(number: int) -> int:
            pixels, target = crops[number]
            with torch.autocast("cpu", precision, enabled=precision is not None):
                features = network.encode(torch.tensor(pixels)[None])[0].float()
            steps = features.abs().amax((1, 2)).clamp(min=1e-6) / LEVELS
            levels = (features.permute(1, 2, 0) / steps).round().to(torch.int8).contiguous()
            partial = self._path(number).with_suffix(".partial")
            save_file({"levels": levels, "steps": steps, "target": torch.tensor(target)}, partial)
            partial.replace(self._path(number))
            return number

        missing = [number for number in range(self._count) if not self._path(number).exists()]
        with one_thread_each() as threads:
            for number in map_in_threads(encode, missing, threads):
                if number % LOG_EVERY == 0:
                    log.info(f"Encoded {number:,} of {self._count:,} crops")

    def feed(self, shares: Iterator[list[int]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Turn lists of crop numbers into batches. Past the last crop they come round again, in a new order."""
        for numbers in shares:
            stored = [load_file(self._path(self._shuffled(number))) for number in numbers]
            levels, steps, targets = (
                torch.stack([own[key] for own in stored]) for key in ("levels", "steps", "target")
            )
            yield levels.float().mul_(steps[:, None, None]).permute(0, 3, 1, 2), targets

    def _shuffled(self, number: int) -> int:
        lap, place = divmod(number, self._count)
        return int(np.random.default_rng(lap).permutation(self._count)[place])

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.safetensors"


class Decoder(nn.Module):
    """All of a network but its front end: from encoded crops to their density maps."""

    def __init__(self, network: CPNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        """Turn (batch, channels, rows, columns) features into people per cell."""
        return self.network.decode(features)[:, 0]
