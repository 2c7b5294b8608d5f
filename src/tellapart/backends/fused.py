"""The backend that runs the backbone with the fused CPU kernels."""

import math
from functools import cached_property
from itertools import accumulate
from operator import mul

import numpy as np
import torch
from torch import Tensor

from tellapart.backends.base import INTERMEDIATE_STRIDE, Backend
from tellapart.backends.cpu.autograd import FusedBackbone
from tellapart.backends.cpu.stem import StemInput
from tellapart.backends.distributed import DistributedContext
from tellapart.imaging.decoding import Pixels
from tellapart.models.classifier import ImageModel


class FusedCpuBackend(Backend):
    """Replaces `ImageModel.encode` with `fused_backbone`, which shares the model's parameters."""

    implementation_name = "tuned kernels"

    def __init__(
        self,
        model: ImageModel,
        fused_backbone: FusedBackbone,
        dtype: torch.dtype,
        distributed: DistributedContext,
    ) -> None:
        super().__init__(model, torch.device("cpu"), dtype, distributed)
        self._fused_backbone = fused_backbone

    def _convert_weights(self) -> None:
        """Keep the contiguous layout, which the kernels read."""

    def _build_stem_input(self, pixels: Pixels | Tensor) -> StemInput:
        normalization = torch.stack([self.model.scale, self.model.offset]).numpy()
        return StemInput(np.ascontiguousarray(pixels), normalization, self.dtype)

    def extract_features(self, pixels: Pixels | Tensor) -> Tensor:
        maps = self._fused_backbone(self._build_stem_input(pixels))
        return maps.mean((1, 2), dtype=torch.float32) if self.model.global_pool else maps.float()

    @torch.no_grad()
    def extract_intermediate_maps(self, pixels: Pixels) -> Tensor:
        self.model.eval()
        return self._intermediate_backbone(self._build_stem_input(pixels))

    @cached_property
    def _intermediate_backbone(self) -> FusedBackbone:
        blocks = self._fused_backbone.blocks
        strides = accumulate(
            (math.prod(layer.conv.stride[0] for layer in block.layers) for block in blocks), mul
        )
        end = sum(stride < INTERMEDIATE_STRIDE for stride in strides) + 1
        while end < len(blocks) and blocks[end].has_residual:  # The rest of that stage.
            end += 1
        return FusedBackbone(blocks[:end], self.dtype, self._fused_backbone.use_int16)
