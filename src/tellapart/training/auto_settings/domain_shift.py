"""The distance between a dataset and a backbone's pretraining data."""

import torch

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.training.batch_norm import find_trainable_batch_norms, recompute_batch_norm_stats

_IMAGE_COUNT = 96
_IMAGE_SIZE = 192
_SKIPPED_STAGE_COUNT = 4


def measure_domain_shift(backend: Backend, samples: ImageSubset, seed: int) -> float:
    """Return the median absolute log ratio of BatchNorm variances on `samples` to the stored ones.

    Only the later stages are measured. The model ends with its statistics unchanged, and unfrozen.
    """
    model = backend.model
    model.freeze_stages(_SKIPPED_STAGE_COUNT)
    saved_buffers = [buffer.clone() for buffer in model.buffers()]
    layers = find_trainable_batch_norms(model.backbone)
    variances = [layer.running_var for layer in layers if layer.weight.requires_grad]
    pretrained_variances = torch.cat(variances)
    recompute_batch_norm_stats(backend, samples, seed, _IMAGE_COUNT, _IMAGE_SIZE)
    ratios = torch.cat(variances) / pretrained_variances
    for buffer, saved in zip(model.buffers(), saved_buffers, strict=True):
        buffer.copy_(saved)
    model.freeze_stages(0)
    return float(ratios.log().abs().nanmedian())
