"""Depthwise convolution, forward and backward, fused with the BatchNorm on either side.

`weight` is `[kernel_size * kernel_size, C]`. `scratch` holds a tile for each worker, as
`index_tables` describes. Numba's parallel loops cannot capture a tuple of arrays, so kernels unpack
the `PaddedTileLayout` before the loop and rebuild it inside.
"""

from typing import Any

import numpy as np
from numba import prange

from tellapart.backends.cpu.kernels.activations import activation_backward, apply_activation
from tellapart.backends.cpu.kernels.batch_norm import (
    MEAN,
    SCALE,
    SHIFT,
    SUM_GRADIENT,
    SUM_GRADIENT_Z,
    accumulate_image_moments,
    batch_norm_backward,
    load_row,
)
from tellapart.backends.cpu.kernels.codegen import GROUP_SIZE, LANES
from tellapart.backends.cpu.kernels.index_tables import PaddedTileLayout
from tellapart.backends.cpu.kernels.jit import (
    Array,
    accumulate_chunk,
    count_chunks,
    fill_zeros,
    get_chunk_start,
    get_worker_range,
    jit_helper,
    jit_inline,
    jit_parallel,
)
from tellapart.backends.cpu.kernels.simd import (
    accumulate_dot,
    fma,
    load,
    load_group,
    load_offset,
    load_offsets,
    prefetch,
    splat,
    splat_vector,
    store,
    store_group,
)

_CONSECUTIVE_OFFSETS = tuple(range(0, GROUP_SIZE * LANES, LANES))


@jit_helper
def fill_tile(
    x: Array,
    image_index: int,
    channel: int,
    coefficients: Array,
    activation_type: int,
    layout: PaddedTileLayout,
    tile: Array,
) -> None:
    """Write one channel chunk of `activation(batch_norm(x[image_index]))` into `tile`."""
    _, height, width, channels = x.shape
    scale = load_row(coefficients, SCALE, channel)
    shift = load_row(coefficients, SHIFT, channel)
    source = image_index * height * width * channels + channel
    # Each chunk prefetches an equal fraction of the next image.
    prefetch_offset = ((image_index + 1) * channels + channel) * height * width
    for row in range(height):
        target = layout.first_pixel_offset + row * layout.row_stride
        for _ in range(width):
            store(
                tile, target, apply_activation(fma(load(x, source), scale, shift), activation_type)
            )
            prefetch(x, prefetch_offset)
            source += channels
            target += LANES
            prefetch_offset += LANES


@jit_inline
def _convolve_group(tile: Array, offsets: Any, taps: Array, weight: Array, channel: int) -> Any:
    total = splat_vector(splat(0))
    for tap in range(len(taps)):
        values = load_group(tile, load_offset(taps, tap), offsets)
        total = fma(values, load_row(weight, tap, channel), total)
    return total


@jit_helper
def convolve_tile(
    tile: Array, image_index: int, channel: int, weight: Array, layout: PaddedTileLayout, out: Array
) -> None:
    """Convolve `tile` into one channel chunk of `out[image_index]`."""
    pixel_count = out.shape[1] * out.shape[2]
    channels = out.shape[3]
    base_offset = image_index * pixel_count * channels + channel
    prefetch_offset = ((image_index + 1) * channels + channel) * pixel_count
    for pixel in range(0, len(layout.origins), GROUP_SIZE):
        offsets = load_offsets(layout.origins, pixel)
        total = _convolve_group(tile, offsets, layout.taps, weight, channel)
        store_group(out, base_offset, load_offsets(layout.targets, pixel), total)
        for i in range(0, GROUP_SIZE, 2) if len(out) > 1 else range(0):
            prefetch(out, prefetch_offset + (pixel + i) * LANES)


@jit_parallel
def convolve_batch(
    x: Array,
    coefficients: Array,
    activation_type: int,
    weight: Array,
    layout: PaddedTileLayout,
    scratch: Array,
    center: Array,
    sums: Array,
    out: Array,
) -> None:
    """Convolve `activation(batch_norm(x))` into `out`, and add the moments of `out` to `sums`."""
    origins, targets, taps, weight_indices, phases, first_pixel_offset, row_stride, size = layout
    for worker in prange(len(scratch)):
        worker_layout = PaddedTileLayout(
            origins, targets, taps, weight_indices, phases, first_pixel_offset, row_stride, size
        )
        tile = scratch[worker]
        fill_zeros(tile)
        for image_index in get_worker_range(np.intp(worker), len(scratch), len(x)):
            for chunk in range(count_chunks(x.shape[3])):
                channel = get_chunk_start(chunk, x.shape[3])
                fill_tile(
                    x, image_index, channel, coefficients, activation_type, worker_layout, tile
                )
                convolve_tile(tile, image_index, channel, weight, worker_layout, out)
            accumulate_image_moments(out, image_index, center, sums)


@jit_helper
def _fill_gradient_tile(
    dy: Array,
    z: Array,
    image_index: int,
    channel: int,
    coefficients: Array,
    activation_type: int,
    gate: Array,
    pool_gradient: Array,
    layout: PaddedTileLayout,
    tile: Array,
) -> None:
    """Write one channel chunk of the gradient with respect to `z` into `tile`."""
    _, height, width, channels = z.shape
    gate_scale = load_row(gate, image_index, channel) if len(gate) else splat(1)
    gate_offset = load_row(pool_gradient, image_index, channel) if len(gate) else splat(0)
    source = image_index * height * width * channels + channel
    prefetch_offset = ((image_index + 1) * channels + channel) * height * width
    for row in range(height):
        target = layout.first_pixel_offset + row * layout.row_stride
        for _ in range(width):
            gradient = fma(load(dy, source), gate_scale, gate_offset)
            store(
                tile,
                target,
                batch_norm_backward(
                    gradient, load(z, source), coefficients, activation_type, channel
                ),
            )
            prefetch(dy, prefetch_offset)
            prefetch(z, prefetch_offset)
            source += channels
            target += LANES
            prefetch_offset += LANES


