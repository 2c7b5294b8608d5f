"""Select PyTorch's device, data type and thread count."""

import ctypes
import platform
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tellapart.errors import ConfigError
from tellapart.utils.concurrency import get_thread_limit

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def _has_cuda() -> bool:
    """Return whether there is a GPU whose compute capability this PyTorch build supports."""
    if not torch.cuda.is_available():
        return False
    capabilities = map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(capabilities, default=0)


def select_device(name: str | None) -> torch.device:
    """Return the device `name`, or by default the first available of cuda, mps and cpu."""
    available: dict[str, Callable[[], bool]] = {
        "cuda": _has_cuda,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name is None:
        return torch.device(next(kind for kind, check in available.items() if check()))
    if name not in available:
        raise ConfigError(f"Unknown device '{name}'. Use {', '.join(available)}.")
    if not available[name]():
        raise ConfigError(f"This machine, or this build of PyTorch, has no {name} device.")
    return torch.device(name)


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return a 16-bit type if `device` has it natively, since emulation is slower than float32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16 if torch.cuda.get_device_capability()[0] >= 7 else torch.float32
    is_native = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if is_native and device.type == "cpu" else torch.float32


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Cap PyTorch's thread count at the CPU quota. The Numba kernels use the same count."""
    thread_count = torch.get_num_threads()
    thread_limit = get_thread_limit()
    if thread_limit is None or thread_count <= thread_limit:
        yield
        return
    torch.set_num_threads(thread_limit)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def keep_freed_memory() -> None:
    """Make glibc keep large freed buffers, which would otherwise page-fault on every step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The largest value that glibc accepts before 2.35.
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def to_device(array: Any, device: torch.device) -> Tensor:
    """Copy `array` to `device`, asynchronously on CUDA. MPS could read it after it is freed."""
    return torch.as_tensor(array).to(device, non_blocking=device.type == "cuda")
