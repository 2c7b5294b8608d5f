"""Localization and cropping inside the model, with operators that ONNX and TFLite both have.

Bilinear sampling is two gathers and an interpolation along each axis, because TFLite has no grid
sampling.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tellapart.models.classifier import ImageModel
from tellapart.models.localizer import decode_boxes, get_auxiliary_logits

_HEATMAP_SIZE = 32


def _sample_rows(images: Tensor, start: Tensor, end: Tensor, row_count: int, height: int) -> Tensor:
    """Interpolate `row_count` rows of `[N, height, values]` between each `start` and `end`."""
    fractions = (torch.arange(row_count, device=images.device) + 0.5) / row_count
    coordinates = ((start + (end - start) * fractions) * height - 0.5).clamp(0, height - 1)
    upper_rows = coordinates.floor().clamp(max=height - 2)
    image_indices = torch.arange(images.shape[0], dtype=torch.int32, device=images.device)
    indices = (upper_rows.to(torch.int32) + image_indices[:, None] * height).flatten()
    upper = images.flatten(0, 1).index_select(0, indices).float()
    lower = images.flatten(0, 1).index_select(0, indices + 1).float()
    return upper + (lower - upper) * (coordinates - upper_rows).reshape(-1, 1)


def crop_and_resize(pixels: Tensor, boxes: Tensor, input_size: int, output_size: int) -> Tensor:
    """Sample each box of square `[N, H, W, 3]` images bilinearly, and return float images."""
    left, top, right, bottom = boxes.split(1, dim=1)
    rows = _sample_rows(pixels.flatten(2), top, bottom, output_size, input_size)
    transposed = rows.reshape(-1, output_size, input_size, 3).permute(0, 2, 1, 3).flatten(2)
    columns = _sample_rows(transposed, left, right, output_size, input_size)
    return columns.reshape(-1, output_size, output_size, 3).permute(0, 2, 1, 3)


def project_heatmap(heatmaps: Tensor, boxes: Tensor) -> Tensor:
    """Place each crop's `[h, w]` heatmap in a map of the whole image, which is 0 elsewhere."""
    fractions = (torch.arange(_HEATMAP_SIZE, device=boxes.device) + 0.5) / _HEATMAP_SIZE
    left, top, right, bottom = boxes.split(1, dim=1)
    for start, end in ((top, bottom), (left, right)):
        cell_count = int(heatmaps.shape[1])
        coordinates = (fractions - start) / (end - start) * cell_count - 0.5
        cell_indices = torch.arange(cell_count, device=boxes.device).float()
        weights = (1 - (coordinates[:, None] - cell_indices[:, None]).abs()).relu()
        heatmaps = (heatmaps[..., None] * weights[:, :, None]).sum(1)  # This also transposes.
    return heatmaps


class CropResult(NamedTuple):
    """The output of `Cropper` for a batch."""

    pixels: Tensor
    box: Tensor
    expanded_box: Tensor  # With the margin.
    auxiliary_logits: Tensor | None


class Cropper(nn.Module):
    """Crops images of `input_size` pixels to the localizer's box, at `output_size` pixels."""

    def __init__(
        self,
        localizer: ImageModel,
        localizer_size: int,
        input_size: int,
        output_size: int,
        margin: float,
    ) -> None:
        super().__init__()
        self.localizer = localizer
        self.input_size = input_size
        self._downsampling = input_size // localizer_size
        self._output_size = output_size
        self._margin = margin

    def forward(self, pixels: Tensor) -> CropResult:
        small = nn.functional.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), self._downsampling)
        outputs = self.localizer(small.permute(0, 2, 3, 1))
        boxes = decode_boxes(outputs)
        margin = (boxes[:, 2:] - boxes[:, :2]) * self._margin
        expanded = (boxes + torch.cat([-margin, margin], dim=1)).clamp(0, 1)
        crops = crop_and_resize(pixels, expanded, self.input_size, self._output_size)
        return CropResult(crops, boxes, expanded, get_auxiliary_logits(outputs))
