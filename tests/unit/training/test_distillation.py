from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from support.subsets import make_leaf_subset
from tellapart.models.teachers import DINOV2, load_teacher
from tellapart.training.distillation import OnlineDistillationTask, add_online_teacher
from tellapart.training.tasks import ClassificationTask


@pytest.mark.slow
def test_dinov2_teacher_matches_transformers():
    teacher = load_teacher(DINOV2._replace(image_size=112))
    pixels = torch.from_numpy(np.stack(make_leaf_subset(0, 1).cache))
    reference = transformers.AutoModel.from_pretrained(DINOV2.repository)
    with torch.no_grad():
        tokens = reference(teacher.normalize_pixels(pixels)).last_hidden_state
        expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
        assert torch.cosine_similarity(teacher(pixels), expected).min() > 0.999


@pytest.mark.slow
def test_online_teacher_generalizes_to_resized_images_and_is_weighted_by_accuracy(backend):
    train_set = make_leaf_subset(0, images_per_class=40)
    test_set = make_leaf_subset(1)
    task = ClassificationTask(train_set.targets, class_count=3, label_smoothing=0)
    distillation = add_online_teacher(task, train_set, backend, max_weight=1)
    resized = np.stack([Image.fromarray(image).resize((96, 96)) for image in test_set.cache])
    predictions = distillation.predict_teacher_logits(resized).argmax(1).numpy()
    assert np.mean(predictions == test_set.targets) > 0.8
    assert distillation.weight > 0.8**2
    shuffled = replace(train_set, targets=np.sort(train_set.targets))
    assert add_online_teacher(task, shuffled, backend, max_weight=1).weight < 0.5**2


def test_distillation_loss_pulls_the_student_towards_the_teacher():
    task = ClassificationTask(np.array([0]), class_count=2, label_smoothing=0)
    targets = (torch.tensor([[-9.0, 9.0]]), torch.tensor([[1.0, 0.0]]))  # The two disagree.
    for weight, favored_class in ((0.2, 0), (0.8, 1)):
        logits = torch.zeros(1, 2, requires_grad=True)
        distillation = OnlineDistillationTask(task, teacher=None, probe=None, weight=weight)
        distillation.compute_loss(logits, *targets)[0].backward()
        assert logits.grad.argmin() == favored_class
