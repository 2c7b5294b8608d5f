"""The two linear layers of a squeeze-and-excitation gate, forward and backward."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.cpu.block_specs import LayerSpec
from tellapart.backends.cpu.buffers import Gradients


class SqueezeExciteState(NamedTuple):
    """The gate, and the `[N, channels]` intermediates that its backward pass reads."""

    pooled: Tensor
    pre_activation: Tensor
    hidden: Tensor
    gate: Tensor


def squeeze_excite_forward(layer: LayerSpec, pooled: Tensor) -> SqueezeExciteState:
    reduce = layer.se.conv_reduce
    expand = layer.se.conv_expand
    pre_activation = functional.linear(pooled, reduce.weight.flatten(1), reduce.bias)
    hidden = functional.silu(pre_activation) if layer.has_smooth_gate else pre_activation.relu()
    logits = functional.linear(hidden, expand.weight.flatten(1), expand.bias)
    gate = logits.sigmoid() if layer.has_smooth_gate else functional.hardsigmoid(logits)
    return SqueezeExciteState(pooled, pre_activation, hidden, gate)


def _linear_backward(conv: Any, x: Tensor, dy: Tensor, gradients: Gradients) -> Tensor:
    gradients[conv.weight] = (dy.T @ x).view(conv.weight.shape)
    gradients[conv.bias] = dy.sum(0)
    return dy @ conv.weight.flatten(1)


def squeeze_excite_backward(
    layer: LayerSpec, state: SqueezeExciteState, d_gate: Tensor, gradients: Gradients
) -> Tensor:
    """Store the parameters' gradients in `gradients`, and return the gradient of `state.pooled`."""
    aten = torch.ops.aten
    if layer.has_smooth_gate:
        d_logits = aten.sigmoid_backward(d_gate, state.gate)
    else:
        d_logits = aten.hardtanh_backward(d_gate, state.gate, 0, 1).div_(6)
    d_hidden = _linear_backward(layer.se.conv_expand, state.hidden, d_logits, gradients)
    if layer.has_smooth_gate:
        d_pre_activation = aten.silu_backward(d_hidden, state.pre_activation)
    else:
        d_pre_activation = aten.threshold_backward(d_hidden, state.pre_activation, 0)
    return _linear_backward(layer.se.conv_reduce, state.pooled, d_pre_activation, gradients)
