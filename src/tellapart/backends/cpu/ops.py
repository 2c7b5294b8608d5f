"""BatchNorm, activations and depthwise convolutions on tensors, forward and backward.

Feature maps are contiguous `[N, H, W, C]`, in bfloat16 or float32. Parameters stay float32.
`x` is a convolution's input, `z` its output, and `y` the output of the whole layer. The prefix `d`
marks the loss's gradient with respect to each.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tellapart.backends.cpu import buffers
from tellapart.backends.cpu.block_specs import LayerSpec
from tellapart.backends.cpu.buffers import OMITTED, Gradients, allocate_zeros, as_array
from tellapart.backends.cpu.kernels import batch_norm, depthwise_conv, index_tables
from tellapart.backends.cpu.kernels.activations import IDENTITY
from tellapart.backends.cpu.kernels.codegen import LANES
from tellapart.backends.cpu.kernels.jit import Array
from tellapart.backends.cpu.squeeze_excite import SqueezeExciteState, squeeze_excite_backward


class DeferredActivation(NamedTuple):
    """Feature maps whose BatchNorm and activation are applied by the kernel that reads them."""

    values: Array
    coefficients: Array
    activation_type: int


class OutputGradient(NamedTuple):
    """The gradient of a layer's output or, if its `sums` are given, of its activation's input."""

    values: Tensor
    sums: Array | None = None


class BatchNormBackwardState(NamedTuple):
    """What a kernel needs to backpropagate `dy` through a layer's gate and BatchNorm."""

    dy: Tensor
    z: DeferredActivation
    gate: Array
    pool_gradient: Array


def _allocate_sums(feature_maps: Array, row_count: int = 2) -> Array:
    return allocate_zeros(len(feature_maps), row_count, feature_maps.shape[3])


def create_identity_coefficients(channels: int) -> Array:
    coefficients = np.zeros((batch_norm.COEFFICIENT_COUNT, channels), np.float32)
    coefficients[batch_norm.SCALE] = 1
    return coefficients


def defer_identity(x: Tensor) -> DeferredActivation:
    """Wrap feature maps that need no BatchNorm and no activation."""
    return DeferredActivation(as_array(x), create_identity_coefficients(x.shape[3]), IDENTITY)


def _compute_coefficients(layer: LayerSpec, moments: Array, value_count: int) -> Array:
    bn = layer.bn
    coefficients = np.empty((batch_norm.COEFFICIENT_COUNT, moments.shape[2]), np.float32)
    state = map(as_array, (bn.weight, bn.bias, bn.running_mean, bn.running_var))
    batch_norm.update_statistics(moments, value_count, *state, bn.eps, bn.momentum, coefficients)
    return coefficients


def compute_frozen_coefficients(layer: LayerSpec) -> Array:
    """Return the BatchNorm's coefficients from its running statistics."""
    return _compute_coefficients(layer, allocate_zeros(0, 2, layer.conv.out_channels), 0)


def _defer_activation(layer: LayerSpec, z: Array, moments: Array) -> DeferredActivation:
    if layer.bn.training:
        coefficients = _compute_coefficients(layer, moments, z[..., 0].size)
    else:
        coefficients = compute_frozen_coefficients(layer)
    return DeferredActivation(z, coefficients, layer.activation_type)


def batch_norm_forward(layer: LayerSpec, z: Tensor) -> DeferredActivation:
    """Compute the BatchNorm's coefficients and, in training mode, update its statistics."""
    values = as_array(z)
    moments = _allocate_sums(values)
    if layer.bn.training:
        batch_norm.compute_moments(values, as_array(layer.bn.running_mean), moments)
    return _defer_activation(layer, values, moments)


def depthwise_forward(layer: LayerSpec, x: DeferredActivation) -> DeferredActivation:
    """Run a depthwise convolution and `batch_norm_forward` in one pass."""
    conv = layer.conv
    image_count, height, width, channels = x.values.shape
    z_shape = (image_count, *buffers.get_output_size(conv, height, width), channels)
    z = as_array(buffers.allocate_tensor_like(x.values, z_shape))
    moments = _allocate_sums(z)
    layout = index_tables.build_forward_layout(
        height, width, channels, conv.kernel_size[0], conv.stride[0]
    )
    weight = buffers.transpose_weight(conv.weight)
    scratch = buffers.allocate_array(buffers.get_worker_count(image_count), layout.size)
    center = as_array(layer.bn.running_mean)
    depthwise_conv.convolve_batch(*x, weight, layout, scratch, center, moments, z)
    return _defer_activation(layer, z, moments)


