"""The entry point of the tuned CPU path."""

import logging

import torch
from torch import nn

from tellapart.backends.cpu.autograd import FusedBackbone
from tellapart.backends.cpu.block_specs import UnsupportedModelError, read_blocks
from tellapart.backends.cpu.kernels.codegen import HAS_FAST_INT16

logger = logging.getLogger(__name__)


def build_fused_backbone(
    backbone: nn.Module, dtype: torch.dtype, allow_int16: bool = False
) -> FusedBackbone | None:
    """Wrap `backbone` in the CPU kernels, or log why they do not cover it and return None.

    With `allow_int16`, float32 pointwise convolutions use int16 products where those are faster.
    """
    try:
        blocks = read_blocks(backbone)
    except UnsupportedModelError as error:
        if backbone.training:  # A teacher, in eval mode, is not the user's choice of model.
            logger.info("Training in stock PyTorch, because the tuned CPU kernels lack %s.", error)
        return None
    return FusedBackbone(blocks, dtype, allow_int16 and HAS_FAST_INT16 and dtype == torch.float32)
