"""Thresholds that reach a requested recall or unknown rate, from order statistics.

The bounds are distribution-free. They assume only that new images are drawn like the held-out
ones, and not that the probabilities are calibrated.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from tellapart.evaluation.intervals import Rate, compute_binomial_cdf, compute_fisher_p_value
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.tasks import DecisionRule

CONFIDENCE = 0.95
_MAX_SUPPORT = 10**12
_MAX_RELATIVE_MARGIN = 0.1
_ROUNDING_TOLERANCE = 1e-9  # For products such as (1 - 0.9) * 10, which is just under 1.


@dataclass(frozen=True)
class RecallTarget:
    """One class's requested recall, and whether the held-out images support it.

    Attributes:
        label: The class.
        min_recall: The requested recall.
        threshold: The class's threshold. None if a single-label class needs none.
        support: The number of held-out images of the class.
        required_support: The number that `min_recall` needs.
        has_conflict: Whether other classes with thresholds take too many of its images.
    """

    label: str
    min_recall: float
    threshold: float | None
    support: int
    required_support: int
    has_conflict: bool

    @property
    def is_supported(self) -> bool:
        return self.support >= self.required_support and not self.has_conflict


def _is_rank_safe(rank: int, support: int, min_recall: float) -> bool:
    """Return whether a threshold at the `rank`th lowest of `support` scores reaches `min_recall`.

    Both the recall of the population (a tolerance bound) and that of `support` new images (a
    prediction bound) must reach it with probability `CONFIDENCE`.
    """
    if compute_binomial_cdf(rank - 1, support, 1 - min_recall) > 1 - CONFIDENCE:
        return False
    # At most `allowed_misses` new scores lie under the threshold exactly if `rank` or more of the
    # lowest `rank + allowed_misses` pooled scores are held-out ones.
    allowed_misses = math.floor((1 - min_recall) * support + _ROUNDING_TOLERANCE)
    lowest_scores = Rate(rank, rank + allowed_misses)
    return compute_fisher_p_value(lowest_scores, Rate(support, 2 * support)) >= CONFIDENCE


def find_tolerance_rank(support: int, min_recall: float) -> int:
    """Return the highest safe rank, from 1, among `support` ascending scores, or 0 if none is."""
    ranks = range(1, support + 1)
    return bisect_left(ranks, True, key=lambda rank: not _is_rank_safe(rank, support, min_recall))


def find_required_support(min_recall: float) -> int:
    """Return the number of held-out images of a class that `min_recall` needs."""
    support = 1
    while support < _MAX_SUPPORT and not _is_rank_safe(1, support, min_recall):
        support *= 2
    return bisect_left(range(support), True, 1, key=lambda n: _is_rank_safe(1, n, min_recall))


def _set_threshold(rule: DecisionRule, class_index: int, threshold: float | None) -> DecisionRule:
    thresholds = list(rule.thresholds)
    thresholds[class_index] = threshold
    return replace(rule, thresholds=tuple(thresholds))


def _compute_critical_thresholds(
    predictions: LabeledPredictions, rule: DecisionRule, class_index: int
) -> npt.NDArray[np.float32]:
    """Return, in ascending order, the highest threshold that finds each image of a class.

    For single-label it is infinity if the image is found without a threshold, and minus infinity if
    a likelier class reaches its own threshold.
    """
    probabilities = predictions.probabilities[predictions.target_mask[:, class_index]]
    critical = probabilities[:, class_index].copy()
    if not rule.is_multi_label:
        with_threshold = _set_threshold(rule, class_index, 0).predict_top_class(probabilities)
        without_threshold = _set_threshold(rule, class_index, None).predict_top_class(probabilities)
        critical[with_threshold != class_index] = -np.inf
        critical[without_threshold == class_index] = np.inf
    return np.sort(critical)


def _add_rounding_margin(threshold: float, probabilities: npt.NDArray[np.float32]) -> float:
    """Move `threshold` towards the next lower of `probabilities`, so that no image lies on it."""
    next_lower = float(probabilities.max(where=probabilities < threshold, initial=0))
    return max((threshold + next_lower) / 2, threshold * (1 - _MAX_RELATIVE_MARGIN))


def _lower_threshold(
    predictions: LabeledPredictions, rule: DecisionRule, class_index: int, rank: int
) -> DecisionRule:
    """Lower a class's threshold until fewer than `rank` of its images are missed, if possible."""
    critical = _compute_critical_thresholds(predictions, rule, class_index)[rank - 1 :]
    reachable = critical[critical > -np.inf]
    current = rule.resolve_thresholds(len(predictions.labels))[class_index]
    if not len(reachable) or reachable[0] >= current:
        return rule
    threshold = _add_rounding_margin(float(reachable[0]), predictions.probabilities[:, class_index])
    return _set_threshold(rule, class_index, threshold)