def average_pool(z: DeferredActivation) -> Tensor:
    """Return the `[N, C]` mean over pixels of the activated feature maps."""
    pooled = allocate_zeros(len(z.values), z.values.shape[3])
    batch_norm.average_pool(*z, pooled)
    return torch.from_numpy(pooled)


def materialize_activation(
    z: DeferredActivation, se_state: SqueezeExciteState | None, residual: Tensor | None
) -> Tensor:
    """Return `activation(batch_norm(z)) * gate + residual`."""
    y = buffers.allocate_tensor_like(z.values, z.values.shape)
    gate = OMITTED if se_state is None else as_array(se_state.gate)
    residual_values = z.values[:0] if residual is None else as_array(residual)
    batch_norm.activate_batch(*z, gate, residual_values, as_array(y))
    return y


def reduce_batch_norm_gradients(
    layer: LayerSpec,
    z: DeferredActivation,
    se_state: SqueezeExciteState | None,
    dy: OutputGradient,
    gradients: Gradients,
) -> BatchNormBackwardState:
    """Reduce `dy` over the batch, and store the gradients of the BatchNorm and the gate."""
    image_count, height, width, channels = z.values.shape
    sums = dy.sums
    if sums is None:
        sums = _allocate_sums(z.values, 2 if se_state is None else 5)
        batch_norm.compute_gradient_sums(as_array(dy.values), *z, sums)
    else:
        z = z._replace(activation_type=IDENTITY)
    gate = pool_gradient = OMITTED
    if se_state is not None:
        gate = as_array(se_state.gate)
        d_gate = torch.from_numpy(sums[:, batch_norm.SUM_GATE_GRADIENT])
        d_pooled = squeeze_excite_backward(layer, se_state, d_gate, gradients)
        pool_gradient = as_array(d_pooled.div_(height * width))
    affine_gradients = np.empty((2, channels), np.float32)
    batch_norm.compute_backward_coefficients(
        sums, gate, pool_gradient, image_count * height * width, z.coefficients, affine_gradients
    )
    gradients[layer.bn.bias], gradients[layer.bn.weight] = map(torch.from_numpy, affine_gradients)
    return BatchNormBackwardState(dy.values, z, gate, pool_gradient)


def batch_norm_backward(state: BatchNormBackwardState, in_place: bool) -> Tensor:
    """Return `dz` for a layer with no gate. With `in_place`, it overwrites `state.dy`."""
    dz = state.dy if in_place else torch.empty_like(state.dy)
    batch_norm.compute_input_gradient(as_array(state.dy), *state.z, as_array(dz))
    return dz


def depthwise_backward(
    conv: nn.Conv2d, x: DeferredActivation, state: BatchNormBackwardState
) -> tuple[OutputGradient, Tensor]:
    """Return the gradient of the previous layer's activation input, and of the weight."""
    image_count, height, width, channels = x.values.shape
    layout = index_tables.build_backward_layout(
        height, width, channels, conv.kernel_size[0], conv.stride[0]
    )
    tap_order = torch.from_numpy(layout.weight_indices)
    worker_count = buffers.get_worker_count(image_count)
    dx = buffers.allocate_tensor_like(x.values, x.values.shape)
    sums = _allocate_sums(x.values)
    partial_gradient = buffers.allocate_partial_gradient(conv, worker_count)
    depthwise_conv.backpropagate_batch(
        *x,
        buffers.transpose_weight(conv.weight.flatten(1)[:, tap_order]),
        layout,
        buffers.allocate_array(worker_count, layout.size),
        buffers.allocate_array(worker_count, len(layout.origins), LANES),
        as_array(state.dy),
        *state.z,
        state.gate,
        state.pool_gradient,
        as_array(dx),
        sums,
        partial_gradient,
    )
    d_weight = buffers.reduce_partial_gradient(conv, partial_gradient)
    return OutputGradient(dx, sums), d_weight[:, tap_order.argsort()].reshape(conv.weight.shape)
