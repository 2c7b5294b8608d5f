"""Allocate the kernels' arrays, and convert between them and tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.jit import Array

Gradients = dict[Tensor, Tensor]  # From each parameter to its gradient.

OMITTED = np.empty((0, 0), np.float32)  # Stands for an optional matrix argument of a kernel.


def as_array(tensor: Tensor) -> Array:
    """Return a NumPy view of `tensor`, with bfloat16 as uint16."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def allocate_array(*shape: int, dtype: torch.dtype = torch.float32) -> Array:
    """Return an uninitialized array that is aligned to a cache line, which NumPy's are not."""
    return torch.empty(shape, dtype=dtype).numpy()


def allocate_zeros(*shape: int) -> Array:
    zeros = allocate_array(*shape)
    zeros.fill(0)
    return zeros


def allocate_tensor_like(array: Array, shape: tuple[int, ...]) -> Tensor:
    """Return an uninitialized tensor with the dtype that `array` stands for."""
    return torch.empty(shape, dtype=torch.bfloat16 if array.dtype == np.uint16 else torch.float32)


def get_worker_count(task_count: int) -> int:
    """Return how many threads can share `task_count` independent tasks."""
    # `FusedBackbone` gives Numba this thread count, and Numba's own getter takes two locks.
    return max(min(torch.get_num_threads(), task_count), 1)


def get_output_size(conv: nn.Conv2d, height: int, width: int) -> tuple[int, int]:
    stride = conv.stride[0]
    return -(-height // stride), -(-width // stride)


def transpose_weight(weight: Tensor) -> Array:
    """Return an aligned copy of a convolution's weight, with a column for each output channel."""
    return weight.detach().flatten(1).T.clone(memory_format=torch.contiguous_format).numpy()


def allocate_partial_gradient(conv: nn.Conv2d, worker_count: int) -> Array:
    """Return zeroed accumulators of a weight gradient: `[workers, chunks, taps, LANES]`."""
    channels, tap_count = conv.weight.flatten(1).shape
    return allocate_zeros(worker_count, -(-channels // LANES), tap_count, LANES)


def remove_chunk_overlap(values: Array, channels: int, axis: int = 0) -> Array:
    """Drop the repeated channels along `axis`, where the last chunk overlaps the previous one."""
    length = values.shape[axis]
    if length == channels:
        return values
    return np.delete(values, slice(length - LANES, 2 * length - LANES - channels), axis)


def reduce_partial_gradient(conv: nn.Conv2d, partial_gradient: Array) -> Tensor:
    """Sum the workers' accumulators into `[channels, taps]`."""
    rows = partial_gradient.sum(0).transpose(0, 2, 1).reshape(-1, partial_gradient.shape[2])
    return torch.from_numpy(np.ascontiguousarray(remove_chunk_overlap(rows, conv.out_channels)))
