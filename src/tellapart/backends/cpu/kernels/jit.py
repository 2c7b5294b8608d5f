"""Numba decorators, and the partitioning of images into workers and channels into chunks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy.typing as npt

from tellapart.backends.cpu.kernels.cache import KernelCache
from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.simd import get_lane_indices, load, select_less, splat, store

Array = npt.NDArray[Any]


_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Callable from kernels only. Without `_nrt`, threads do not contend for arrays' reference counts.
jit_helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)
jit_inline = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, forceinline=True)


def _enable_cache(compiled: Any) -> Callable[..., None]:
    with suppress(RuntimeError):  # Numba found no writable cache directory.
        compiled._cache = KernelCache(compiled.py_func)
    return compiled


def jit_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel that contains a `prange` on first use, and cache it on disk."""
    return _enable_cache(numba.njit(**_OPTIONS, parallel=True)(function))


def jit_serial(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a single-threaded kernel on first use, and cache it on disk."""
    return _enable_cache(numba.njit(**_OPTIONS)(function))


@jit_inline
def get_worker_range(worker: int, worker_count: int, count: int) -> range:
    """Return the contiguous range of `count` items that `worker` processes."""
    return range(worker * count // worker_count, (worker + 1) * count // worker_count)


@jit_inline
def count_chunks(channels: int) -> int:
    """Return the number of vectors that cover `channels`."""
    return (channels + LANES - 1) // LANES


@jit_inline
def get_chunk_start(chunk: int, channels: int) -> int:
    """Return the first channel of a chunk.

    The last chunk overlaps the previous one, so no kernel needs a masked tail. Per-channel sums
    must therefore be updated through `accumulate_chunk`.
    """
    return min(chunk * LANES, channels - LANES)


@jit_inline
def mask_overlap(value: Any, chunk: int, channels: int) -> Any:
    """Zero the lanes of a chunk that overlap the previous chunk."""
    overlap = chunk * LANES - get_chunk_start(chunk, channels)
    return select_less(get_lane_indices(), splat(overlap), splat(0), value)


@jit_inline
def accumulate_chunk(sums: Array, row: int, chunk: int, value: Any) -> None:
    """Add `value` to one chunk of `sums[row]`, skipping lanes that overlap the previous chunk."""
    channels = sums.shape[-1]
    offset = row * channels + get_chunk_start(chunk, channels)
    store(sums, offset, load(sums, offset) + mask_overlap(value, chunk, channels))


@jit_helper
def fill_zeros(values: Array) -> None:
    for index in range(values.size):
        values.flat[index] = 0
