"""BatchNorm, fused with its activation, the squeeze-and-excitation gate and the residual add.

Feature maps are `[N, H, W, C]`, and `coefficients` is `[6, C]`. An optional argument is omitted by
passing an array with no rows, so that each kernel compiles once. Sums are accumulated per image
into a zeroed `[N, rows, C]` and then added in order, so they do not depend on the thread count.
"""

from typing import Any

import numpy as np
from numba import prange

from tellapart.backends.cpu.kernels.activations import activation_backward, apply_activation
from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.jit import (
    Array,
    accumulate_chunk,
    count_chunks,
    get_chunk_start,
    jit_helper,
    jit_inline,
    jit_parallel,
    jit_serial,
)
from tellapart.backends.cpu.kernels.simd import fma, load, prefetch, splat, store

# Rows of `coefficients`. Forward: `z * SCALE + SHIFT`.
# Backward: `gradient * SCALE + z * SLOPE + OFFSET`.
SCALE, SHIFT, MEAN, INVERSE_STD, SLOPE, OFFSET = range(6)
COEFFICIENT_COUNT = 6
# Rows of the gradient sums. With `s` the activation's derivative, they sum over pixels:
# dy * s, dy * s * (z - mean), s, s * (z - mean), and dy * activation.
SUM_GRADIENT, SUM_GRADIENT_Z, SUM_SLOPE, SUM_SLOPE_Z, SUM_GATE_GRADIENT = range(5)

_TILE_PIXELS = 64  # Summed one channel chunk at a time, while the next tile is prefetched.


@jit_inline
def load_row(coefficients: Array, row: int, channel: int) -> Any:
    """Load the vector that starts at `coefficients[row, channel]`."""
    return load(coefficients, row * coefficients.shape[1] + channel)


@jit_inline
def _get_tile_offsets(values: Array, image_index: int, pixel_count: int) -> range:
    """Return the flat offset of each run of `pixel_count` pixels in one image."""
    size = values.shape[1] * values.shape[2] * values.shape[3]
    return range(image_index * size, (image_index + 1) * size, pixel_count * values.shape[3])


@jit_helper
def accumulate_image_moments(z: Array, image_index: int, center: Array, sums: Array) -> None:
    """Sum `z - center` and its square. Centering avoids cancellation in the variance."""
    channels = z.shape[3]
    tiles = _get_tile_offsets(z, image_index, _TILE_PIXELS)
    for tile_start in tiles:
        prefetch_offset = end = min(tile_start + tiles.step, tiles.stop)
        for chunk in range(count_chunks(channels)):
            channel = get_chunk_start(chunk, channels)
            origin = load(center, channel)
            total = splat(0)
            squares = splat(0)
            i = tile_start + channel
            while i < end:
                value = load(z, i) - origin
                total += value
                squares += value * value
                prefetch(z, prefetch_offset)
                i += channels
                prefetch_offset += LANES
            accumulate_chunk(sums, 2 * image_index, chunk, total)
            accumulate_chunk(sums, 2 * image_index + 1, chunk, squares)


@jit_parallel
def compute_moments(z: Array, center: Array, sums: Array) -> None:
    """Compute each image's first and second moments about `center`, into `sums[N, 2, C]`."""
    for image_index in prange(len(z)):
        accumulate_image_moments(z, np.intp(image_index), center, sums)


@jit_helper
def _sum_over_images(sums: Array, gate: Array, pool_gradient: Array, out: Array) -> None:
    """Reduce `sums` into `out[2, C]`, weighted by `gate` and `pool_gradient` if they are given."""
    count, row_count, channels = sums.shape
    for row in range(2):
        for chunk in range(count_chunks(channels)):
            channel = get_chunk_start(chunk, channels)
            total = splat(0)
            for image_index in range(count):
                i = (image_index * row_count + row) * channels + channel
                j = image_index * channels + channel
                if len(gate):
                    slope_sum = load(sums, i + SUM_SLOPE * channels) * load(pool_gradient, j)
                    total += fma(load(sums, i), load(gate, j), slope_sum)
                else:
                    total += load(sums, i)
            store(out, row * channels + channel, total)


