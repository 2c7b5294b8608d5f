"""Localizers: small models that predict one box for each image, in place of a detector.

Both heads return `[N, cells, 5 + auxiliary classes]`. Each cell has an attention logit and a box,
and `decode_boxes` averages the boxes by the softmax of those logits. The output is one tensor, so
that the training loop and the backends need no special case; `get_auxiliary_logits` reads the rest.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tellapart.models.classifier import ImageModel, WarmupBatchNorm1d

LOCALIZER_BACKBONE = "mobilenetv3_large_100.ra_in1k"

_BACKBONE_STRIDE = 32
_BOX_COLUMN_COUNT = 5  # The attention logit, then left, top, right and bottom.
_MIN_BOX_SIDE = 0.04  # As a fraction of the image's side.
_BACKGROUND_FRACTION = 0.2  # Activations below this fraction of the peak are background.
_BOX_STANDARD_DEVIATIONS = 1.9  # To each side. A uniform activation map spans 1.73.


def compute_cell_centers(grid_size: int) -> Tensor:
    """Return the x and y of each cell of a square feature map, as `[grid_size ** 2, 2]`."""
    coordinates = (torch.arange(grid_size) + 0.5) / grid_size
    return torch.cartesian_prod(coordinates, coordinates).flip(1)


def decode_boxes(outputs: Tensor) -> Tensor:
    """Convert a localizer's output to `[N, 4]` boxes that lie in the image and have an area."""
    edges = (torch.softmax(outputs[..., :1], dim=1) * outputs[..., 1:_BOX_COLUMN_COUNT]).sum(1)
    top_left = edges[:, :2].clamp(0, 1 - _MIN_BOX_SIDE)
    bottom_right = torch.maximum(edges[:, 2:].clamp(0, 1), top_left + _MIN_BOX_SIDE)
    return torch.cat([top_left, bottom_right], dim=1)


def get_auxiliary_logits(outputs: Tensor) -> Tensor | None:
    """Return the `[N, classes]` logits in a localizer's output, if it has any."""
    if outputs.shape[2] == _BOX_COLUMN_COUNT:
        return None
    return outputs[..., _BOX_COLUMN_COUNT:].flatten(1)


class BoxRegressionHead(nn.Module):
    """Regresses an attention logit and a box from each cell, as offsets from a prior box."""

    prior: Tensor
    gain: Tensor

    def __init__(self, feature_count: int, grid_size: int) -> None:
        super().__init__()
        self.norm = WarmupBatchNorm1d(feature_count)
        self.linear = nn.Linear(feature_count, _BOX_COLUMN_COUNT)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        centers = compute_cell_centers(grid_size)
        prior = torch.cat([torch.zeros(len(centers), 1), centers - 0.3, centers + 0.3], dim=1)
        self.register_buffer("prior", prior, persistent=False)
        # Edges span 0 to 1, so they need much smaller steps than logits do.
        self.register_buffer("gain", torch.tensor([1, 0.05, 0.05, 0.05, 0.05]), persistent=False)

    def forward(self, feature_maps: Tensor) -> Tensor:
        cells: Tensor = self.linear(self.norm(feature_maps.reshape(-1, self.norm.num_features)))
        return cells.reshape(-1, *self.prior.shape) * self.gain + self.prior


class ActivationMapBoxHead(nn.Module):
    """Derives a box from the mean and variance of the activation map (weak supervision).

    The norm of all channels outlines the subject better than one class's activation map does. The
    `auxiliary_head` classifies the whole image at no extra cost, which makes up for a poor box.
    """

    def __init__(self, grid_size: int, auxiliary_head: nn.Module | None) -> None:
        super().__init__()
        self._grid_size = grid_size
        self.auxiliary_head = auxiliary_head

    def forward(self, feature_maps: Tensor) -> Tensor:
        norms = (feature_maps * feature_maps).sum(3).sqrt()
        activation = (norms - _BACKGROUND_FRACTION * norms.amax((1, 2), keepdim=True)).relu() + 1e-6
        marginals = torch.stack([activation.sum(1), activation.sum(2)], dim=1)  # Along x, then y.
        marginals = marginals / marginals.sum(2, keepdim=True)
        coordinates = (torch.arange(self._grid_size, device=norms.device) + 0.5) / self._grid_size
        center = (marginals * coordinates).sum(2)
        cell_variance = 1 / (12 * self._grid_size**2)
        second_moment = (marginals * (coordinates * coordinates + cell_variance)).sum(2)
        half_extent = _BOX_STANDARD_DEVIATIONS * (second_moment - center * center).sqrt()
        # There is one cell, so the value of its attention logit has no effect.
        columns = [center[:, :1], center - half_extent, center + half_extent]
        if self.auxiliary_head:
            columns.append(self.auxiliary_head(feature_maps.mean((1, 2))))
        return torch.cat(columns, dim=1)[:, None]


def build_box_localizer(backbone: Any, image_size: int) -> ImageModel:
    """Build a localizer that is trained on boxes."""
    head = BoxRegressionHead(backbone.num_features, image_size // _BACKBONE_STRIDE)
    return ImageModel(backbone, head, global_pool=False)


def build_saliency_localizer(
    backbone: Any, image_size: int, auxiliary_head: nn.Module | None = None
) -> ImageModel:
    """Build a localizer from the backbone and head of a trained classifier."""
    head = ActivationMapBoxHead(image_size // _BACKBONE_STRIDE, auxiliary_head)
    return ImageModel(backbone, head, global_pool=False)
