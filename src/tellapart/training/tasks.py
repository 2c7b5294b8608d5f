"""What a model learns: the targets, loss and validation metric of each training task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.events import ProgressUpdated, emit_event
from tellapart.imaging.boxes import Boxes, compute_iou
from tellapart.models.classifier import ImageModel
from tellapart.models.localizer import compute_cell_centers, decode_boxes
from tellapart.training.augmentation import get_mixup_partners
from tellapart.training.loader import Batch, iter_eval_batches
from tellapart.training.targets import Targets, is_multi_label
from tellapart.utils.devices import to_device

# In images. The logits of 10,000 classes would otherwise take gigabytes.
_VALIDATION_CHUNK_SIZE = 1024
_EDGE_LOSS_WEIGHT = 5.0  # Relative to the cross-entropy of the attention logits.


class TrainingTask(Protocol):
    """The interface between a task and the training loop. Scores run from 0 to 1."""

    def build_targets(self, batch: Batch) -> tuple[Any, ...]:
        """Return the arguments that `compute_loss` takes after the outputs."""

    def compute_loss(self, outputs: Tensor, *targets: Any) -> tuple[Tensor, Tensor]:
        """Return the loss and the score of a training batch."""

    def validate(self, backend: Backend, samples: ImageSubset) -> tuple[float, float]:
        """Return the mean loss and the score on `samples`."""


def mix_targets(targets: Tensor, batch: Batch) -> Tensor:
    """Blend the rows of `targets` as mixup blended the images of `batch`."""
    partners = targets[get_mixup_partners(len(targets))]
    return torch.lerp(partners, targets, torch.from_numpy(batch.params.mixup_lambda)[:, None])


@dataclass(frozen=True)
class ClassificationTask:
    """Softmax cross-entropy with label smoothing and mixup, scored by top-1 accuracy."""

    train_targets: Targets  # Class indices, or a row of probabilities for each image.
    class_count: int
    label_smoothing: float

    def build_targets(self, batch: Batch) -> tuple[Any, ...]:
        """Return the mixed targets, `[N, classes]`."""
        return (mix_targets(self._encode_targets(self.train_targets[batch.indices]), batch),)

    def _encode_targets(self, targets: Targets) -> Tensor:
        tensor = torch.from_numpy(targets)
        return (
            functional.one_hot(tensor, self.class_count) if tensor.ndim == 1 else tensor
        ).float()

    def compute_loss(self, outputs: Tensor, *targets: Any) -> tuple[Tensor, Tensor]:
        mixed = to_device(targets[0], outputs.device)
        loss = functional.cross_entropy(outputs, mixed, label_smoothing=self.label_smoothing)
        return loss, (outputs.argmax(1) == mixed.argmax(1)).float().mean()

    def compute_soft_loss(self, outputs: Tensor, teacher_logits: Tensor) -> Tensor:
        """Return the distillation loss."""
        return functional.cross_entropy(outputs, teacher_logits.softmax(1))

    def validate(self, backend: Backend, samples: ImageSubset) -> tuple[float, float]:
        totals = torch.zeros(2, dtype=torch.float64)
        for start in range(0, len(samples), _VALIDATION_CHUNK_SIZE):
            chunk = samples.select(np.arange(len(samples))[start:][:_VALIDATION_CHUNK_SIZE])
            logits = backend.predict_batches(iter_eval_batches(chunk))
            metrics = self.compute_loss(logits, self._encode_targets(chunk.targets))
            totals += len(chunk) * torch.stack(metrics).double()
            if len(samples) > _VALIDATION_CHUNK_SIZE:  # Otherwise it is too quick to report.
                emit_event(ProgressUpdated("Validating", start + len(chunk), len(samples)))
        loss_sum, correct_count = totals.tolist()
        return loss_sum / len(samples), round(correct_count) / len(samples)


@dataclass(frozen=True)
class MultiLabelTask(ClassificationTask):
    """Sigmoid cross-entropy for each class, scored by the exact match of all classes at 0.5."""

    @cached_property
    def class_frequencies(self) -> Tensor:
        """The fraction of training images with each class, by Laplace's rule of succession."""
        counts = torch.from_numpy(self.train_targets).sum(0)
        return (counts + 1) / (len(self.train_targets) + 2)

    def compute_loss(self, outputs: Tensor, *targets: Any) -> tuple[Tensor, Tensor]:
        mixed = to_device(targets[0], outputs.device)
        # Smoothing towards 0.5 would swamp the few positives of a rare class.
        frequencies = to_device(self.class_frequencies, outputs.device)
        smoothed = mixed.lerp(frequencies, self.label_smoothing)
        is_exact_match = ((outputs > 0) == (mixed > 0.5)).all(1)
        return _sum_binary_losses(outputs, smoothed), is_exact_match.float().mean()

    def compute_soft_loss(self, outputs: Tensor, teacher_logits: Tensor) -> Tensor:
        return _sum_binary_losses(outputs, teacher_logits.sigmoid())


