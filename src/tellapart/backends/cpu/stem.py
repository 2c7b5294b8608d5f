"""The first convolution, which reads uint8 pixels and normalizes them itself."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tellapart.backends.cpu import buffers
from tellapart.backends.cpu.kernels import dense_conv, index_tables
from tellapart.backends.cpu.kernels.jit import Array


class StemInput(NamedTuple):
    """A batch of images, and how to convert it for the stem."""

    pixels: Array  # uint8 `[N, H, W, 3]`.
    normalization: Array  # `[2, 3]`: the scale and the offset of each color channel.
    dtype: torch.dtype  # The dtype of the feature maps.


def _build_kernel_arguments(conv: nn.Conv2d, x: StemInput) -> tuple[Array, ...]:
    image_count, height, width, _ = x.pixels.shape
    kernel_size = conv.kernel_size[0]
    pixel_offsets, taps = index_tables.build_stem_offsets(
        height, width, conv.out_channels, kernel_size, conv.stride[0]
    )
    scratch = buffers.allocate_array(
        buffers.get_worker_count(image_count),
        height + 2 * kernel_size - 1,
        3 * (width + kernel_size - 1),
    )
    pixels = np.ascontiguousarray(x.pixels).reshape(image_count, height, -1)
    return pixels, np.tile(x.normalization, width), pixel_offsets, taps, scratch


def stem_forward(
    conv: nn.Conv2d, x: StemInput, coefficients: Array, activation_type: int
) -> Tensor:
    """Return `activation(batch_norm(conv(x)))` as `[N, h, w, C]`."""
    output_size = buffers.get_output_size(conv, *x.pixels.shape[1:3])
    y = torch.empty(len(x.pixels), *output_size, conv.out_channels, dtype=x.dtype)
    weight = buffers.transpose_weight(conv.weight.permute(0, 2, 3, 1))
    arguments = _build_kernel_arguments(conv, x)
    dense_conv.convolve_stem(*arguments, weight, coefficients, activation_type, buffers.as_array(y))
    return y


def stem_backward(conv: nn.Conv2d, x: StemInput, dz: Tensor) -> Tensor:
    """Return the gradient of the weight."""
    partial_gradient = buffers.allocate_partial_gradient(conv, buffers.get_worker_count(len(dz)))
    arguments = _build_kernel_arguments(conv, x)
    dense_conv.compute_stem_weight_gradient(*arguments, buffers.as_array(dz), partial_gradient)
    d_weight = buffers.reduce_partial_gradient(conv, partial_gradient)
    return d_weight.view(-1, *conv.kernel_size, 3).permute(0, 3, 1, 2).contiguous()
