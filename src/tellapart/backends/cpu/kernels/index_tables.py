"""Offset tables that let one loop, with no bounds checks, serve any layer size and stride.

One channel chunk of one image is copied into a zero-padded float32 tile. Each output pixel reads
the tile at `origins[pixel] + taps[tap]`, and is stored at `targets[pixel]` in its image. Pixels are
processed in groups. A padding pixel of a group reads zeros, and a real pixel overwrites it.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tellapart.backends.cpu.kernels.codegen import GROUP_SIZE, LANES
from tellapart.backends.cpu.kernels.jit import Array


class PaddedTileLayout(NamedTuple):
    """The offset tables of one depthwise convolution, in float32 elements."""

    origins: Array
    targets: Array
    taps: Array
    weight_indices: Array  # The index of each tap's weight: a permutation.
    phases: Array  # `[phases, 4]`: a range of pixels, and the range of taps that they share.
    first_pixel_offset: int
    row_stride: int
    size: int


def _get_grid_offsets(rows: Array, columns: Array, row_stride: int, step: int) -> Array:
    return np.ravel(rows[:, None] * row_stride + columns * step).astype(np.intp)


def _build_layout(
    source_shape: tuple[int, int],
    kernel_size: int,
    row_length: int,
    channels: int,
    phases: list[list[Array]],
) -> PaddedTileLayout:
    """Build the tables. A phase lists, per axis: outputs, origins, weight indices and taps."""
    padding = kernel_size // 2
    row_stride = (source_shape[1] + 2 * padding) * LANES
    zero_offset = (source_shape[0] + padding) * row_stride  # The start of the bottom padding.
    columns: list[list[Array]] = [[], [], [], []]
    for ys, y_origins, y_weights, y_taps, xs, x_origins, x_weights, x_taps in phases:
        group_padding = (-len(ys) * len(xs) % GROUP_SIZE, 0)
        origins = _get_grid_offsets(y_origins, x_origins, row_stride, LANES)
        columns[0].append(np.pad(origins, group_padding, constant_values=zero_offset))
        columns[1].append(
            np.pad(
                _get_grid_offsets(ys, xs, row_length * channels, channels), group_padding, "edge"
            )
        )
        columns[2].append(_get_grid_offsets(y_taps, x_taps, row_stride, LANES))
        columns[3].append(_get_grid_offsets(y_weights, x_weights, kernel_size, 1))
    pixels, taps = (np.cumsum([0, *map(len, columns[i])]) for i in (0, 2))
    bounds = np.stack([pixels[:-1], pixels[1:], taps[:-1], taps[1:]], axis=1)
    origins, targets, offsets, weight_indices = map(np.concatenate, columns)
    first_pixel_offset = padding * (row_stride + LANES)
    return PaddedTileLayout(
        origins,
        targets,
        offsets,
        weight_indices,
        bounds,
        first_pixel_offset,
        row_stride,
        zero_offset + kernel_size * row_stride,
    )


@cache
def build_forward_layout(
    height: int, width: int, channels: int, kernel_size: int, stride: int
) -> PaddedTileLayout:
    """Build the layout of a tile that holds the convolution's input."""

    def index_axis(length: int) -> list[Array]:
        origins = np.arange(0, length, stride)
        return [origins // stride, origins, np.arange(kernel_size), np.arange(kernel_size)]

    return _build_layout(
        (height, width),
        kernel_size,
        -(-width // stride),
        channels,
        [index_axis(height) + index_axis(width)],
    )


@cache
def build_backward_layout(
    height: int, width: int, channels: int, kernel_size: int, stride: int
) -> PaddedTileLayout:
    """Build the layout of a tile that holds the output gradient, with a phase per stride offset."""
    padding = kernel_size // 2

    def index_axis(length: int) -> list[list[Array]]:
        return [
            [
                inputs,
                inputs // stride,
                weight_indices,
                padding + (phase + padding - weight_indices) // stride,
            ]
            for phase in range(stride)
            for inputs in [np.arange(phase, length, stride)]
            for weight_indices in [np.arange((phase + padding) % stride, kernel_size, stride)]
        ]

    phases = [rows + columns for rows, columns in product(index_axis(height), index_axis(width))]
    return _build_layout(
        (-(-height // stride), -(-width // stride)), kernel_size, width, channels, phases
    )


def _group_offsets(origins: Array, targets: Array, padding_origin: int) -> Array:
    """Arrange offsets as the `pixel_offsets` of `dense_conv.convolve_chunk`."""
    group_padding = (-len(origins) % GROUP_SIZE, 0)
    rows = (
        np.pad(origins, group_padding, constant_values=padding_origin),
        np.pad(targets, group_padding, "edge"),
    )
    return np.stack([row.reshape(-1, GROUP_SIZE) for row in rows], axis=1)


@cache
def build_pointwise_offsets(
    height: int, width: int, channels: int, first_pixel_offset: int, row_stride: int, step: int
) -> Array:
    """Map the pixels of a feature map to a grid that starts at `first_pixel_offset`."""
    targets = first_pixel_offset + _get_grid_offsets(
        np.arange(height), np.arange(width), row_stride, step
    )
    return _group_offsets(np.arange(height * width) * channels, targets, 0)


@cache
def build_stem_offsets(
    height: int, width: int, channels: int, kernel_size: int, stride: int
) -> tuple[Array, Array]:
    """Return the pixel offsets and taps in a padded RGB image, followed by rows of zeros."""
    row_stride = 3 * (width + kernel_size - 1)
    origins = _get_grid_offsets(
        np.arange(0, height, stride), np.arange(0, width, stride), row_stride, 3
    )
    pixel_offsets = _group_offsets(
        origins, np.arange(len(origins)) * channels, (height + kernel_size - 1) * row_stride
    )
    return pixel_offsets, _get_grid_offsets(
        np.arange(kernel_size), np.arange(3 * kernel_size), row_stride, 1
    )