@jit_helper
def _accumulate_weight_gradient(
    tile: Array, origins: Array, taps: Array, inputs: Array, d_weight: Array
) -> None:
    """Correlate the gradient `tile` with one phase's activated `inputs`, into `d_weight`."""
    for pixel in range(0, len(origins), GROUP_SIZE):
        offsets = load_offsets(origins, pixel)
        values = load_group(inputs, pixel * LANES, _CONSECUTIVE_OFFSETS)
        for tap in range(len(taps)):
            dz = load_group(tile, load_offset(taps, tap), offsets)
            store(d_weight, tap * LANES, accumulate_dot(dz, values, load(d_weight, tap * LANES)))


@jit_helper
def _convolve_gradient(
    tile: Array, origins: Array, taps: Array, weight: Array, channel: int, out: Array
) -> None:
    """Convolve the gradient `tile` into the consecutive vectors of `out`, for one phase."""
    for pixel in range(0, len(origins), GROUP_SIZE):
        total = _convolve_group(tile, load_offsets(origins, pixel), taps, weight, channel)
        store_group(out, pixel * LANES, _CONSECUTIVE_OFFSETS, total)


@jit_helper
def _backpropagate_tile(
    tile: Array,
    x: Array,
    image_index: int,
    chunk: int,
    coefficients: Array,
    activation_type: int,
    weight: Array,
    layout: PaddedTileLayout,
    dx: Array,
    sums: Array,
    d_weight: Array,
    pixel_buffer: Array,
) -> None:
    """Backpropagate one channel chunk of one image, from the gradient of `z` in `tile`.

    Each step is a separate loop over `pixel_buffer`, so that none runs out of registers.
    """
    channels = x.shape[3]
    channel = get_chunk_start(chunk, channels)
    scale = load_row(coefficients, SCALE, channel)
    shift = load_row(coefficients, SHIFT, channel)
    mean = load_row(coefficients, MEAN, channel)
    pixel_count = x.shape[1] * x.shape[2]
    base_offset = image_index * pixel_count * channels + channel
    prefetch_offset = ((image_index + 1) * channels + channel) * pixel_count
    gradient_sum = gradient_z_sum = splat(0)
    for phase in layout.phases:
        origins = layout.origins[phase[0] : phase[1]]
        targets = layout.targets[phase[0] : phase[1]]
        taps = slice(phase[2], phase[3])
        for pixel in range(len(targets)):
            value = fma(load(x, base_offset + load_offset(targets, pixel)), scale, shift)
            store(pixel_buffer, pixel * LANES, apply_activation(value, activation_type))
        _accumulate_weight_gradient(tile, origins, layout.taps[taps], pixel_buffer, d_weight[taps])
        _convolve_gradient(tile, origins, layout.taps[taps], weight[taps], channel, pixel_buffer)
        for pixel in range(len(targets)):
            offset = base_offset + load_offset(targets, pixel)
            value = load(x, offset)
            gradient = load(pixel_buffer, pixel * LANES)
            gradient = activation_backward(gradient, fma(value, scale, shift), activation_type)
            store(dx, offset, gradient)
            gradient_sum += gradient
            gradient_z_sum = fma(gradient, value - mean, gradient_z_sum)
            prefetch(x, prefetch_offset)
            prefetch(dx, prefetch_offset)
            prefetch_offset += LANES
    accumulate_chunk(sums, 2 * image_index + SUM_GRADIENT, chunk, gradient_sum)
    accumulate_chunk(sums, 2 * image_index + SUM_GRADIENT_Z, chunk, gradient_z_sum)


@jit_parallel
def backpropagate_batch(
    x: Array,
    coefficients: Array,
    activation_type: int,
    weight: Array,
    layout: PaddedTileLayout,
    scratch: Array,
    pixel_buffers: Array,
    dy: Array,
    z: Array,
    z_coefficients: Array,
    z_activation_type: int,
    gate: Array,
    pool_gradient: Array,
    dx: Array,
    sums: Array,
    partial_gradient: Array,
) -> None:
    """Backpropagate through the layer whose convolution gave `z`, and the activation of `x`.

    Writes `dx`, the gradient sums of the BatchNorm of `x`, and the weight gradient. The last goes
    to the zeroed `partial_gradient[workers, chunks, taps, LANES]`. It and `weight` are in the
    order of `layout.weight_indices`. `pixel_buffers` has a vector per pixel for each worker.
    """
    origins, targets, taps, weight_indices, phases, first_pixel_offset, row_stride, size = layout
    channels = x.shape[3]
    for worker in prange(len(scratch)):
        worker_layout = PaddedTileLayout(
            origins, targets, taps, weight_indices, phases, first_pixel_offset, row_stride, size
        )
        tile = scratch[worker]
        fill_zeros(tile)
        for image_index in get_worker_range(np.intp(worker), len(scratch), len(x)):
            for chunk in range(count_chunks(channels)):
                channel = get_chunk_start(chunk, channels)
                _fill_gradient_tile(
                    dy,
                    z,
                    image_index,
                    channel,
                    z_coefficients,
                    z_activation_type,
                    gate,
                    pool_gradient,
                    worker_layout,
                    tile,
                )
                d_weight = partial_gradient[worker, chunk]
                _backpropagate_tile(
                    tile,
                    x,
                    image_index,
                    chunk,
                    coefficients,
                    activation_type,
                    weight,
                    worker_layout,
                    dx,
                    sums,
                    d_weight,
                    pixel_buffers[worker],
                )
