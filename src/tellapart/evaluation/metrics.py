"""Single-label metrics, and the score fields that both tasks share."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tellapart.evaluation.intervals import (
    ClassRates,
    Estimate,
    Rate,
    compute_fisher_p_value,
    compute_wilson_interval,
    find_discoveries,
    get_max_variance,
)
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.utils.notebook import render_html_table
from tellapart.utils.text import format_count

MIN_REPEATED_MISTAKES = 3  # No conclusion about a class is drawn from fewer.
_CALIBRATION_BINS = 15
_MIN_CALIBRATION_IMAGES = 100


@dataclass(frozen=True)
class ClassScore:
    """One class's scores. A score whose denominator is 0 is stored as 0, as in scikit-learn."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class BaseEvaluation(ABC):
    """The fields that the scores of both tasks have.

    Attributes:
        images: The number of images that were scored.
        unmatched_classes: The image count of each class that the model lacks.
        unreadable: The reason for each image that could not be decoded, by its relative path.
        duplicates: The number of images left out because they duplicate a training image.
        unknown: The fraction of images flagged as unknown, or None if the model has no such
            output. A flagged image is scored by its prediction all the same.
    """

    images: int
    unmatched_classes: dict[str, int] = field(default_factory=dict, kw_only=True)
    unreadable: dict[str, str] = field(default_factory=dict, kw_only=True)
    duplicates: int = field(default=0, kw_only=True)
    unknown: float | None = field(default=None, kw_only=True)

    @property
    def unknown_rate(self) -> Rate | None:
        return None if self.unknown is None else Rate.from_fraction(self.unknown, self.images)

    @abstractmethod
    def get_class_rates(self) -> dict[str, ClassRates]:
        """Return the counts behind the precision and recall of each class."""

    @abstractmethod
    def describe(self, noun: str) -> str:
        """Return a phrase with the main score and its interval. `noun` names one image."""

    def find_weakest_classes(self, max_count: int) -> dict[str, Rate]:
        """Return the recall of up to `max_count` classes that are significantly below the rest.

        Each class gets a one-sided Fisher exact test against the rest, and the Benjamini-Hochberg
        procedure corrects for the number of classes. The lowest recall comes first.
        """
        recalls = {name: rates.recall for name, rates in self.get_class_rates().items()}
        misses = {
            name: Rate(recall.total - recall.count, recall.total)
            for name, recall in recalls.items()
            if recall.total
        }
        all_misses = Rate(
            sum(rate.count for rate in misses.values()), sum(rate.total for rate in misses.values())
        )
        p_values = {
            name: compute_fisher_p_value(rate, all_misses)
            for name, rate in misses.items()
            if rate.count >= MIN_REPEATED_MISTAKES
        }
        names = find_discoveries(p_values, len(misses))
        names.sort(key=lambda name: recalls[name].estimate.value)
        return {name: recalls[name] for name in names[:max_count]}

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as `evaluate --json` prints them."""
        return asdict(self)

    def _repr_html_(self) -> str:
        rows = [
            [name, rates.precision.describe("prediction"), rates.recall.describe("photo")]
            for name, rates in self.get_class_rates().items()
        ]
        return render_html_table(self.describe("photo"), ["class", "precision", "recall"], rows)


@dataclass(frozen=True)
class Evaluation(BaseEvaluation):
    """A single-label model's scores on labelled images. Every rate is a fraction.

    Attributes:
        top1: The accuracy.
        top1_interval: The 95% Wilson interval of `top1`.
        top5: The fraction of images whose class is among the first five.
        macro_f1: The mean F1 of the classes that have images.
        ece: The expected calibration error, over 15 bins of confidence.
        classes: The scores of each class that has images or was predicted.
        confusion: Image counts by true class, then by predicted class.

    Example:
        >>> scores = model.evaluate("more-photos")
        >>> scores.top1, scores.classes["Maize"].recall
        (0.95, 0.9)
    """

    top1: float
    top1_interval: tuple[float, float]
    top5: float
    macro_f1: float
    ece: float
    classes: dict[str, ClassScore]
    confusion: dict[str, dict[str, int]]

    @property
    def accuracy(self) -> Rate:
        return Rate.from_fraction(self.top1, self.images)

    def get_class_rates(self) -> dict[str, ClassRates]:
        """Return the precision and recall of each of `classes`, counted from `confusion`."""
        prediction_counts: Counter[str] = Counter()
        for row in self.confusion.values():
            prediction_counts.update(row)
        rates = {}
        for name, class_score in self.classes.items():
            correct_count = self.confusion.get(name, {}).get(name, 0)
            rates[name] = ClassRates(
                precision=Rate(correct_count, prediction_counts[name]),
                recall=Rate(correct_count, class_score.support),
            )
        return rates

    def describe(self, noun: str) -> str:
        """Return a phrase with the accuracy and its interval. `noun` names one image."""
        return f"accuracy {self.accuracy.describe(noun)}"

    def estimate_macro_f1(self) -> Estimate:
        """Return `macro_f1` with an interval from the root sum of squares of the classes' margins.

        An image counts towards at most two classes, so twice the sum of their variances bounds the
        variance of their sum. Each class gives its wider margin, as the narrower is 0 at F1 = 1.
        """
        estimates = [rates.f1 for rates in self.get_class_rates().values() if rates.recall.total]
        class_margins = [max(f1.value - f1.low, f1.high - f1.value) for f1 in estimates]
        margin = math.sqrt(2) * math.hypot(*class_margins) / len(estimates)
        low = max(self.macro_f1 - margin, 0)
        high = min(self.macro_f1 + margin, 1)
        return Estimate(self.macro_f1, low, high)

    def describe_calibration(self) -> str:
        """Return a phrase that compares `ece` with what sampling noise alone can give.

        For a perfectly calibrated model with accuracy p, the expected ECE of n images in B bins is
        at most sqrt(2 / pi * B * p * (1 - p) / n), by the normal approximation and the
        Cauchy-Schwarz inequality.
        """
        images = format_count(self.images, "photo")
        if self.images < _MIN_CALIBRATION_IMAGES:
            return f"not measurable on {images}; it needs at least {_MIN_CALIBRATION_IMAGES}"
        variance = get_max_variance(self.accuracy)
        noise = math.sqrt(2 / math.pi * _CALIBRATION_BINS * variance / self.images)
        return f"{self.ece:.3f} on {images}, where sampling noise alone can give about {noise:.3f}"

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`."""
        classes = {name: ClassScore(**score) for name, score in values["classes"].items()}
        return cls(
            **{**values, "classes": classes, "top1_interval": tuple(values["top1_interval"])}
        )


