"""Uncertainty sampling: score how close a prediction is to changing."""

import numpy as np

from tellapart.tasks import DecisionRule, FloatArray


def compute_uncertainty(probabilities: FloatArray, rule: DecisionRule) -> FloatArray:
    """Map `probabilities` `[..., C]` to one minus the margin, `[...]`, from 0 to 1.

    The single-label margin is the difference between the two highest probabilities. The
    multi-label margin is the smallest distance of a class from its threshold, as a fraction of
    the range on that side of the threshold.
    """
    if rule.is_multi_label:
        thresholds = rule.resolve_thresholds(probabilities.shape[-1])
        ranges = np.where(probabilities >= thresholds, 1 - thresholds, thresholds)
        margins = (np.abs(probabilities - thresholds) / np.maximum(ranges, 1e-12)).min(axis=-1)
    else:
        top_two = np.partition(probabilities, -2, axis=-1)[..., -2:]
        margins = top_two[..., 1] - top_two[..., 0]
    return np.asarray(1 - margins)
