"""The default per-class thresholds of a multi-label model, which aim for the highest F1."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.evaluation.precision_recall import PrecisionRecallCurve
from tellapart.evaluation.predictions import LabeledPredictions, Mask
from tellapart.tasks import DEFAULT_MULTI_LABEL_THRESHOLD, MULTI_LABEL, DecisionRule

_FOLD_COUNT = 10


def _select_threshold(is_positive: Mask, probabilities: npt.NDArray[Any]) -> float:
    """Return the threshold nearest to half the best F1, among those that nearly reach that F1.

    Half the best F1 is the optimal threshold for calibrated probabilities (Lipton et al., 2014),
    and it varies far less between samples than the empirical optimum. The data overrules it only
    where it loses more than half a standard error of F1.
    """
    if not is_positive.any():
        return DEFAULT_MULTI_LABEL_THRESHOLD
    curve = PrecisionRecallCurve.from_probabilities(is_positive, probabilities)
    best_f1 = float(curve.f1.max())
    tolerance = 0.5 * math.sqrt(best_f1 * (1 - best_f1) / curve.support)
    # Every threshold between two neighbouring probabilities gives the same decisions. Keeping to
    # the middle 80% of that gap leaves a margin for the rounding of an exported model.
    upper = curve.thresholds
    lower = np.append(upper[1:], 0)
    margin = 0.1 * (upper - lower)
    candidates = np.clip(best_f1 / 2, lower + margin, upper - margin)
    candidates = candidates[curve.f1 >= best_f1 - tolerance]
    return float(candidates[np.abs(candidates - best_f1 / 2).argmin()])


def select_thresholds(targets: npt.ArrayLike, probabilities: npt.ArrayLike) -> DecisionRule:
    """Choose a multi-label rule from held-out multi-hot `targets` and `probabilities`, `[N, C]`."""
    target_columns = np.asarray(targets, bool).T
    probability_columns = np.asarray(probabilities, np.float32).T
    thresholds = map(_select_threshold, target_columns, probability_columns)
    return DecisionRule(MULTI_LABEL, tuple(thresholds))


def cross_fit_decisions(
    predictions: LabeledPredictions, groups: Sequence[int] | Sequence[str] | None = None
) -> LabeledPredictions:
    """Decide each multi-label image with thresholds that were chosen without it or its group.

    Scores of the images that chose the thresholds would be optimistic. Single-label predictions
    have no fitted thresholds, and are returned unchanged.

    Args:
        predictions: Held-out predictions.
        groups: One id for each image. By default every image is a group of its own.
    """
    if not predictions.is_multi_label:
        return predictions
    group_ids = np.arange(len(predictions)) if groups is None else np.asarray(groups)
    folds = np.unique(group_ids, return_inverse=True)[1] % _FOLD_COUNT
    predicted_mask = np.empty_like(predictions.predicted_mask)
    for fold in np.unique(folds):
        in_fold = folds == fold
        others = predictions.select(~in_fold)
        rule = select_thresholds(others.target_mask, others.probabilities)
        predicted_mask[in_fold] = rule.predict_mask(predictions.probabilities[in_fold])
    return replace(predictions, predicted_mask=predicted_mask)
