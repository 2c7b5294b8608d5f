"""Products of contiguous float32 matrices in int16 arithmetic. See `kernels.int16_matmul`.

Every dimension of a weight must be even and at least `LANES`.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellapart.backends.cpu import buffers
from tellapart.backends.cpu.kernels import int16_matmul
from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.jit import Array

_SCRATCH_ROWS = 16  # Rows of a left operand that are quantized at a time, for the L1 cache.
_BLOCK_ROWS = 256  # Rows of a weight gradient's operands that share scales and fit the L2 cache.


class PackedMatrix(NamedTuple):
    """The quantized right operand of a product, which has `width` columns."""

    pairs: Array
    scales: Array
    width: int


def pack_transposed(matrix: Tensor) -> PackedMatrix:
    """Pack `matrix.T`."""
    width, length = matrix.shape
    chunk_count = -(-width // LANES)
    pairs = buffers.allocate_array(chunk_count, length // 2, LANES)
    scales = buffers.allocate_array(chunk_count, LANES)
    worker_count = buffers.get_worker_count(chunk_count)
    scratch = buffers.allocate_array(worker_count, LANES, length, dtype=torch.int16)
    int16_matmul.pack_rows(buffers.as_array(matrix), scratch, pairs, scales)
    return PackedMatrix(pairs, scales, width)


def _pack_blocks(matrix: Tensor, max_block_rows: int) -> tuple[Array, Array]:
    row_count, width = matrix.shape
    block_count = -(-row_count // max_block_rows)
    chunk_count = -(-width // LANES)
    pair_count = -(-row_count // (2 * block_count))
    pairs = buffers.allocate_array(block_count, chunk_count, pair_count, LANES)
    scales = buffers.allocate_array(block_count, chunk_count, LANES)
    int16_matmul.pack_columns(buffers.as_array(matrix), pairs, scales)
    return pairs, scales


def pack_matrix(matrix: Tensor) -> PackedMatrix:
    pairs, scales = _pack_blocks(matrix, len(matrix))
    return PackedMatrix(pairs[0], scales[0], matrix.shape[1])


def multiply_packed(left: Tensor, right: PackedMatrix) -> Tensor:
    """Return `left @ right`."""
    row_count, length = left.shape
    worker_count = buffers.get_worker_count(-(-row_count // int16_matmul.TILE_ROWS))
    scratch = buffers.allocate_array(worker_count, _SCRATCH_ROWS, length, dtype=torch.int16)
    row_scales = buffers.allocate_array(worker_count, _SCRATCH_ROWS)
    out = torch.empty(row_count, right.width)
    int16_matmul.multiply_packed(
        buffers.as_array(left), right.pairs, right.scales, scratch, row_scales, out.numpy()
    )
    return out


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`."""
    left_pairs, left_scales = _pack_blocks(left, _BLOCK_ROWS)
    right_pairs, right_scales = _pack_blocks(right, _BLOCK_ROWS)
    out = buffers.allocate_array(left_scales[0].size, right_scales[0].size)
    int16_matmul.multiply_transposed(
        left_pairs.view(np.int16),
        left_scales,
        right_pairs,
        right_scales,
        buffers.get_worker_count(len(out)),
        out,
    )
    out = buffers.remove_chunk_overlap(out, left.shape[1], axis=0)
    return torch.from_numpy(buffers.remove_chunk_overlap(out, right.shape[1], axis=1))