def fit_recall_thresholds(
    predictions: LabeledPredictions, rule: DecisionRule, min_recall: Mapping[str, float]
) -> tuple[DecisionRule, list[RecallTarget]]:
    """Lower the thresholds of `rule` until each class of `min_recall` reaches its recall.

    A class with too few images gets a threshold that finds all of them. No threshold is raised.
    """
    class_count = len(predictions.labels)
    class_indices = {label: predictions.labels.index(label) for label in min_recall}
    supports = predictions.target_mask.sum(axis=0).tolist()
    ranks = {
        index: max(find_tolerance_rank(supports[index], min_recall[label]), 1)
        for label, index in class_indices.items()
    }
    rule = replace(rule, thresholds=rule.thresholds or (None,) * class_count)
    # A single-label class's threshold can take images from another's, so iterate to a fixed point.
    previous_rule = None
    while rule != previous_rule:
        previous_rule = rule
        for index, rank in ranks.items():
            rule = _lower_threshold(predictions, rule, index, rank)
    targets = []
    for label, index in class_indices.items():
        critical = _compute_critical_thresholds(predictions, rule, index)
        target = RecallTarget(
            label=label,
            min_recall=min_recall[label],
            threshold=rule.thresholds[index],
            support=supports[index],
            required_support=find_required_support(min_recall[label]),
            has_conflict=bool(np.isneginf(critical).sum() >= ranks[index]),
        )
        targets.append(target)
    return rule, targets


def convert_to_logits(scores: npt.NDArray[np.float32]) -> npt.NDArray[np.float64]:
    """Invert the sigmoid, clipping the scores that float32 has rounded to 0 or 1."""
    limits = np.finfo(np.float32)
    clipped = scores.astype(np.float64).clip(limits.tiny, 1 - float(limits.epsneg))
    return np.asarray(np.log(clipped) - np.log1p(-clipped))


def find_required_unknown_count(unknown_rate: float) -> int:
    """Return the number of held-out images that `unknown_rate` needs."""
    return math.ceil(1 / unknown_rate - 1 - _ROUNDING_TOLERANCE)


def fit_unknown_offset(unknown_scores: npt.NDArray[np.float32], unknown_rate: float) -> float:
    """Return the amount to subtract from the logit of `unknown` to flag `unknown_rate` of images.

    This is the split conformal quantile, so the expected rate on new images is at most
    `unknown_rate`. With too few images, the limit lies just above the highest score.
    """
    logits = np.sort(convert_to_logits(unknown_scores))
    rank = math.ceil((1 - unknown_rate) * (len(logits) + 1) - _ROUNDING_TOLERANCE)
    limit = logits[min(max(rank, 1), len(logits)) - 1]
    next_higher = logits.min(where=logits > limit, initial=np.inf)
    return float(min((limit + next_higher) / 2, limit + _MAX_RELATIVE_MARGIN))


def shift_unknown_scores(predictions: LabeledPredictions, offset: float) -> LabeledPredictions:
    """Return `predictions` with `offset` subtracted from the logit of each unknown score."""
    if predictions.unknown_scores is None or not offset:
        return predictions
    logits = convert_to_logits(predictions.unknown_scores) - offset
    return replace(predictions, unknown_scores=(1 / (1 + np.exp(-logits))).astype(np.float32))
