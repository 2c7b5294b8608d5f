"""The augmentation of `training.augmentation`, applied on a GPU."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.data.preparation import ImageSubset
from tellapart.training.augmentation import AugmentationParams, Indices, get_mixup_partners
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.devices import to_device


class TorchAugmenter:
    """The `Augmenter` for a GPU. The CPU only reads the images."""

    def __init__(self, samples: ImageSubset, device: torch.device) -> None:
        self._samples = samples
        self._device = device

    def read_batches(self, batches: Iterable[Indices]) -> Iterator[Tensor]:
        """Yield each batch's images, prefetching on other threads."""

        def read_batch(indices: Indices) -> Tensor:
            return torch.from_numpy(np.stack([self._samples[index] for index in indices]))

        return map_in_order(read_batch, batches, workers=2)

    def augment_batch(
        self, images: Tensor, params: AugmentationParams, size: int, rng: np.random.Generator
    ) -> Tensor:
        # PyTorch's sampling grid spans -1 to 1, which doubles the translations.
        scaled_params = params._replace(affine_matrices=params.affine_matrices * [1, 1, 2])
        mixup_lambda, affine, color, noise_std = (
            to_device(values.astype(np.float32), self._device) for values in scaled_params
        )
        batch = to_device(images, self._device).permute(0, 3, 1, 2).float()
        if (params.mixup_lambda < 1).any():
            partners = to_device(get_mixup_partners(len(batch)), self._device)
            batch = torch.lerp(batch[partners], batch, mixup_lambda.view(-1, 1, 1, 1))
        grid = functional.affine_grid(affine, [len(batch), 3, size, size], align_corners=False)
        batch = functional.grid_sample(batch, grid, padding_mode="border", align_corners=False)
        batch = torch.baddbmm(color[:, None, :, 3], batch.flatten(2).mT, color[:, :, :3].mT)
        batch.clamp_(0, 255)
        if params.noise_std.any():
            batch.addcmul_(torch.randn_like(batch), noise_std.view(-1, 1, 1)).clamp_(0, 255)
        return batch.round_().to(torch.uint8).view(-1, size, size, 3)
