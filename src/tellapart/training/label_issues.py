"""Detection of label errors from out-of-fold predictions."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellapart.backends.libraries import configure_libraries
from tellapart.backends.selection import create_backend
from tellapart.config.resolved import ResolvedConfig
from tellapart.config.schema import TrainConfig
from tellapart.data.preparation import ImageSubset
from tellapart.models.classifier import build_classifier
from tellapart.training.auto_settings.resolution import resolve_auto_settings
from tellapart.training.batch_norm import compensate_batch_norm
from tellapart.training.calibration import fit_platt_scaling, fit_temperature
from tellapart.training.loader import iter_eval_batches
from tellapart.training.loop import FitData, fit_model
from tellapart.training.targets import (
    Targets,
    count_images_per_class,
    has_any_class,
    is_multi_label,
)
from tellapart.training.tasks import create_classification_task
from tellapart.utils.devices import select_device

_MIN_TRAIN_IMAGES = 3  # Of a class, for a fold's model to judge that class's labels.


class LabelIssue(NamedTuple):
    """An image whose out-of-fold prediction differs from its labels."""

    sample_index: int
    predicted_indices: list[int]  # Exactly one for single-label.
    confidence: float  # In the prediction, or for multi-label in its most confident correction.
    margin: float  # The log-odds of that against the label.


def _predict_fold(
    data: FitData,
    class_count: int,
    pretrained_backbone: Any,
    config: TrainConfig,
    device: str | None,
    phase: str,
) -> Tensor:
    """Train a model on `data.train`, and return its logits for `data.val`."""
    with configure_libraries():
        torch.manual_seed(config.seed)
        model = build_classifier(deepcopy(pretrained_backbone), config.head, class_count)
        backend = create_backend(model, select_device(device))
        resolved = ResolvedConfig.from_settings(resolve_auto_settings(config, backend, data.train))
        if resolved.compensates_batch_norm:
            compensate_batch_norm(backend, data.train, resolved.fit)
        task = create_classification_task(model, data.train.targets, resolved.label_smoothing)
        fit_model(backend, resolved.fit, task, data.without_validation(), phase)
        return backend.predict_batches(iter_eval_batches(data.val))


def find_single_label_issues(logits: Tensor, targets: Targets) -> Iterator[LabelIssue]:
    """Yield the rows whose argmax is not their class, after temperature scaling."""
    temperature = fit_temperature(logits, torch.from_numpy(targets))
    log_probabilities = (logits / temperature).log_softmax(1).numpy()
    for index, (target, row) in enumerate(zip(targets, log_probabilities, strict=True)):
        predicted = int(row.argmax())
        if predicted != target:
            margin = float(row[predicted] - row[target])
            yield LabelIssue(index, [predicted], float(np.exp(row[predicted])), margin)


def find_multi_label_issues(logits: Tensor, targets: Targets) -> Iterator[LabelIssue]:
    """Yield the rows with a label that is more likely wrong than right, after Platt scaling."""
    scaling = fit_platt_scaling(logits, torch.from_numpy(targets))
    log_odds = (logits * scaling.scale + scaling.bias).numpy()
    margins = np.where(targets > 0, -log_odds, log_odds).max(axis=1)
    for index in np.flatnonzero(margins > 0).tolist():
        margin = float(margins[index])
        predicted = np.flatnonzero(log_odds[index] > 0).tolist()
        yield LabelIssue(index, predicted, 1 / (1 + math.exp(-margin)), margin)


def find_label_issues(
    samples: ImageSubset,
    folds: Sequence[int],
    class_count: int,
    pretrained_backbone: Any,
    config: TrainConfig,
    device: str | None,
) -> tuple[list[LabelIssue], int]:
    """Return the likely label errors by descending margin, and the number of images judged."""
    multi_label = is_multi_label(samples.targets)
    find_fold_issues = find_multi_label_issues if multi_label else find_single_label_issues
    issues = []
    judged_count = 0
    fold_ids = sorted(set(folds))
    for fold_number, fold_id in enumerate(fold_ids, start=1):
        held_out_indices = np.flatnonzero(np.equal(folds, fold_id))
        train = samples.select(np.flatnonzero(np.not_equal(folds, fold_id)))
        data = FitData(train, samples.select(held_out_indices))
        class_sizes = count_images_per_class(train.targets, class_count)
        if len(train) < 2 or np.count_nonzero(class_sizes) < (1 if multi_label else 2):
            continue
        phase = f"Training model {fold_number} of {len(fold_ids)}"
        logits = _predict_fold(data, class_count, pretrained_backbone, config, device, phase)
        small_classes = tuple(np.flatnonzero(class_sizes < _MIN_TRAIN_IMAGES).tolist())
        is_judged = ~has_any_class(data.val.targets, small_classes)
        judged_count += int(is_judged.sum())
        issues += [
            issue._replace(sample_index=int(held_out_indices[issue.sample_index]))
            for issue in find_fold_issues(logits, data.val.targets)
            if is_judged[issue.sample_index]
        ]
    return sorted(issues, key=lambda issue: -issue.margin), judged_count