@jit_serial
def update_statistics(
    sums: Array,
    count: int,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    eps: float,
    momentum: float,
    coefficients: Array,
) -> None:
    """Compute the forward coefficients, and update the running statistics.

    `sums` holds the moments of `count` values per channel. If it is empty, the running statistics
    are used and left unchanged.
    """
    _sum_over_images(sums, coefficients[:0], coefficients[:0], coefficients)
    for channel in range(len(weight)):
        mean = np.float64(running_mean[channel])
        variance = np.float64(running_var[channel])
        if len(sums):
            mean_offset = coefficients[0, channel] / count
            mean += mean_offset
            variance = np.maximum(coefficients[1, channel] / count - mean_offset * mean_offset, 0.0)
            running_mean[channel] += momentum * mean_offset
            running_var[channel] += momentum * (
                variance * count / max(count - 1, 1) - running_var[channel]
            )
        inverse_std = 1 / np.sqrt(variance + eps)
        coefficients[SCALE, channel] = weight[channel] * inverse_std
        coefficients[SHIFT, channel] = bias[channel] - mean * weight[channel] * inverse_std
        coefficients[MEAN, channel] = mean
        coefficients[INVERSE_STD, channel] = inverse_std


@jit_helper
def activate_image(
    z: Array,
    image_index: int,
    coefficients: Array,
    activation_type: int,
    gate: Array,
    residual: Array,
    out: Array,
) -> None:
    channels = z.shape[3]
    has_gate = len(gate) > 0
    has_residual = len(residual) > 0
    for pixel in _get_tile_offsets(z, image_index, 1):
        for chunk in range(count_chunks(channels)):
            channel = get_chunk_start(chunk, channels)
            value = fma(
                load(z, pixel + channel),
                load_row(coefficients, SCALE, channel),
                load_row(coefficients, SHIFT, channel),
            )
            value = apply_activation(value, activation_type)
            if has_gate:
                value *= load_row(gate, image_index, channel)
            if has_residual:
                value += load(residual, pixel + channel)
            store(out, pixel + channel, value)


@jit_parallel
def activate_batch(
    z: Array, coefficients: Array, activation_type: int, gate: Array, residual: Array, out: Array
) -> None:
    """Compute `out = activation(batch_norm(z)) * gate + residual`, where `gate` is `[N, C]`."""
    for image_index in prange(len(z)):
        activate_image(z, np.intp(image_index), coefficients, activation_type, gate, residual, out)


@jit_helper
def average_pool_image(
    z: Array, image_index: int, coefficients: Array, activation_type: int, out: Array
) -> None:
    channels = z.shape[3]
    tiles = _get_tile_offsets(z, image_index, _TILE_PIXELS)
    per_pixel = splat(1 / (z.shape[1] * z.shape[2]))
    for tile_start in tiles:
        prefetch_offset = end = min(tile_start + tiles.step, tiles.stop)
        for chunk in range(count_chunks(channels)):
            channel = get_chunk_start(chunk, channels)
            scale = load_row(coefficients, SCALE, channel)
            shift = load_row(coefficients, SHIFT, channel)
            total = splat(0)
            i = tile_start + channel
            while i < end:
                total += apply_activation(fma(load(z, i), scale, shift), activation_type)
                prefetch(z, prefetch_offset)
                i += channels
                prefetch_offset += LANES
            accumulate_chunk(out, image_index, chunk, total * per_pixel)


@jit_parallel
def average_pool(z: Array, coefficients: Array, activation_type: int, out: Array) -> None:
    """Add the mean over pixels of `activation(batch_norm(z))` to the zeroed `out[N, C]`."""
    for image_index in prange(len(z)):
        average_pool_image(z, np.intp(image_index), coefficients, activation_type, out)


