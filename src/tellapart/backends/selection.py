"""Selection of the fastest backend for a model and a device."""

import torch

from tellapart.backends.base import Backend
from tellapart.backends.cpu.backend import build_fused_backbone
from tellapart.backends.distributed import SINGLE_PROCESS, DistributedContext
from tellapart.backends.fused import FusedCpuBackend
from tellapart.models.classifier import ImageModel
from tellapart.utils.devices import select_compute_dtype


def create_backend(
    model: ImageModel,
    device: torch.device,
    dtype: torch.dtype | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Backend:
    """Move `model` to `device`, and return a backend for it. All ranks must call this together.

    `dtype` defaults to the fastest one that the device computes in. On a CPU with AVX2, that
    default also lets the kernels compute float32 matrix products in int16.
    """
    allow_int16 = dtype is None
    dtypes = set(distributed.all_gather(dtype or select_compute_dtype(device)))
    dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32  # Or the ranks' steps would differ.
    if device.type == "cpu":
        # In bfloat16 the kernels' gradients of MobileNetV4 are less accurate than autocast's.
        if any(type(module).__name__ == "UniversalInvertedResidual" for module in model.modules()):
            dtype = torch.float32
        fused_backbone = build_fused_backbone(model.to(device).backbone, dtype, allow_int16)
        if fused_backbone is not None:
            return FusedCpuBackend(model, fused_backbone, dtype, distributed)
        # PyTorch's bfloat16 gradient of a depthwise convolution is many times slower on a CPU.
        if any(getattr(module, "groups", 1) > 1 for module in model.modules()):
            dtype = torch.float32
    return Backend(model, device, dtype, distributed)
