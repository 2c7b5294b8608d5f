"""Matrix products of float32 operands by way of int16, which AVX2 multiplies faster.

Each vector along the reduced axis is dynamically quantized to an L2 norm of `_QUANTIZED_NORM`. By
the Cauchy-Schwarz inequality, the int32 accumulators then cannot overflow. For 1,000 values per
vector, the rounding error is 3e-4 of their root mean square, a quarter of bfloat16's.

A packed operand is `[chunks, pairs, LANES]`: each float32 element holds the bits of two int16
values that are consecutive along the reduced axis. No result depends on the thread count.
"""

from typing import Any

import numpy as np
from numba import prange

from tellapart.backends.cpu.kernels.codegen import GROUP_SIZE, LANES
from tellapart.backends.cpu.kernels.jit import (
    Array,
    count_chunks,
    fill_zeros,
    get_chunk_start,
    get_worker_range,
    jit_helper,
    jit_inline,
    jit_parallel,
    mask_overlap,
)
from tellapart.backends.cpu.kernels.simd import (
    broadcast_fma,
    broadcast_group,
    convert_int32,
    fma,
    load,
    load_group,
    pack_int16_pairs,
    prefetch,
    splat,
    splat_vector,
    sqrt,
    store,
    store_group,
    sum_lanes,
)

TILE_ROWS = GROUP_SIZE // 2
_QUANTIZED_NORM = 32000.0
_MIN_SQUARED_NORM = 1e-30  # Keeps the scale of an all-zero vector nonzero.


@jit_inline
def _get_tile_offsets(row_step: int, chunk_step: int, row_count: int = TILE_ROWS) -> Any:
    """Return the offsets of a group that is a tile of 4 rows by 2 chunks.

    Rows past `row_count` repeat the last one. LLVM merges the loads that share an offset.
    """
    second = min(1, row_count - 1) * row_step
    third = min(2, row_count - 1) * row_step
    fourth = min(3, row_count - 1) * row_step
    return (
        0,
        chunk_step,
        second,
        second + chunk_step,
        third,
        third + chunk_step,
        fourth,
        fourth + chunk_step,
    )


@jit_helper
def quantize_rows(x: Array, first_row: int, count: int, out: Array, scales: Array) -> None:
    """Quantize `count` rows of the matrix `x` into the first rows of `out` and `scales`."""
    length = x.shape[1]
    last_chunk = count_chunks(length) - 1
    for row in range(count):
        source = (first_row + row) * length
        tail = mask_overlap(load(x, source + length - LANES), last_chunk, length)
        squares = tail * tail
        for column in range(0, length - LANES, LANES):
            value = load(x, source + column)
            squares = fma(value, value, squares)
        norm = np.sqrt(sum_lanes(squares) + np.float32(_MIN_SQUARED_NORM))
        scales[row] = norm * np.float32(1 / _QUANTIZED_NORM)
    for row in range(count):
        source = (first_row + row) * length
        inverse_scale = splat(np.float32(1) / scales[row])
        for chunk in range(last_chunk + 1):
            column = get_chunk_start(chunk, length)
            store(out, row * length + column, load(x, source + column) * inverse_scale)


@jit_parallel
def pack_rows(x: Array, scratch: Array, packed: Array, scales: Array) -> None:
    """Pack `x.T`. `scratch` is int16 `[workers, LANES, K]`, and `scales` is `[chunks, LANES]`."""
    pairs = scratch.view(np.int32)
    words = packed.view(np.int32)
    for worker in prange(len(scratch)):
        for chunk in get_worker_range(np.intp(worker), len(scratch), len(packed)):
            quantize_rows(x, get_chunk_start(chunk, len(x)), LANES, scratch[worker], scales[chunk])
            for pair in range(packed.shape[1]):
                for lane in range(LANES):
                    words[chunk, pair, lane] = pairs[worker, lane, pair]


@jit_helper
def _pack_chunk(x: Array, chunk: int, packed: Array, scales: Array) -> None:
    row_count, width = x.shape
    column = get_chunk_start(chunk, width)
    even_squares = splat(_MIN_SQUARED_NORM)
    odd_squares = splat(0)
    for row in range(0, row_count, 2):
        even = load(x, row * width + column)
        odd = load(x, (row + 1) * width + column) if row + 1 < row_count else splat(0)
        even_squares = fma(even, even, even_squares)
        odd_squares = fma(odd, odd, odd_squares)
    scale = sqrt(even_squares + odd_squares) * splat(1 / _QUANTIZED_NORM)
    store(scales, chunk * LANES, scale)
    inverse_scale = splat(1) / scale
    for pair in range(packed.shape[1]):
        row = 2 * pair
        even = load(x, row * width + column) if row < row_count else splat(0)
        odd = load(x, (row + 1) * width + column) if row + 1 < row_count else splat(0)
        prefetch(x, (row + chunk % 2) * width + column + 4 * LANES)  # For a later chunk.
        pairs = pack_int16_pairs(even * inverse_scale, odd * inverse_scale)
        store(packed, (chunk * packed.shape[1] + pair) * LANES, pairs)


