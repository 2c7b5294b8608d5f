"""The calibration phase of a training."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellapart.data.preparation import ImageSubset
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.thresholds import select_thresholds
from tellapart.events import track_progress
from tellapart.imaging.decoding import Pixels
from tellapart.models.calibration import Calibration, compute_subspace_residuals
from tellapart.models.deployment import DeploymentModel, serialize_onnx
from tellapart.tasks import MULTI_LABEL, SINGLE_LABEL, DecisionRule
from tellapart.training.augmentation import Indices
from tellapart.training.calibration import HeldOutOutputs, fit_calibration, select_ensemble_weight
from tellapart.training.out_of_distribution import (
    OodReference,
    compute_out_of_fold_distances,
    fit_ood_reference,
)
from tellapart.training.targets import is_multi_label
from tellapart.utils.onnx_runtime import run_onnx_model
from tellapart.workflows.train_data import NO_FOLD
from tellapart.workflows.train_result import TrainResult

MAX_REFERENCE_IMAGES = 600  # Training images that the OOD score's Gaussian is fitted on.
_GAUSSIAN_FOLD_COUNT = 5
_MAX_CALIBRATION_IMAGES = 2_000  # Enough for a temperature and a 2% quantile; bounds the logits.


class CalibrationResult(NamedTuple):
    """A calibration, and its effect on the held-out images that it was fitted to."""

    calibration: Calibration
    decision_rule: DecisionRule
    held_out_predictions: LabeledPredictions | None


def run_in_onnx_runtime(content: bytes, images: Iterable[Pixels]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(rows) for name, rows in run_onnx_model(content, images).items()}


def sample_indices(count: int, max_count: int) -> Indices:
    """Return up to `max_count` indices below `count`, in a fixed random order."""
    return np.random.default_rng(0).permutation(count)[:max_count]


def calibrate_model(result: TrainResult) -> CalibrationResult:
    """Fit the calibration to the validation images, or else to the out-of-fold predictions.

    The model's outputs come from ONNX Runtime, so that they are those of the saved file.
    """
    model = DeploymentModel(result.backend.model, result.cropper).cpu()
    content = serialize_onnx(model, result.input_size, {})

    def compute_outputs(samples: ImageSubset) -> dict[str, Tensor]:
        images = track_progress(result.iter_model_inputs(samples), "Calibrating", len(samples))
        return run_in_onnx_runtime(content, images)

    train = result.data.train
    val = result.data.val
    multi_label = is_multi_label(train.targets)
    max_count = len(train) if result.out_of_fold else MAX_REFERENCE_IMAGES
    train_indices = sample_indices(len(train), max_count)
    train_outputs = compute_outputs(train.select(train_indices))
    train_features = train_outputs["intermediate_features"]
    train_logits = train_outputs["logits"]

    def fit_reference(logits: Tensor) -> OodReference:
        outputs = (train_features, logits, train_outputs["embedding"])
        features, logits, embeddings = (rows[:MAX_REFERENCE_IMAGES] for rows in outputs)
        return fit_ood_reference(features, logits, embeddings, multi_label)

    reference = fit_reference(train_logits)
    held_out = None
    auxiliary_weight = 0.0
    if result.out_of_fold:
        folds, logits, residuals = result.out_of_fold
        distances = compute_out_of_fold_distances(
            train_features, torch.from_numpy(folds[train_indices]), MAX_REFERENCE_IMAGES
        )[np.argsort(train_indices)]
        rows = np.flatnonzero(folds != NO_FOLD)
        targets = torch.from_numpy(train.targets[rows])
        held_out = HeldOutOutputs(logits[rows], targets, distances[rows], residuals[rows])
    elif len(val):
        val = val.select(np.sort(sample_indices(len(val), _MAX_CALIBRATION_IMAGES)))
        outputs = compute_outputs(val)
        targets = torch.from_numpy(val.targets)
        logits = outputs["logits"]
        if "auxiliary_logits" in outputs:
            auxiliary_weight = select_ensemble_weight(logits, outputs["auxiliary_logits"], targets)
            logits = logits + auxiliary_weight * outputs["auxiliary_logits"]
            train_logits = train_logits + auxiliary_weight * train_outputs["auxiliary_logits"]
            reference = fit_reference(train_logits)
        distances = reference.gaussian.compute_log_distances(outputs["intermediate_features"])
        residuals = compute_subspace_residuals(outputs["embedding"], reference.basis)
        held_out = HeldOutOutputs(logits, targets, distances, residuals)
    elif len(np.unique(result.data.train_group_ids[train_indices])) > 1:
        # The closed-form leave-one-out distances are too small for few images, and for copies.
        _, groups = np.unique(result.data.train_group_ids[train_indices], return_inverse=True)
        gaussian_folds = torch.from_numpy(groups % _GAUSSIAN_FOLD_COUNT)
        distances = compute_out_of_fold_distances(
            train_features, gaussian_folds, MAX_REFERENCE_IMAGES
        )
        reference = reference._replace(log_distances=distances, logits=train_logits)
    calibration = fit_calibration(reference, held_out, auxiliary_weight)
    return _fit_decision_rule(calibration, held_out, result.data.labels, multi_label)


def _fit_decision_rule(
    calibration: Calibration, held_out: HeldOutOutputs | None, labels: list[str], multi_label: bool
) -> CalibrationResult:
    rule = DecisionRule(MULTI_LABEL if multi_label else SINGLE_LABEL)
    if held_out is None:
        return CalibrationResult(calibration, rule, None)
    assert calibration.ood_scorer is not None
    probabilities = calibration.scaling.compute_probabilities(held_out.logits).numpy()
    signals = held_out.get_ood_signals(calibration.temperature)
    unknown_scores = calibration.ood_scorer.score_signals(signals).numpy()
    targets = held_out.targets.numpy()
    if multi_label:
        rule = select_thresholds(targets, probabilities)
    predictions = LabeledPredictions.from_probabilities(
        labels, rule, targets, probabilities, unknown_scores
    )
    return CalibrationResult(calibration, rule, predictions)
