"""Run a list of blocks as one autograd node, with an explicit backward pass."""

from typing import Any, NamedTuple

import numba
import torch
from torch import Tensor

from tellapart.backends.cpu import ops
from tellapart.backends.cpu.block_specs import BlockSpec, LayerSpec
from tellapart.backends.cpu.buffers import Gradients
from tellapart.backends.cpu.dense import dense_backward, dense_forward
from tellapart.backends.cpu.frozen_block import FrozenBlock, should_fuse
from tellapart.backends.cpu.kernels.activations import IDENTITY
from tellapart.backends.cpu.ops import DeferredActivation, OutputGradient
from tellapart.backends.cpu.squeeze_excite import SqueezeExciteState, squeeze_excite_forward
from tellapart.backends.cpu.stem import StemInput, stem_backward, stem_forward


class _LayerState(NamedTuple):
    """What a layer's forward pass saves for its backward pass."""

    layer: LayerSpec
    x: Tensor | DeferredActivation | StemInput
    weight: Tensor | None  # A dense convolution's weight, in the dtype of `x`.
    z: DeferredActivation
    se_state: SqueezeExciteState | None


def _layer_forward(layer: LayerSpec, x: Any, use_int16: bool) -> _LayerState:
    weight = None
    if isinstance(x, StemInput):
        identity = ops.create_identity_coefficients(layer.conv.out_channels)
        z = ops.batch_norm_forward(layer, stem_forward(layer.conv, x, identity, IDENTITY))
    elif layer.is_depthwise:
        if not isinstance(x, DeferredActivation):
            x = ops.defer_identity(x)
        z = ops.depthwise_forward(layer, x)
    else:
        weight = layer.conv.weight.to(x.dtype)
        z = ops.batch_norm_forward(layer, dense_forward(layer, x, weight, use_int16))
    se_state = None if layer.se is None else squeeze_excite_forward(layer, ops.average_pool(z))
    return _LayerState(layer, x, weight, z, se_state)


def _block_forward(block: BlockSpec, x: Any, use_int16: bool) -> tuple[Tensor, list[_LayerState]]:
    state = _layer_forward(block.layers[0], x, use_int16)
    states = [state]
    for layer in block.layers[1:]:
        if layer.is_depthwise:
            state = _layer_forward(layer, state.z, use_int16)
        else:
            y = ops.materialize_activation(state.z, state.se_state, None)
            state = _layer_forward(layer, y, use_int16)
        states.append(state)
    residual = x if block.has_residual else None
    return ops.materialize_activation(state.z, state.se_state, residual), states


def _block_backward(
    block: BlockSpec,
    states: list[_LayerState],
    dy: Tensor,
    needs_dx: bool,
    use_int16: bool,
    gradients: Gradients,
) -> Tensor | None:
    """Store the parameters' gradients, and return the input's gradient if `needs_dx`.

    `states` is emptied, which frees each layer's feature maps as early as possible.
    """
    gradient = OutputGradient(dy)
    while states:
        layer, x, weight, z, se_state = states.pop()
        backward_state = ops.reduce_batch_norm_gradients(layer, z, se_state, gradient, gradients)
        if isinstance(x, DeferredActivation):
            gradient, d_weight = ops.depthwise_backward(layer.conv, x, backward_state)
        else:
            dz = ops.batch_norm_backward(backward_state, in_place=gradient.values is not dy)
            if isinstance(x, StemInput):
                d_weight = stem_backward(layer.conv, x, dz)
            else:
                assert weight is not None
                layer_needs_dx = needs_dx or bool(states)
                dx, d_weight = dense_backward(layer, x, weight, dz, layer_needs_dx, use_int16)
                if dx is not None:
                    gradient = OutputGradient(dx)
        gradients[layer.conv.weight] = d_weight
    if not needs_dx:
        return None
    return gradient.values.add_(dy) if block.has_residual else gradient.values


class _TrainableBlocks(torch.autograd.Function):
    """Returns gradients for `parameters` only, since everything before these blocks is frozen."""

    @staticmethod
    def forward(
        ctx: Any, x: Any, blocks: list[BlockSpec], use_int16: bool, *parameters: Tensor
    ) -> Tensor:
        ctx.parameters = parameters
        ctx.use_int16 = use_int16
        ctx.tape = []
        for block in blocks:
            x, states = _block_forward(block, x, use_int16)
            ctx.tape.append((block, states))
        return x

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradients: Gradients = {}
        dy: Tensor | None = output_gradients[0].contiguous()
        while dy is not None:
            block, states = ctx.tape.pop()
            dy = _block_backward(block, states, dy, bool(ctx.tape), ctx.use_int16, gradients)
        return None, None, None, *(gradients.pop(parameter) for parameter in ctx.parameters)


def _list_parameters(block: BlockSpec) -> list[Tensor]:
    modules = [module for layer in block.layers for module in (layer.conv, layer.bn, layer.se)]
    return [
        parameter for module in modules if module is not None for parameter in module.parameters()
    ]


class FusedBackbone:
    """Computes a backbone's last feature maps, `[N, h, w, C]`, with the CPU kernels.

    It uses the model's own parameters and buffers. The leading blocks whose BatchNorm is in eval
    mode are frozen: they save nothing for the backward pass and get no gradients.
    """

    def __init__(
        self, blocks: list[BlockSpec], dtype: torch.dtype, use_int16: bool = False
    ) -> None:
        self.blocks = blocks
        self.use_int16 = use_int16
        self._dtype = dtype
        self._parameters = [_list_parameters(block) for block in blocks]
        # By block index: the version of the parameters, and the block packed from them.
        self._frozen_blocks: dict[int, tuple[int, FrozenBlock]] = {}
        # Starting Numba's pool resets the OpenMP thread count that the two libraries share.
        thread_count = torch.get_num_threads()
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(thread_count)

    def _run_frozen_block(self, index: int, x: Any) -> Tensor:
        block = self.blocks[index]
        if isinstance(x, StemInput):
            (layer,) = block.layers
            coefficients = ops.compute_frozen_coefficients(layer)
            return stem_forward(layer.conv, x, coefficients, layer.activation_type)
        if not should_fuse(block, self.use_int16):
            return _block_forward(block, x, self.use_int16)[0]
        version = sum(parameter._version for parameter in self._parameters[index])
        if index not in self._frozen_blocks or self._frozen_blocks[index][0] != version:
            self._frozen_blocks[index] = version, FrozenBlock(block, self._dtype)
        return self._frozen_blocks[index][1](x)

    def __call__(self, x: Any) -> Tensor:
        """Run the blocks on a `StemInput` or, if they have no stem, on feature maps."""
        frozen_count = sum(not block.layers[0].bn.training for block in self.blocks)
        # Training mode updates running statistics, which no parameter's version reflects.
        for index in range(frozen_count, len(self.blocks)):
            self._frozen_blocks.pop(index, None)
        with torch.no_grad():
            for index in range(frozen_count):
                x = self._run_frozen_block(index, x)
        if frozen_count < len(self.blocks):
            parameters = [
                parameter for group in self._parameters[frozen_count:] for parameter in group
            ]
            x = _TrainableBlocks.apply(x, self.blocks[frozen_count:], self.use_int16, *parameters)
        return x