def compute_calibration_error(
    confidences: npt.NDArray[Any], is_correct: npt.NDArray[np.bool_]
) -> float:
    """Return the expected calibration error (ECE) over equal-width bins of confidence."""
    bin_indices = np.ceil(confidences * _CALIBRATION_BINS).astype(int) - 1
    gaps = np.bincount(bin_indices.clip(0, _CALIBRATION_BINS - 1), confidences - is_correct)
    return float(np.abs(gaps).sum() / len(is_correct))


def compute_class_score(rates: ClassRates) -> ClassScore:
    """Convert a class's counts to the fractions that metrics.json stores."""
    true_positives = rates.recall.count
    return ClassScore(
        precision=true_positives / max(rates.precision.total, 1),
        recall=true_positives / max(rates.recall.total, 1),
        f1=2 * true_positives / max(rates.precision.total + rates.recall.total, 1),
        support=rates.recall.total,
    )


def _count_confusions(predictions: LabeledPredictions) -> dict[str, dict[str, int]]:
    labels = predictions.labels
    pairs = zip(
        predictions.target_indices.tolist(), predictions.predicted_indices.tolist(), strict=True
    )
    confusion: dict[str, dict[str, int]] = {}
    for (target_index, predicted_index), count in sorted(Counter(pairs).items()):
        confusion.setdefault(labels[target_index], {})[labels[predicted_index]] = count
    return confusion


def _is_in_top5(probabilities: npt.NDArray[Any], target_index: int, predicted_index: int) -> bool:
    """Rank the predicted class first, then the rest by probability, with ties in class order."""
    is_ahead = probabilities > probabilities[target_index]
    is_ahead[:target_index] |= probabilities[:target_index] == probabilities[target_index]
    is_ahead[predicted_index] = True
    return target_index == predicted_index or int(np.count_nonzero(is_ahead)) < 5


def compute_single_label_metrics(predictions: LabeledPredictions) -> Evaluation:
    """Score `predictions` in NumPy, since importing scikit-learn takes longer than most sets."""
    classes = {
        name: compute_class_score(rates)
        for name, rates in predictions.get_class_rates().items()
        if rates.precision.total or rates.recall.total
    }
    is_correct = predictions.is_correct
    in_top5 = map(
        _is_in_top5,
        predictions.probabilities,
        predictions.target_indices,
        predictions.predicted_indices,
    )
    return Evaluation(
        images=len(predictions),
        top1=float(is_correct.mean()),
        top1_interval=compute_wilson_interval(int(is_correct.sum()), len(predictions)),
        top5=float(np.mean(list(in_top5))),
        macro_f1=float(np.mean([score.f1 for score in classes.values() if score.support])),
        ece=compute_calibration_error(predictions.confidences, is_correct),
        classes=classes,
        confusion=_count_confusions(predictions),
        unknown=predictions.unknown_fraction,
    )
