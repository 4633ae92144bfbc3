"""Runs the network with PyTorch: on a GPU, on very large images, and in plain float32 as the reference."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from cpnet.media.pictures import Floats, Pixels
from cpnet.network.strips import forward_in_strips
from cpnet.runtime.backends import WHOLE_PIXELS, Backend
from cpnet.runtime.hardware import best_device, reduced_precision
from cpnet.weights import Weights

GPU_BATCH_PIXELS = 16 * 1024 * 768
RECORD_AFTER_BATCHES = 4
MAX_RECORDINGS = 4
# One for all models: cuDNN's flags are the process's, and only one CUDA graph may be recorded at a time.
_LOCK = threading.Lock()


@cache
def _recorder(gpu: int) -> tuple[torch.cuda.Stream, WeakSet[torch.cuda.CUDAGraph]]:
    """A GPU's graphs, and the one stream that records them: memory is shared only within a stream."""
    return torch.cuda.Stream(gpu), WeakSet()


class TorchBackend:
    """The Backend for GPUs, for extreme sizes and for exact counts."""

    def __init__(self, weights: Weights, exact: bool, device: str | None = None, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._device, self._exact = torch.device(device) if device else best_device(), exact
        self._halved = not exact and weights.quantisation.precision != "float32"
        self._network = weights.network()
        if not exact:
            self._network.fold_normalisation()
            self._network.to(memory_format=torch.channels_last)
        self._network.to(self._device)
        self._batches_seen: Counter[torch.Size] = Counter()
        self._recordings: dict[torch.Size, Callable[[Tensor], Tensor]] = {}

    def in_streams(self, streams: int) -> Backend:
        """Return itself, as its callers take turns."""
        return self

    @torch.inference_mode()
    def __call__(self, images: Sequence[Pixels]) -> list[Floats]:
        """Compute each image's density map."""
        densities: dict[int, Tensor] = {}
        with _LOCK:
            for indices in self._batches(images):
                batch = [images[index] for index in indices]
                on_gpu = self._device.type == "cuda"
                found = (
                    self._on_gpu(batch) if on_gpu else self._forward(torch.tensor(batch[0], device=self._device)[None])
                )
                densities.update(zip(indices, found, strict=True))
            # Only here does a GPU have to catch up.
            return [densities[index].cpu().numpy() for index in range(len(images))]

    def _batches(self, images: Sequence[Pixels]) -> Iterator[list[int]]:
        """A GPU takes images of one size together; padding would change counts."""
        by_shape = defaultdict(list)
        for index, pixels in enumerate(images):
            by_shape[pixels.shape].append(index)
        for (height, width, _), indices in by_shape.items():
            size = max(1, GPU_BATCH_PIXELS // (height * width)) if self._device.type == "cuda" else 1
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    def _forward(self, pixels: Tensor) -> Tensor:
        precision = reduced_precision(self._device) if self._halved else None
        with (
            torch.autocast(self._device.type, precision, enabled=precision is not None, cache_enabled=False),
            # By default a GPU would compute float32 convolutions with a 10-bit mantissa.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=self._halved),
        ):
            whole = pixels.shape[1] * pixels.shape[2] <= WHOLE_PIXELS
            return self._network(pixels) if whole else forward_in_strips(self._network, pixels)

    def _on_gpu(self, batch: list[Pixels]) -> Tensor:
        with torch.cuda.device(self._device):
            pinned = torch.empty(len(batch), *batch[0].shape, dtype=torch.uint8, pin_memory=True)
            np.stack(batch, out=pinned.numpy())
            # On a stream of its own, the copy overlaps the computing of the batch before.
            computing, copying = torch.cuda.current_stream(), torch.cuda.Stream()
            with torch.cuda.stream(copying):
                pixels = pinned.to(self._device, non_blocking=True)
            computing.wait_stream(copying)
            pixels.record_stream(computing)
            self._batches_seen[pixels.shape] += 1
            # Only the few sizes that keep coming are recorded, so mixed sizes cost nothing.
            due = self._batches_seen[pixels.shape] == RECORD_AFTER_BATCHES and len(self._recordings) < MAX_RECORDINGS
            if due and not self._exact and pixels.numel() <= 3 * GPU_BATCH_PIXELS:
                self._recordings[pixels.shape] = self._record(pixels.clone())
            return self._recordings.get(pixels.shape, self._forward)(pixels)

    def _record(self, slot: Tensor) -> Callable[[Tensor], Tensor]:
        """A CUDA graph, which replays the network's hundreds of small kernels as one launch."""
        self._forward(slot)  # A thread's first call sets up cuBLAS and cuDNN, which cannot be recorded.
        graph = torch.cuda.CUDAGraph()
        stream, graphs = _recorder(torch.cuda.current_device())
        # Graphs take turns and their answers are copied at once, so all models' can work in the same memory.
        pool = next((other.pool() for other in graphs), None)
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            density = self._forward(slot)
        graphs.add(graph)

        def replay(pixels: Tensor) -> Tensor:
            slot.copy_(pixels)
            graph.replay()
            return density.clone()

        return replay
