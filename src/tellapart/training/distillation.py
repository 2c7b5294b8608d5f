"""Online knowledge distillation: a frozen teacher labels each augmented image of the student.

The teacher must see the same crops and blends as the student. Its predictions or features for the
whole images, computed once, did not improve accuracy.
"""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.models.teachers import DINOV2, DINOV2_PATCH_SIZE
from tellapart.training.linear_probe import LinearProbe, fit_linear_probe
from tellapart.training.loader import Batch
from tellapart.training.tasks import ClassificationTask
from tellapart.training.teacher_features import Teacher

logger = logging.getLogger(__name__)

_ONLINE_TEMPERATURE = 2  # Softens the probe's calibrated logits.


@dataclass(frozen=True)
class OnlineDistillationTask:
    """Mixes a task's loss with the loss on a teacher's predictions for the augmented images."""

    task: ClassificationTask
    teacher: Teacher
    probe: LinearProbe
    weight: float

    @torch.no_grad()
    def predict_teacher_logits(self, pixels: Any) -> Tensor:
        features = self.teacher.backend(self.teacher.resize_batch(pixels))
        return self.probe.predict_logits(features) / _ONLINE_TEMPERATURE

    def build_targets(self, batch: Batch) -> tuple[Any, ...]:
        return self.predict_teacher_logits(batch.pixels), *self.task.build_targets(batch)

    def compute_loss(self, outputs: Tensor, *targets: Any) -> tuple[Tensor, Tensor]:
        teacher_logits, *task_targets = targets
        loss, score = self.task.compute_loss(outputs, *task_targets)
        return loss.lerp(self.task.compute_soft_loss(outputs, teacher_logits), self.weight), score

    def validate(self, backend: Backend, samples: ImageSubset) -> tuple[float, float]:
        return self.task.validate(backend, samples)


def add_online_teacher(
    task: ClassificationTask, samples: ImageSubset, student: Backend, max_weight: float
) -> OnlineDistillationTask:
    """Fit a linear probe on DINOv2's features of `samples`, and weight it by its accuracy."""
    size = min(len(samples[0]) // DINOV2_PATCH_SIZE * DINOV2_PATCH_SIZE, DINOV2.image_size)
    teacher = Teacher.load(DINOV2._replace(image_size=size), student.device, student.distributed)
    features = teacher.embed_images(samples, "Preparing the teacher")
    probe = fit_linear_probe(features, torch.from_numpy(samples.targets), task.class_count)
    accuracy = probe.leave_one_out_accuracy
    logger.info(f"The teacher gets {accuracy:.1%} of the training photos right.")
    # A poor teacher would hold back a student that can learn more from the labels.
    return OnlineDistillationTask(task, teacher, probe, max_weight * accuracy**2)
