"""What the machine can do, and how to get the most from it."""

import ctypes
import platform

import torch

GLIBC_TRIM_THRESHOLD, GLIBC_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 2**30


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def reduced_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes natively, if any. Emulated ones are slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def keep_freed_memory() -> None:
    """Let glibc reuse feature maps' memory; by default it unmaps each one and faults the pages in again.

    This affects the whole process, so only cpnet's own processes call it.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in (GLIBC_TRIM_THRESHOLD, GLIBC_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, KEPT_BYTES)