def _sum_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets) * logits.shape[1]


def create_classification_task(
    model: ImageModel, targets: Targets, label_smoothing: float
) -> ClassificationTask:
    """Return the task for `targets`. A new multi-label head starts at the class frequencies."""
    layer = model.output_layer
    if not is_multi_label(targets):
        return ClassificationTask(targets, layer.out_features, label_smoothing)
    task = MultiLabelTask(targets, layer.out_features, label_smoothing)
    if not layer.weight.any():
        with torch.no_grad():
            layer.bias.copy_(task.class_frequencies.logit())
    return task


@dataclass(frozen=True)
class LocalizationTask:
    """Box regression, scored by the mean intersection over union (IoU)."""

    train_boxes: Boxes
    val_boxes: Boxes

    def build_targets(self, batch: Batch) -> tuple[Any, ...]:
        """Return each image's box in the coordinates of its augmented view."""
        corners = self.train_boxes[batch.indices].reshape(-1, 2, 2) - 0.5
        affine = batch.params.affine_matrices
        warped_corners = np.linalg.solve(affine[:, :, :2], corners.mT - affine[:, :, 2:]).mT
        return ((np.sort(warped_corners, axis=1).reshape(-1, 4) + 0.5).clip(0, 1),)

    def compute_loss(self, outputs: Tensor, *targets: Any) -> tuple[Tensor, Tensor]:
        (expected_boxes,) = targets
        boxes = torch.from_numpy(expected_boxes).float().to(outputs.device)[:, None]
        cell_centers = compute_cell_centers(round(outputs.shape[1] ** 0.5)).to(outputs.device)
        # The cells near the box's center should get the attention, and each predict the edges.
        center = (boxes[..., 2:] + boxes[..., :2]) / 2
        extent = (boxes[..., 2:] - boxes[..., :2]).clamp(0.1)
        attention = torch.softmax(-8 * ((cell_centers - center) / extent).square().sum(2), dim=1)
        predicted_boxes = decode_boxes(outputs)
        cell_loss = (attention * (outputs[..., 1:] - boxes).abs().mean(2)).sum(1).mean()
        box_loss = (predicted_boxes - boxes[:, 0]).abs().mean()
        attention_loss = functional.cross_entropy(outputs[..., 0], attention)
        loss = attention_loss + _EDGE_LOSS_WEIGHT * (cell_loss + box_loss)
        iou = compute_iou(predicted_boxes.detach().cpu().numpy(), expected_boxes).mean()
        return loss, loss.new_tensor(iou)

    def validate(self, backend: Backend, samples: ImageSubset) -> tuple[float, float]:
        outputs = backend.predict_batches(iter_eval_batches(samples))
        loss, iou = self.compute_loss(outputs, self.val_boxes)
        return loss.item(), iou.item()