@jit_helper
def _accumulate_image_gradient_sums(
    dy: Array, z: Array, image_index: int, coefficients: Array, activation_type: int, sums: Array
) -> None:
    channels = z.shape[3]
    row_count = sums.shape[1]
    tiles = _get_tile_offsets(z, image_index, _TILE_PIXELS)
    for tile_start in tiles:
        prefetch_offset = end = min(tile_start + tiles.step, tiles.stop)
        for chunk in range(count_chunks(channels)):
            channel = get_chunk_start(chunk, channels)
            scale = load_row(coefficients, SCALE, channel)
            shift = load_row(coefficients, SHIFT, channel)
            mean = load_row(coefficients, MEAN, channel)
            i = tile_start + channel
            gradient_sum = gradient_z_sum = slope_sum = slope_z_sum = gate_gradient_sum = splat(0)
            while i < end:
                value = load(z, i)
                gradient = load(dy, i)
                normalized = fma(value, scale, shift)
                slope = activation_backward(splat(1), normalized, activation_type)
                slope_z = slope * (value - mean)
                gradient_sum = fma(gradient, slope, gradient_sum)
                gradient_z_sum = fma(gradient, slope_z, gradient_z_sum)
                if row_count > SUM_SLOPE:
                    slope_sum += slope
                    slope_z_sum += slope_z
                    gate_gradient_sum = fma(
                        gradient, apply_activation(normalized, activation_type), gate_gradient_sum
                    )
                prefetch(z, prefetch_offset)
                prefetch(dy, prefetch_offset)
                i += channels
                prefetch_offset += LANES
            accumulate_chunk(sums, image_index * row_count + SUM_GRADIENT, chunk, gradient_sum)
            accumulate_chunk(sums, image_index * row_count + SUM_GRADIENT_Z, chunk, gradient_z_sum)
            if row_count > SUM_SLOPE:
                accumulate_chunk(sums, image_index * row_count + SUM_SLOPE, chunk, slope_sum)
                accumulate_chunk(sums, image_index * row_count + SUM_SLOPE_Z, chunk, slope_z_sum)
                accumulate_chunk(
                    sums, image_index * row_count + SUM_GATE_GRADIENT, chunk, gate_gradient_sum
                )


@jit_parallel
def compute_gradient_sums(
    dy: Array, z: Array, coefficients: Array, activation_type: int, sums: Array
) -> None:
    """Compute the gradient sums: 2 rows per image, or 5 for a layer with a gate."""
    for image_index in prange(len(z)):
        _accumulate_image_gradient_sums(
            dy, z, np.intp(image_index), coefficients, activation_type, sums
        )


@jit_serial
def compute_backward_coefficients(
    sums: Array, gate: Array, pool_gradient: Array, count: int, coefficients: Array, out: Array
) -> None:
    """Compute the backward coefficients, and the bias and weight gradients in `out[2, C]`.

    `pool_gradient[N, C]` is the gradient that each pixel receives through the gate's pooling.
    """
    _sum_over_images(sums, gate, pool_gradient, out)
    for channel in range(coefficients.shape[1]):
        out[1, channel] *= coefficients[INVERSE_STD, channel]
        slope = (
            -coefficients[SCALE, channel]
            * coefficients[INVERSE_STD, channel]
            * out[1, channel]
            / count
        )
        coefficients[SLOPE, channel] = slope
        coefficients[OFFSET, channel] = (
            -coefficients[SCALE, channel] * out[0, channel] / count
            - slope * coefficients[MEAN, channel]
        )


@jit_inline
def batch_norm_backward(
    gradient: Any, z: Any, coefficients: Array, activation_type: int, channel: int
) -> Any:
    """Backpropagate one vector through the activation and the BatchNorm."""
    scale = load_row(coefficients, SCALE, channel)
    gradient = activation_backward(
        gradient, fma(z, scale, load_row(coefficients, SHIFT, channel)), activation_type
    )
    return fma(
        gradient,
        scale,
        fma(z, load_row(coefficients, SLOPE, channel), load_row(coefficients, OFFSET, channel)),
    )


@jit_helper
def _compute_image_gradient(
    dy: Array, z: Array, image_index: int, coefficients: Array, activation_type: int, dz: Array
) -> None:
    last_channel = z.shape[3] - LANES
    for i in _get_tile_offsets(z, image_index, 1):
        # The last chunk overlaps the previous one and `dz` may alias `dy`, so it is read first.
        tail = batch_norm_backward(
            load(dy, i + last_channel),
            load(z, i + last_channel),
            coefficients,
            activation_type,
            last_channel,
        )
        for channel in range(0, last_channel, LANES):
            store(
                dz,
                i + channel,
                batch_norm_backward(
                    load(dy, i + channel),
                    load(z, i + channel),
                    coefficients,
                    activation_type,
                    channel,
                ),
            )
        store(dz, i + last_channel, tail)


@jit_parallel
def compute_input_gradient(
    dy: Array, z: Array, coefficients: Array, activation_type: int, dz: Array
) -> None:
    """Apply `batch_norm_backward` to whole feature maps."""
    for image_index in prange(len(z)):
        _compute_image_gradient(dy, z, np.intp(image_index), coefficients, activation_type, dz)
