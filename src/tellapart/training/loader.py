"""Sampling and iteration of training and evaluation batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from tellapart.backends.distributed import SINGLE_PROCESS, DistributedContext
from tellapart.config.resolved import FitConfig
from tellapart.data.preparation import ImageSubset
from tellapart.errors import ConfigError
from tellapart.imaging.decoding import Pixels
from tellapart.training.augmentation import (
    AugmentationParams,
    Augmenter,
    Indices,
    OpenCVAugmenter,
    sample_augmentation_params,
)
from tellapart.training.device_augmentation import TorchAugmenter
from tellapart.training.targets import Targets, get_primary_classes

EVAL_BATCH_SIZE = 16
_MIN_SAMPLES_PER_RANK = 2  # For BatchNorm.
RARE_CLASS_RATIO = 4  # A class is oversampled if the median class is this many times larger.

# Each region is a center, a width and a height, where the image spans -0.5 to 0.5.
_FULL_REGION = (0, 0, 1, 1)
_HALVES = [(-0.25, 0, 0.5, 1), (0, -0.25, 1, 0.5), (0.25, 0, 0.5, 1), (0, 0.25, 1, 0.5)]
_QUARTERS = [(x, y, 0.5, 0.5) for x in (-0.25, 0.25) for y in (-0.25, 0.25)]
_REGIONS_BY_PARTS: dict[str, Sequence[tuple[float, ...]]] = {
    "none": [_FULL_REGION],
    "halves": [_FULL_REGION, *_HALVES],
    "quarters": [_FULL_REGION, *_QUARTERS],
}


class Batch(NamedTuple):
    """Augmented training images, and where they came from."""

    pixels: Any  # uint8 `[N, H, W, 3]`: an array, or a tensor on the device.
    indices: Indices  # Into the loader's samples.
    params: AugmentationParams


def iter_eval_batches(
    samples: ImageSubset, batch_size: int = EVAL_BATCH_SIZE, image_size: int | None = None
) -> Iterator[Pixels]:
    """Yield the images in order and without augmentation, resized if `image_size` is given."""
    for start in range(0, len(samples), batch_size):
        images = [samples[index] for index in range(start, min(start + batch_size, len(samples)))]
        if image_size:
            images = [np.asarray(cv2.resize(image, (image_size, image_size))) for image in images]
        yield np.stack(images)


def _compute_repeat_counts(targets: Targets) -> Indices:
    """Return how often each sample enters the sampling pool, which oversamples rare classes."""
    _, groups, counts = np.unique(
        get_primary_classes(targets), return_inverse=True, return_counts=True
    )
    class_sizes = counts[groups]
    rarity = np.median(class_sizes) / class_sizes
    # An exponent of 1 would balance the classes. A class of two or three images that is repeated
    # so often attracts the predictions of other classes.
    exponent = np.where(class_sizes >= 4, 0.8, 0.5)
    return np.where(rarity >= RARE_CLASS_RATIO, rarity**exponent, 1).astype(np.int64)


def get_per_rank_batch_size(config: FitConfig, image_count: int, world_size: int) -> int:
    """Return each rank's batch size, with the global one capped at the number of samples."""
    sample_count = image_count * len(_REGIONS_BY_PARTS[config.augment.parts])
    global_batch_size = min(config.batch_size, sample_count)
    if world_size > 1 and global_batch_size < _MIN_SAMPLES_PER_RANK * world_size:
        raise ConfigError(
            f"A batch of {global_batch_size} is too small for {world_size} processes: each needs "
            f"{_MIN_SAMPLES_PER_RANK} images (batch={config.batch_size}, {sample_count} samples)."
        )
    return global_batch_size // world_size


class TrainLoader:
    """Yields shuffled, augmented batches, of which each rank gets an equal part.

    Half and quarter crops are made here, from training images only, so they cannot leak into
    validation. If `device` is given, the augmentation runs on it.
    """

    def __init__(
        self,
        samples: ImageSubset,
        config: FitConfig,
        distributed: DistributedContext = SINGLE_PROCESS,
        device: torch.device | None = None,
    ) -> None:
        self._targets = samples.targets
        self._config = config
        self._distributed = distributed
        self._augmenter: Augmenter = (
            TorchAugmenter(samples, device) if device else OpenCVAugmenter(samples)
        )
        self._regions = np.array(_REGIONS_BY_PARTS[config.augment.parts], dtype=np.float64)
        sample_count = len(samples) * len(self._regions)
        repeat_counts = _compute_repeat_counts(samples.targets).repeat(len(self._regions))
        self._pool = np.arange(sample_count).repeat(repeat_counts)
        self._batch_size = get_per_rank_batch_size(config, len(samples), distributed.world_size)
        self.steps_per_epoch = sample_count // (self._batch_size * distributed.world_size)

    def iter_epoch(self, epoch: int, image_sizes: Iterable[int]) -> Iterator[Batch]:
        """Yield a batch for each of `image_sizes`. The seed and `epoch` determine the batches."""
        rank = self._distributed.rank
        world_size = self._distributed.world_size
        rng = np.random.default_rng([self._config.seed, epoch])
        order = rng.permutation(self._pool)[: self.steps_per_epoch * world_size * self._batch_size]
        own_order = order.reshape(-1, world_size, self._batch_size)[:, rank]
        image_indices, region_indices = np.divmod(own_order, len(self._regions))
        rng = rng.spawn(world_size)[rank]
        sources = self._augmenter.read_batches(image_indices)
        steps = zip(
            image_sizes, image_indices, self._regions[region_indices], sources, strict=False
        )
        for size, indices, regions, images in steps:
            targets = self._targets[indices]
            params = sample_augmentation_params(self._config.augment, regions, targets, rng)
            pixels = self._augmenter.augment_batch(images, params, size, rng.spawn(1)[0])
            yield Batch(pixels, indices, params)
