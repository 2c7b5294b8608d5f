"""Activation functions and their derivatives, for a vector or a group of vectors."""

import math
from typing import Any

from tellapart.backends.cpu.kernels.jit import jit_inline
from tellapart.backends.cpu.kernels.simd import exp2, fma, select_less, splat

IDENTITY, RELU, RELU6, HARDSWISH, SILU = range(5)

_LOG2_E = math.log2(math.e)
_MAX_EXPONENT = 60  # Saturates the sigmoid well before its products become subnormal.


@jit_inline
def clamp(x: Any, maximum: float) -> Any:
    """Limit `x` to the range 0 to `maximum`."""
    x = select_less(x, splat(0), splat(0), x)
    return select_less(splat(maximum), x, splat(maximum), x)


@jit_inline
def compute_sigmoid(x: Any) -> Any:
    exponent = x * splat(-_LOG2_E)
    exponent = select_less(exponent, splat(-_MAX_EXPONENT), splat(-_MAX_EXPONENT), exponent)
    exponent = select_less(splat(_MAX_EXPONENT), exponent, splat(_MAX_EXPONENT), exponent)
    return splat(1) / (splat(1) + exp2(exponent))


@jit_inline
def apply_activation(x: Any, activation_type: int) -> Any:
    if activation_type == RELU:
        return select_less(x, splat(0), splat(0), x)
    if activation_type == RELU6:
        return clamp(x, 6.0)
    if activation_type == HARDSWISH:
        return x * clamp(fma(x, splat(1 / 6), splat(0.5)), 1.0)
    if activation_type == SILU:
        return x * compute_sigmoid(x)
    return x


@jit_inline
def activation_backward(gradient: Any, x: Any, activation_type: int) -> Any:
    """Multiply `gradient` by the activation's derivative at `x`."""
    zero = splat(0)
    if activation_type == RELU:
        return select_less(zero, x, gradient, zero)
    if activation_type == RELU6:
        return select_less(zero, x, select_less(x, splat(6), gradient, zero), zero)
    if activation_type == HARDSWISH:
        curved_gradient = gradient * fma(x, splat(1 / 3), splat(0.5))
        return select_less(splat(-3), x, select_less(x, splat(3), curved_gradient, gradient), zero)
    if activation_type == SILU:
        sigmoid = compute_sigmoid(x)
        return gradient * fma(x * sigmoid, splat(1) - sigmoid, sigmoid)
    return gradient
