"""Adaptation of BatchNorm's statistics to a dataset, before and after training."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellapart.backends.base import Backend
from tellapart.config.resolved import FitConfig
from tellapart.data.preparation import ImageSubset
from tellapart.training.loader import TrainLoader, iter_eval_batches
from tellapart.utils.devices import to_device

BATCH_NORM_IMAGE_COUNT = 512
_BATCH_SIZE = 32
_COMPENSATION_IMAGE_COUNT = 64


def find_trainable_batch_norms(model: nn.Module) -> list[Any]:
    """Put `model` in training mode, and return its BatchNorm layers that are not frozen."""
    return [
        module
        for module in model.train().modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
    ]


@torch.no_grad()
def recompute_batch_norm_stats(
    backend: Backend,
    samples: ImageSubset,
    seed: int,
    image_count: int = BATCH_NORM_IMAGE_COUNT,
    image_size: int | None = None,
) -> None:
    """Replace the running statistics with their mean over `image_count` random samples.

    Training sees only crops at smaller sizes, whose statistics differ from those at inference.
    """
    layers = find_trainable_batch_norms(backend.model)
    momenta = [layer.momentum for layer in layers]
    indices = np.random.default_rng(seed).permutation(len(samples))[:image_count]
    batches = np.array_split(indices, max(len(indices) // _BATCH_SIZE, 1))
    for batch_number, batch_indices in enumerate(batches, start=1):
        for layer in layers:
            layer.momentum = 1 / batch_number  # A cumulative average.
        batch_samples = samples.select(batch_indices)
        backend(next(iter_eval_batches(batch_samples, len(batch_indices), image_size)))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum


@torch.no_grad()
def compensate_batch_norm(backend: Backend, samples: ImageSubset, config: FitConfig) -> None:
    """Move the trainable BatchNorm layers to the statistics of `samples`, keeping their outputs.

    Training normalizes by each batch's statistics instead of the pretrained ones, which changes
    every feature at the first step, and a few labels cannot repair that. Folding the difference
    into each layer's scale and bias makes training start from the pretrained function.
    """
    model = backend.model
    model.freeze_stages(config.stages[0].frozen_stage_count)
    layers = [layer for layer in find_trainable_batch_norms(model.backbone) if layer.affine]
    loader = TrainLoader(samples, replace(config, batch_size=_COMPENSATION_IMAGE_COUNT))
    pixels = next(loader.iter_epoch(0, config.image_sizes[-1:])).pixels
    statistics = {}

    def record_statistics(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        statistics[layer] = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record_statistics))
        model.eval()(to_device(pixels, backend.device))
    for layer in (layer for layer in layers if layer in statistics):
        variance, mean = statistics[layer]
        slope = layer.weight / (layer.running_var + layer.eps).sqrt()
        layer.bias += slope * (mean - layer.running_mean)
        layer.weight.copy_(slope * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)
