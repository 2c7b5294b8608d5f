"""Multi-label metrics.

An image counts in several classes, so the errors of the classes are correlated. The variance of
each mean therefore comes from the influence of whole images (the infinitesimal jackknife).
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tellapart.evaluation.intervals import ClassRates, Estimate, Rate, compute_wilson_interval
from tellapart.evaluation.metrics import BaseEvaluation, ClassScore, compute_class_score
from tellapart.evaluation.precision_recall import FloatArray, PrecisionRecallCurve
from tellapart.evaluation.predictions import LabeledPredictions, Mask
from tellapart.tasks import MULTI_LABEL, Task
from tellapart.utils.text import format_count

Interval = tuple[float, float]


@dataclass(frozen=True)
class MultiLabelClassScore(ClassScore):
    """One class's scores. `predicted` counts the images that were given the class."""

    predicted: int
    average_precision: float
    average_precision_interval: Interval


@dataclass(frozen=True)
class MultiLabelEvaluation(BaseEvaluation):
    """A multi-label model's scores. Every rate is a fraction, with its 95% interval beside it.

    Attributes:
        mean_average_precision: The mean, over the classes that have images, of the area under the
            precision-recall curve. It does not depend on the thresholds.
        macro_f1: The mean F1 of the classes that have images.
        micro_f1: The F1 of all decisions together.
        exact_match: The fraction of images whose predicted classes are exactly the true ones.
        mean_average_precision_interval, macro_f1_interval: The 95% intervals of those scores.
        micro_f1_interval, exact_match_interval: Likewise.
        classes: The scores of each class.
        task: Always "multi-label".

    Example:
        >>> scores = model.evaluate("more-leaves.csv")
        >>> scores.micro_f1, scores.classes["rust"].recall
        (0.88, 0.9)
    """

    mean_average_precision: float
    mean_average_precision_interval: Interval
    macro_f1: float
    macro_f1_interval: Interval
    micro_f1: float
    micro_f1_interval: Interval
    exact_match: float
    exact_match_interval: Interval
    classes: dict[str, MultiLabelClassScore]
    task: Task = MULTI_LABEL

    @property
    def exact_match_rate(self) -> Rate:
        return Rate.from_fraction(self.exact_match, self.images)

    def get_estimates(self) -> dict[str, Estimate]:
        """Return the three means with their intervals, by the names that users are shown."""
        return {
            "mAP": Estimate(self.mean_average_precision, *self.mean_average_precision_interval),
            "Macro F1": Estimate(self.macro_f1, *self.macro_f1_interval),
            "Micro F1": Estimate(self.micro_f1, *self.micro_f1_interval),
        }

    def describe(self, noun: str) -> str:
        """Return a phrase with the mAP and its interval. `noun` names one image."""
        return f"mAP {self.get_estimates()['mAP'].describe()} on {format_count(self.images, noun)}"

    def get_class_rates(self) -> dict[str, ClassRates]:
        """Return the counts behind the precision and recall of each class."""
        rates = {}
        for name, score in self.classes.items():
            recall = Rate.from_fraction(score.recall, score.support)
            rates[name] = ClassRates(Rate(recall.count, score.predicted), recall)
        return rates

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`."""
        classes = {
            name: MultiLabelClassScore(**_convert_lists_to_tuples(score))
            for name, score in values["classes"].items()
        }
        return cls(**_convert_lists_to_tuples({**values, "classes": classes}))


def _convert_lists_to_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in values.items()}


class Statistic(NamedTuple):
    """A fraction, with each image's influence on it.

    Attributes:
        value: The fraction.
        influences: The derivative of `value` by each image's weight, `[N]`.
        sample_size: The number of observations behind `value`. It keeps the interval wide where
            few images happen to agree and the influences vanish.
    """

    value: float
    influences: FloatArray
    sample_size: float

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, *self.compute_interval())

    def compute_interval(self) -> Interval:
        """Return the Wilson interval at the effective sample size that the variance implies."""
        if not self.sample_size:
            return 0.0, 1.0
        variance = float(np.square(self.influences).sum())
        sample_size = self.sample_size
        if 0 < self.value < 1 and variance:
            sample_size = min(sample_size, self.value * (1 - self.value) / variance)
        return compute_wilson_interval(self.value * sample_size, sample_size)


def compute_f1(target_mask: Mask, predicted_mask: Mask) -> Statistic:
    """Return the F1 of all decisions in two masks `[N, C]` together."""
    true_positives = (target_mask & predicted_mask).sum(axis=1)
    denominators = target_mask.sum(axis=1) + predicted_mask.sum(axis=1)
    denominator = max(int(denominators.sum()), 1)
    f1 = 2 * int(true_positives.sum()) / denominator
    influences = (2 * true_positives - f1 * denominators) / denominator
    return Statistic(f1, influences, int(denominators.sum()) / 2)


def _average_statistics(statistics: Sequence[Statistic], image_count: int) -> Statistic:
    if not statistics:
        return Statistic(0.0, np.zeros(image_count), 0)
    count = len(statistics)
    return Statistic(
        sum(statistic.value for statistic in statistics) / count,
        sum((statistic.influences for statistic in statistics), np.zeros(image_count)) / count,
        count**2 / sum(1 / statistic.sample_size for statistic in statistics),
    )


def compute_macro_f1(predictions: LabeledPredictions) -> Statistic:
    """Return the mean F1 of the classes that have images."""
    class_f1s = [
        compute_f1(predictions.target_mask[:, [index]], predictions.predicted_mask[:, [index]])
        for index in np.flatnonzero(predictions.target_mask.any(axis=0))
    ]
    return _average_statistics(class_f1s, len(predictions))


def compute_average_precision(curve: PrecisionRecallCurve) -> Statistic:
    """Return the area under `curve`."""
    return Statistic(curve.average_precision, curve.compute_influences(), curve.support)


def _compute_class_average_precision(
    predictions: LabeledPredictions, class_index: int
) -> Statistic:
    is_positive = predictions.target_mask[:, class_index]
    if not is_positive.any():
        return Statistic(0.0, np.zeros(len(predictions)), 0)
    probabilities = predictions.probabilities[:, class_index]
    curve = PrecisionRecallCurve.from_probabilities(is_positive, probabilities)
    return compute_average_precision(curve)


def compute_multi_label_metrics(predictions: LabeledPredictions) -> MultiLabelEvaluation:
    """Score `predictions`. The means cover the classes that have at least one image."""
    classes = {}
    average_precisions = []
    for index, (name, rates) in enumerate(predictions.get_class_rates().items()):
        average_precision = _compute_class_average_precision(predictions, index)
        if rates.recall.total:
            average_precisions.append(average_precision)
        classes[name] = MultiLabelClassScore(
            **asdict(compute_class_score(rates)),
            predicted=rates.precision.total,
            average_precision=average_precision.value,
            average_precision_interval=average_precision.compute_interval(),
        )
    mean_average_precision = _average_statistics(average_precisions, len(predictions))
    macro_f1 = compute_macro_f1(predictions)
    micro_f1 = compute_f1(predictions.target_mask, predictions.predicted_mask)
    exact_match = Rate(int(predictions.is_correct.sum()), len(predictions)).estimate
    return MultiLabelEvaluation(
        images=len(predictions),
        mean_average_precision=mean_average_precision.value,
        mean_average_precision_interval=mean_average_precision.compute_interval(),
        macro_f1=macro_f1.value,
        macro_f1_interval=macro_f1.compute_interval(),
        micro_f1=micro_f1.value,
        micro_f1_interval=micro_f1.compute_interval(),
        exact_match=exact_match.value,
        exact_match_interval=(exact_match.low, exact_match.high),
        classes=classes,
        unknown=predictions.unknown_fraction,
    )
