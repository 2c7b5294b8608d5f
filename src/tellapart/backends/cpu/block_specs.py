"""Describe a timm model as a list of blocks that the kernels can run."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from timm.layers import BatchNormAct2d, Sigmoid
from timm.models import EfficientNet, MobileNetV3
from torch import nn

from tellapart.backends.cpu.kernels import activations
from tellapart.backends.cpu.kernels.codegen import LANES

_ACTIVATION_TYPES = {
    nn.Identity: activations.IDENTITY,
    nn.ReLU: activations.RELU,
    nn.ReLU6: activations.RELU6,
    nn.Hardswish: activations.HARDSWISH,
    nn.SiLU: activations.SILU,
}

# The hidden activation and the gate of each supported squeeze-and-excitation module.
_SQUEEZE_EXCITE_TYPES = {(nn.ReLU, nn.Hardsigmoid), (nn.SiLU, nn.Sigmoid), (nn.SiLU, Sigmoid)}

# For each timm block, the paths of each layer's convolution, BatchNorm and optional
# squeeze-and-excitation module, in execution order.
_BLOCK_LAYOUTS: dict[str, list[tuple[str, ...]]] = {
    "ConvBnAct": [("conv", "bn1")],
    "DepthwiseSeparableConv": [("conv_dw", "bn1", "se"), ("conv_pw", "bn2")],
    "InvertedResidual": [("conv_pw", "bn1"), ("conv_dw", "bn2", "se"), ("conv_pwl", "bn3")],
    "EdgeResidual": [("conv_exp", "bn1"), ("conv_pwl", "bn2")],
    "UniversalInvertedResidual": [
        (f"{name}.conv", f"{name}.bn") for name in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
    ],
}


class UnsupportedModelError(Exception):
    """Names the part of a model that the kernels lack."""


@dataclass(frozen=True)
class LayerSpec:
    """A convolution, its BatchNorm and activation, and an optional squeeze-and-excitation gate.

    The modules belong to the timm model.
    """

    conv: nn.Conv2d
    bn: Any
    activation_type: int
    se: Any = None

    @property
    def is_depthwise(self) -> bool:
        return self.conv.groups > 1

    @property
    def is_pointwise(self) -> bool:
        return self.conv.groups == 1 and self.conv.kernel_size == self.conv.stride == (1, 1)

    @property
    def has_smooth_gate(self) -> bool:
        """Whether `se` uses SiLU and a sigmoid, instead of ReLU and a hard sigmoid."""
        return self.se is not None and type(self.se.act1) is nn.SiLU


class BlockSpec(NamedTuple):
    """Consecutive layers, whose input is added to their output if `has_residual`."""

    layers: list[LayerSpec]
    has_residual: bool = False


def _require(condition: object, description: str) -> None:
    if not condition:
        raise UnsupportedModelError(description)


def _check_convolution(conv: Any) -> None:
    _require(type(conv) is nn.Conv2d, f"{type(conv).__name__} layers")
    kernel_size = conv.kernel_size[0]
    padding = kernel_size // 2
    _require(
        kernel_size % 2 == 1
        and conv.kernel_size == (kernel_size, kernel_size)
        and conv.padding == (padding, padding)
        and conv.stride[0] == conv.stride[1]
        and conv.dilation == (1, 1)
        and conv.bias is None
        and (conv.groups == 1 or conv.groups == conv.in_channels == conv.out_channels)
        and conv.out_channels >= LANES
        and conv.out_channels % 2 == 0,
        f"the convolution {conv}",
    )


def _check_squeeze_excite(se: Any, conv: nn.Conv2d) -> None:
    _require(
        type(se).__name__ == "SqueezeExcite"
        and hasattr(se, "conv_reduce")
        and se.conv_reduce.out_channels <= conv.out_channels,
        f"{type(se).__name__} attention layers of this shape",
    )
    _require(
        (type(se.act1), type(se.gate)) in _SQUEEZE_EXCITE_TYPES,
        f"squeeze-and-excitation with {type(se.act1).__name__} and {type(se.gate).__name__}",
    )


def _read_layer(conv: Any, bn: Any, se: Any = None) -> LayerSpec:
    _check_convolution(conv)
    _require(type(bn) is BatchNormAct2d, f"{type(bn).__name__} layers")
    _require(bn.affine and bn.momentum is not None, "BatchNorm with no weight or no momentum")
    _require(type(bn.act) in _ACTIVATION_TYPES, f"the {type(bn.act).__name__} activation")
    if isinstance(se, nn.Identity):
        se = None
    if se is not None:
        _check_squeeze_excite(se, conv)
        _require(conv.groups > 1, "squeeze-and-excitation after a dense convolution")
    return LayerSpec(conv, bn, _ACTIVATION_TYPES[type(bn.act)], se)


def read_block(block: Any) -> BlockSpec:
    """Describe one timm block, or raise UnsupportedModelError."""
    block_type = type(block).__name__
    _require(block_type in _BLOCK_LAYOUTS, f"{block_type} blocks")
    layout = _BLOCK_LAYOUTS[block_type]
    modules = dict(block.named_modules())
    known_paths = tuple(f"{path}." for paths in layout for path in paths)
    for path, module in modules.items():
        is_container = any(known.startswith(f"{path}.") for known in known_paths)
        if path and not is_container and not path.startswith(known_paths):
            _require(isinstance(module, nn.Identity), f"{type(module).__name__} layers")
    layers = [
        _read_layer(*(modules[path] for path in paths)) for paths in layout if paths[0] in modules
    ]
    for layer, next_layer in pairwise(layers):
        _require(
            layer.se is None or not next_layer.is_depthwise,
            "squeeze-and-excitation before a depthwise convolution",
        )
    return BlockSpec(layers, block.has_skip)


def read_blocks(model: Any) -> list[BlockSpec]:
    """Describe `model` from its stem up to its pooling, or raise UnsupportedModelError."""
    _require(type(model) in (MobileNetV3, EfficientNet), f"the {type(model).__name__} architecture")
    blocks = [BlockSpec([_read_layer(model.conv_stem, model.bn1)])]
    blocks += [read_block(block) for stage in model.blocks for block in stage]
    if not isinstance(model.conv_head, nn.Identity):
        _require(type(model) is EfficientNet, "a convolution after the pooling")
        blocks.append(BlockSpec([_read_layer(model.conv_head, model.bn2)]))
    return blocks
