"""An inverted residual block in eval mode, with its weights packed once for `fused_block`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.cpu import buffers, ops
from tellapart.backends.cpu.block_specs import BlockSpec, LayerSpec
from tellapart.backends.cpu.buffers import OMITTED
from tellapart.backends.cpu.kernels import fused_block, index_tables
from tellapart.backends.cpu.kernels.activations import IDENTITY
from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.jit import Array

# From this many input channels on, int16 products save more time than fusing the layers does.
_MIN_INT16_CHANNELS = 64


def should_fuse(block: BlockSpec, use_int16: bool) -> bool:
    """Return whether a `FrozenBlock` can run `block` faster than its separate layers.

    It covers an optional pointwise layer, then a depthwise and a pointwise one.
    """
    if use_int16 and block.layers[0].conv.in_channels >= _MIN_INT16_CHANNELS:
        return False
    if len(block.layers) not in (2, 3):
        return False
    *expansion, depthwise, projection = block.layers
    return depthwise.is_depthwise and all(layer.is_pointwise for layer in (*expansion, projection))


def _pack_pointwise(layer: LayerSpec, dtype: torch.dtype) -> tuple[Array, Array, int]:
    """Return the layer's kernel arguments. In bfloat16, a float32 element holds two weights."""
    weight = layer.conv.weight.detach().flatten(1).to(dtype).view(torch.float32)
    coefficients = ops.compute_frozen_coefficients(layer)
    return buffers.transpose_weight(weight), coefficients, layer.activation_type


def _pack_linear(conv: Any, scale: float = 1, shift: float = 0) -> Array:
    """Return the weight of `conv(x) * scale + shift`, with the bias as its last row."""
    weight = torch.cat([conv.weight.flatten(1) * scale, conv.bias[:, None] * scale + shift], 1)
    missing_outputs = max(LANES - len(weight), 0)
    return buffers.transpose_weight(functional.pad(weight, (0, 0, 0, missing_outputs)))


def _pack_squeeze_excite(layer: LayerSpec) -> tuple[Array, Array, bool]:
    if layer.se is None:
        return OMITTED, OMITTED, False
    # A hard sigmoid is `x / 6 + 0.5` clamped, so its affine part is folded into the weight.
    scale, shift = (1, 0) if layer.has_smooth_gate else (1 / 6, 0.5)
    expand_weight = _pack_linear(layer.se.conv_expand, scale, shift)
    return _pack_linear(layer.se.conv_reduce), expand_weight, layer.has_smooth_gate


class FrozenBlock:
    """Runs a block that `should_fuse` accepts, as its parameters and statistics are now."""

    def __init__(self, block: BlockSpec, dtype: torch.dtype) -> None:
        *expansion, depthwise, projection = block.layers
        self._depthwise_conv = depthwise.conv
        self._has_residual = block.has_residual
        self._out_channels = projection.conv.out_channels
        hidden_channels = depthwise.conv.groups
        max_in_channels = max(hidden_channels, block.layers[0].conv.in_channels)
        self._taps = np.arange(0, max_in_channels, torch.float32.itemsize // dtype.itemsize)
        if expansion:
            expansion_arguments = _pack_pointwise(expansion[0], dtype)
        else:
            identity = ops.create_identity_coefficients(hidden_channels)
            expansion_arguments = (OMITTED, identity, IDENTITY)
        self._weight_arguments = (
            *expansion_arguments,
            buffers.transpose_weight(depthwise.conv.weight),
            ops.compute_frozen_coefficients(depthwise),
            depthwise.activation_type,
            *_pack_squeeze_excite(depthwise),
            *_pack_pointwise(projection, dtype),
        )

    def __call__(self, x: Tensor) -> Tensor:
        image_count, height, width, in_channels = x.shape
        conv = self._depthwise_conv
        hidden_channels = conv.groups
        out_channels = self._out_channels
        out_height, out_width = buffers.get_output_size(conv, height, width)
        layout = index_tables.build_forward_layout(
            height, width, hidden_channels, conv.kernel_size[0], conv.stride[0]
        )
        expand_offsets = index_tables.build_pointwise_offsets(
            height, width, in_channels, layout.first_pixel_offset, layout.row_stride, LANES
        )
        project_offsets = index_tables.build_pointwise_offsets(
            out_height, out_width, hidden_channels, 0, out_width * out_channels, out_channels
        )
        worker_count = buffers.get_worker_count(image_count)
        inputs = buffers.as_array(x)
        y = x.new_empty(image_count, out_height, out_width, out_channels)
        fused_block.run_block(
            inputs,
            *self._weight_arguments,
            inputs if self._has_residual else inputs[:0],
            layout,
            expand_offsets,
            project_offsets,
            self._taps,
            buffers.allocate_array(worker_count, layout.size),
            buffers.as_array(x.new_empty(worker_count, 2, out_height, out_width, hidden_channels)),
            buffers.allocate_array(worker_count, 2, hidden_channels),
            buffers.as_array(y),
        )
        return y