@jit_parallel
def pack_columns(x: Array, packed: Array, scales: Array) -> None:
    """Pack each block of rows of `x` into `packed[block]`, which is padded with zeros."""
    block_count, chunk_count, pair_count, _ = packed.shape
    for task in prange(block_count * chunk_count):
        block, chunk = divmod(np.intp(task), chunk_count)
        rows = x[2 * pair_count * block : 2 * pair_count * (block + 1)]
        _pack_chunk(rows, chunk, packed[block], scales[block])


@jit_inline
def _multiply_tile(
    left: Array, source: int, offsets: Any, step: int, right: Array, scales: Array, chunk: int
) -> Any:
    """Multiply 4 int16 vectors of `left` with 2 chunks of `right`, and apply the latter's scales.

    The last of an odd number of chunks is used twice.
    """
    pair_count = right.shape[1]
    chunk_step = LANES if chunk + 1 < len(right) else 0
    right_offsets = _get_tile_offsets(0, chunk_step * pair_count)
    total = splat_vector(splat(0))
    for pair in range(pair_count):
        weights = load_group(right, (chunk * pair_count + pair) * LANES, right_offsets)
        total = broadcast_fma(left, source + pair * step, offsets, weights, total)
    tile_scales = load_group(scales, chunk * LANES, _get_tile_offsets(0, chunk_step))
    return convert_int32(total) * tile_scales


@jit_helper
def _multiply_rows(
    rows: Array, row_scales: Array, row_count: int, right: Array, scales: Array, out: Array
) -> None:
    """Write the product of `row_count` quantized rows with `right` to the first rows of `out`."""
    length = rows.shape[1]
    width = out.shape[1]
    for chunk in range(0, len(right), 2):
        column = get_chunk_start(chunk, width)
        chunk_step = get_chunk_start(chunk + 1, width) - column
        for row in range(0, row_count, TILE_ROWS):
            offsets = _get_tile_offsets(length, 0, row_count - row)
            total = _multiply_tile(rows, row * length, offsets, 2, right, scales, chunk)
            total *= broadcast_group(row_scales, row, _get_tile_offsets(1, 0, row_count - row))
            offsets = _get_tile_offsets(width, chunk_step, row_count - row)
            store_group(out, row * width + column, offsets, total)


@jit_parallel
def multiply_packed(
    x: Array, packed: Array, scales: Array, scratch: Array, row_scales: Array, out: Array
) -> None:
    """Compute `x @ packed`. Workers quantize rows into `scratch`, int16 `[workers, rows, K]`."""
    tile_count = (len(x) + TILE_ROWS - 1) // TILE_ROWS
    for worker in prange(len(scratch)):
        rows = scratch[worker]
        tiles = get_worker_range(np.intp(worker), len(scratch), tile_count)
        end = min(tiles.stop * TILE_ROWS, len(x))
        for first_row in range(tiles.start * TILE_ROWS, end, len(rows)):
            row_count = min(len(rows), end - first_row)
            quantize_rows(x, first_row, row_count, rows, row_scales[worker])
            _multiply_rows(rows, row_scales[worker], row_count, packed, scales, out[first_row:])


@jit_helper
def _accumulate_block_product(
    left: Array, left_scales: Array, right: Array, right_scales: Array, tiles: range, out: Array
) -> None:
    """Add one block's product to the rows of `out` that belong to `tiles`."""
    width = out.shape[1]
    offsets = _get_tile_offsets(2, 0)
    for chunk in range(0, len(right), 2):  # Outermost, so `right` stays in the L1 cache.
        out_offsets = _get_tile_offsets(width, LANES if chunk + 1 < len(right) else 0)
        for tile in tiles:
            row = tile * TILE_ROWS
            source = 2 * (row // LANES * left.shape[1] * LANES + row % LANES)
            total = _multiply_tile(left, source, offsets, 2 * LANES, right, right_scales, chunk)
            row_scales = broadcast_group(left_scales, row, _get_tile_offsets(1, 0))
            target = row * width + chunk * LANES
            total = fma(total, row_scales, load_group(out, target, out_offsets))
            store_group(out, target, out_offsets, total)


@jit_parallel
def multiply_transposed(
    left: Array,
    left_scales: Array,
    right: Array,
    right_scales: Array,
    worker_count: int,
    out: Array,
) -> None:
    """Compute `left.T @ right` from two results of `pack_columns`, with `left` viewed as int16.

    Both axes of `out` have `LANES` elements for each chunk, overlapping ones included.
    """
    for worker in prange(worker_count):
        tiles = get_worker_range(np.intp(worker), worker_count, len(out) // TILE_ROWS)
        fill_zeros(out[tiles.start * TILE_ROWS : tiles.stop * TILE_ROWS])
        for block in range(len(left)):
            operands = (left[block], left_scales[block], right[block], right_scales[block])
            _accumulate_block_product(*operands, tiles, out)
