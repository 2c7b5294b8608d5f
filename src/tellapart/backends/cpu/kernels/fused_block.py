"""A whole inverted residual block in eval mode, one image at a time.

With no batch statistics to wait for, the expanded feature maps never leave the CPU's cache. Each
layer is passed as its weight, its BatchNorm coefficients and its activation type. A layer that the
block lacks has a weight with no rows.
"""

from typing import Any

import numpy as np
from numba import prange

from tellapart.backends.cpu.kernels import batch_norm, dense_conv, depthwise_conv
from tellapart.backends.cpu.kernels.activations import (
    RELU,
    SILU,
    apply_activation,
    clamp,
    compute_sigmoid,
)
from tellapart.backends.cpu.kernels.index_tables import PaddedTileLayout
from tellapart.backends.cpu.kernels.jit import (
    Array,
    count_chunks,
    fill_zeros,
    get_chunk_start,
    get_worker_range,
    jit_helper,
    jit_inline,
    jit_parallel,
)
from tellapart.backends.cpu.kernels.simd import fma, splat, store


@jit_inline
def _compute_linear_chunk(x: Array, weight: Array, channel: int) -> Any:
    """Return one chunk of `x @ weight[:-1] + weight[-1]`."""
    total = batch_norm.load_row(weight, len(weight) - 1, channel)
    for index in range(len(weight) - 1):
        total = fma(splat(x[index]), batch_norm.load_row(weight, index, channel), total)
    return total


@jit_helper
def _compute_gate(
    z: Array,
    coefficients: Array,
    activation_type: int,
    se_reduce: Array,
    se_expand: Array,
    has_smooth_gate: bool,
    out: Array,
) -> None:
    """Write the squeeze-and-excitation gate to `out[0]`. `out[1]` holds the hidden layer."""
    fill_zeros(out)
    batch_norm.average_pool_image(z, 0, coefficients, activation_type, out)
    for chunk in range(count_chunks(se_reduce.shape[1])):
        channel = get_chunk_start(chunk, se_reduce.shape[1])
        hidden = _compute_linear_chunk(out[0], se_reduce, channel)
        store(out[1], channel, apply_activation(hidden, SILU if has_smooth_gate else RELU))
    for chunk in range(count_chunks(se_expand.shape[1])):
        channel = get_chunk_start(chunk, se_expand.shape[1])
        logits = _compute_linear_chunk(out[1], se_expand, channel)
        store(out, channel, compute_sigmoid(logits) if has_smooth_gate else clamp(logits, 1.0))


@jit_parallel
def run_block(
    x: Array,
    expand_weight: Array,
    expand_coefficients: Array,
    expand_activation: int,
    depthwise_weight: Array,
    depthwise_coefficients: Array,
    depthwise_activation: int,
    se_reduce: Array,
    se_expand: Array,
    has_smooth_gate: bool,
    project_weight: Array,
    project_coefficients: Array,
    project_activation: int,
    residual: Array,
    layout: PaddedTileLayout,
    expand_offsets: Array,
    project_offsets: Array,
    taps: Array,
    scratch: Array,
    hidden_scratch: Array,
    gate_scratch: Array,
    out: Array,
) -> None:
    """Run the expansion, the depthwise convolution, the gate and the projection into `out`.

    For each worker, `scratch` holds a tile, `hidden_scratch` two outputs of the depthwise layer,
    and `gate_scratch` two rows of hidden channels.
    """
    origins, targets, offsets, weight_indices, phases, first_pixel_offset, row_stride, size = layout
    hidden_channels = depthwise_weight.shape[1]
    channels = out.shape[3]
    for worker in prange(len(scratch)):
        worker_layout = PaddedTileLayout(
            origins, targets, offsets, weight_indices, phases, first_pixel_offset, row_stride, size
        )
        tile = scratch[worker]
        fill_zeros(tile)
        z = hidden_scratch[worker, :1]
        y = hidden_scratch[worker, 1:]
        gate = gate_scratch[worker, : len(se_reduce)]  # Empty if there is no gate.
        for image_index in get_worker_range(np.intp(worker), len(scratch), len(x)):
            for chunk in range(count_chunks(hidden_channels)):
                channel = get_chunk_start(chunk, hidden_channels)
                source = image_index * (x.size // len(x))
                if len(expand_weight):
                    layer = (
                        expand_weight,
                        expand_coefficients,
                        expand_activation,
                        channel,
                        expand_offsets,
                        taps[: len(expand_weight)],
                    )
                    dense_conv.convolve_chunk(x, source, *layer, x[:0], tile, 0)
                else:
                    depthwise_conv.fill_tile(
                        x,
                        image_index,
                        channel,
                        expand_coefficients,
                        expand_activation,
                        worker_layout,
                        tile,
                    )
                depthwise_conv.convolve_tile(tile, 0, channel, depthwise_weight, worker_layout, z)
            if len(se_reduce):
                _compute_gate(
                    z,
                    depthwise_coefficients,
                    depthwise_activation,
                    se_reduce,
                    se_expand,
                    has_smooth_gate,
                    gate,
                )
            batch_norm.activate_image(
                z, 0, depthwise_coefficients, depthwise_activation, gate, z[:0], y
            )
            for chunk in range(count_chunks(channels)):
                channel = get_chunk_start(chunk, channels)
                layer = (
                    project_weight,
                    project_coefficients,
                    project_activation,
                    channel,
                    project_offsets,
                    taps[: len(project_weight)],
                )
                dense_conv.convolve_chunk(
                    y, 0, *layer, residual, out, image_index * (out.size // len(out)) + channel
                )
