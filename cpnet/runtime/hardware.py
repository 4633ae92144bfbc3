"""What the machine can do, and how to get the most from it. Only the functions that need torch import it."""

import ctypes
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cpnet.errors import describe
from cpnet.settings import wanted_device

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)
NO_GPU = "torch finds no GPU"
GLIBC_TRIM_THRESHOLD, GLIBC_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 2**30
GPU_DRIVERS = ("libcuda.so.1", "nvcuda.dll")


def has_gpu() -> bool:
    """Tell whether a GPU is to be used. Without a driver, torch is not imported to ask."""
    return wanted_device() != "cpu" and _has_usable_gpu()


@cache
def _has_usable_gpu() -> bool:
    if not (any(map(_loads, GPU_DRIVERS)) or os.path.exists("/dev/kfd")):
        return False
    # Images for GPUs carry the driver's library onto machines that have none.
    if (fault := gpu_fault()) and fault != NO_GPU:
        log.warning(f"Notice: the CPU is used, as the GPU cannot be: {fault}")
    return not fault


def gpu_fault() -> str | None:
    """Say why torch cannot compute on a GPU, if so. One that is too old for its build is listed all the same."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            if not torch.cuda.is_available():
                return describe(said[0].message) if said else NO_GPU  # type: ignore[arg-type]
            ones = torch.ones(1, 1, 3, 3, device="cuda")
            torch.conv2d(ones, ones).item()
        except Exception as error:
            # One that is full is busy, not unfit.
            return None if "out of memory" in str(error) else str(error).partition("\n")[0]
    return None


def _loads(library: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(library))
    return False


def best_device() -> "torch.device":
    """Return the GPU if one is to be used, else the CPU."""
    import torch

    return torch.device("cuda" if has_gpu() else "cpu")


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_thread_each() -> Iterator[int]:
    """Keep each torch operation on its caller's thread, and give the number of threads that torch had."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@cache
def cpu_features() -> frozenset[str]:
    """Return the processor's flags, or none off Linux."""
    with suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def has_vnni() -> bool:
    """Tell whether the processor can sum 8-bit products without saturating."""
    return bool(cpu_features() & {"avx512_vnni", "avx_vnni"})


def has_bfloat16() -> bool:
    """Tell whether the processor computes bfloat16 natively."""
    return "avx512_bf16" in cpu_features()


def reduced_precision(device: "torch.device") -> "torch.dtype | None":
    """The 16-bit type that the device computes natively, if any. Emulated ones are slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if has_bfloat16() else None


def keep_freed_memory() -> None:
    """Let glibc reuse feature maps' memory; by default it unmaps each one and faults the pages in again.

    This affects the whole process, so only cpnet's own processes call it.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in (GLIBC_TRIM_THRESHOLD, GLIBC_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, KEPT_BYTES)
