"""Dense (ungrouped) convolutions of contiguous `[N, H, W, C]` feature maps.

oneDNN is the fastest library for them. PyTorch calls it for bfloat16 matrix products, but for
float32 only in convolutions.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.cpu import int16
from tellapart.backends.cpu.block_specs import LayerSpec

# With so few input channels, a bfloat16 gradient is faster as a convolution than as a product.
_MAX_NARROW_CHANNELS = 24


def _to_channels_first(feature_maps: Tensor) -> Tensor:
    return feature_maps.permute(0, 3, 1, 2)


def _to_channels_last(feature_maps: Tensor) -> Tensor:
    return feature_maps.permute(0, 2, 3, 1).contiguous()


def dense_forward(layer: LayerSpec, x: Tensor, weight: Tensor, use_int16: bool) -> Tensor:
    """Convolve `x` with `weight`, which is the layer's weight in the dtype of `x`."""
    if layer.is_pointwise and use_int16:
        z = int16.multiply_packed(x.flatten(0, 2), int16.pack_transposed(weight.flatten(1)))
        return z.view(*x.shape[:3], len(weight))
    if layer.is_pointwise and x.dtype == torch.bfloat16:
        return functional.linear(x, weight.flatten(1))
    conv = layer.conv
    z = functional.conv2d(_to_channels_first(x), weight, None, conv.stride, conv.padding)
    return _to_channels_last(z)


def dense_backward(
    layer: LayerSpec, x: Tensor, weight: Tensor, dz: Tensor, needs_dx: bool, use_int16: bool
) -> tuple[Tensor | None, Tensor]:
    """Return the gradient of `x` if `needs_dx`, and the float32 gradient of `weight`."""
    dx = None
    if layer.is_pointwise and use_int16:
        d_weight = int16.multiply_transposed(dz.flatten(0, 2), x.flatten(0, 2))
        if needs_dx:
            packed_weight = int16.pack_matrix(weight.flatten(1))
            dx = int16.multiply_packed(dz.flatten(0, 2), packed_weight).view_as(x)
    elif layer.is_pointwise and x.dtype == torch.bfloat16 and x.shape[3] > _MAX_NARROW_CHANNELS:
        d_weight = dz.flatten(0, 2).T @ x.flatten(0, 2)
        if needs_dx:
            dx = dz @ weight.flatten(1)
    else:
        dx_channels_first, d_weight, _ = torch.ops.aten.convolution_backward(
            _to_channels_first(dz),
            _to_channels_first(x),
            weight,
            bias_sizes=None,
            stride=layer.conv.stride,
            padding=layer.conv.padding,
            dilation=(1, 1),
            transposed=False,
            output_padding=(0, 0),
            groups=1,
            output_mask=(needs_dx, True, False),
        )
        if needs_dx:
            dx = _to_channels_last(dx_channels_first)
    return dx, d_weight.float().reshape(weight.shape)
