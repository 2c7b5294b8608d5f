"""Direct convolutions over all input channels, for layers too small for a library call.

The stem reads uint8 pixels. Its weights are `[kernel_size * kernel_size * 3, C]`, and `scratch`
holds a padded image for each worker.
"""

import numpy as np
from numba import prange

from tellapart.backends.cpu.kernels.activations import apply_activation
from tellapart.backends.cpu.kernels.batch_norm import SCALE, SHIFT, load_row
from tellapart.backends.cpu.kernels.codegen import GROUP_SIZE, LANES
from tellapart.backends.cpu.kernels.jit import (
    Array,
    count_chunks,
    fill_zeros,
    get_chunk_start,
    get_worker_range,
    jit_helper,
    jit_parallel,
)
from tellapart.backends.cpu.kernels.simd import (
    accumulate_dot,
    broadcast_fma,
    broadcast_group,
    fma,
    load,
    load_group,
    load_offset,
    load_offsets,
    splat,
    splat_vector,
    store,
    store_group,
)


@jit_helper
def convolve_chunk(
    x: Array,
    source: int,
    weight: Array,
    coefficients: Array,
    activation_type: int,
    channel: int,
    pixel_offsets: Array,
    taps: Array,
    residual: Array,
    out: Array,
    target: int,
) -> None:
    """Compute one channel chunk of `activation(batch_norm(convolution)) + residual`.

    `pixel_offsets` is `[groups, 2, GROUP_SIZE]`: each pixel's offset from `source` in `x`, and from
    `target` in `out`.
    """
    scale = load_row(coefficients, SCALE, channel)
    shift = load_row(coefficients, SHIFT, channel)
    for pixel in range(0, pixel_offsets.size, 2 * GROUP_SIZE):
        offsets = load_offsets(pixel_offsets, pixel)
        total = splat_vector(splat(0))
        for tap in range(len(taps)):
            total = broadcast_fma(
                x, source + load_offset(taps, tap), offsets, load_row(weight, tap, channel), total
            )
        offsets = load_offsets(pixel_offsets, pixel + GROUP_SIZE)
        total = apply_activation(fma(total, scale, shift), activation_type)
        if len(residual):
            total += load_group(residual, target, offsets)
        store_group(out, target, offsets, total)


@jit_helper
def _normalize_image(pixels: Array, normalization: Array, padded: Array) -> None:
    """Write `pixels` into `padded`. `normalization` has a scale and an offset for each column."""
    padding = (padded.shape[1] - pixels.shape[1]) // 6
    for y in range(len(pixels)):
        row = padded[y + padding, 3 * padding :]
        for i in range(pixels.shape[1]):
            row[i] = np.float32(pixels[y, i]) * normalization[0, i] + normalization[1, i]


@jit_parallel
def convolve_stem(
    pixels: Array,
    normalization: Array,
    pixel_offsets: Array,
    taps: Array,
    scratch: Array,
    weight: Array,
    coefficients: Array,
    activation_type: int,
    out: Array,
) -> None:
    """Compute `activation(batch_norm(convolution))` of uint8 images `[N, H, W * 3]`."""
    channels = out.shape[3]
    for worker in prange(len(scratch)):
        padded = scratch[worker]
        fill_zeros(padded)
        for image_index in get_worker_range(np.intp(worker), len(scratch), len(out)):
            _normalize_image(pixels[image_index], normalization, padded)
            for chunk in range(count_chunks(channels)):
                channel = get_chunk_start(chunk, channels)
                target = image_index * (out.size // len(out)) + channel
                convolve_chunk(
                    padded,
                    0,
                    weight,
                    coefficients,
                    activation_type,
                    channel,
                    pixel_offsets,
                    taps,
                    out[:0],
                    out,
                    target,
                )


@jit_helper
def _accumulate_weight_gradient(
    padded: Array, dz: Array, dz_offset: int, pixel_offsets: Array, taps: Array, out: Array
) -> None:
    for pixel in range(0, pixel_offsets.size, 2 * GROUP_SIZE):
        gradients = load_group(dz, dz_offset, load_offsets(pixel_offsets, pixel + GROUP_SIZE))
        offsets = load_offsets(pixel_offsets, pixel)
        for tap in range(len(taps)):
            total = accumulate_dot(
                broadcast_group(padded, load_offset(taps, tap), offsets),
                gradients,
                load(out, tap * LANES),
            )
            store(out, tap * LANES, total)


@jit_parallel
def compute_stem_weight_gradient(
    pixels: Array,
    normalization: Array,
    pixel_offsets: Array,
    taps: Array,
    scratch: Array,
    dz: Array,
    partial_gradient: Array,
) -> None:
    """Add the weight gradient to the zeroed `partial_gradient[workers, chunks, taps, LANES]`."""
    channels = dz.shape[3]
    for worker in prange(len(scratch)):
        padded = scratch[worker]
        fill_zeros(padded)
        for image_index in get_worker_range(np.intp(worker), len(scratch), len(dz)):
            _normalize_image(pixels[image_index], normalization, padded)
            for chunk in range(count_chunks(channels)):
                dz_offset = image_index * (dz.size // len(dz)) + get_chunk_start(chunk, channels)
                _accumulate_weight_gradient(
                    padded, dz, dz_offset, pixel_offsets, taps, partial_gradient[worker, chunk]
                )
