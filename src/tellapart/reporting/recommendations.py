"""The report's interpretation of the scores, and its advice on which images to collect."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tellapart.evaluation.intervals import Z_95, Rate, format_percent, get_max_variance
from tellapart.evaluation.metrics import MIN_REPEATED_MISTAKES, Evaluation
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import Scores
from tellapart.utils.text import format_count, format_list

_MIN_TRAINING_IMAGES_PER_CLASS = 20
_TARGET_MARGIN = 0.05  # half the width of the accuracy's interval
_MIN_RELIABLE_ACCURACY = 0.6
_MIN_CONFUSION_RATE = 0.05  # for the lower limit of a confusion's interval
_MAX_ADVISED_CLASSES = 5


class ConfidenceLevel(NamedTuple):
    """The images that reach `min_confidence` (`coverage`), and the `accuracy` among those."""

    min_confidence: float
    coverage: Rate
    accuracy: Rate


def sweep_confidence(
    predictions: LabeledPredictions, levels: Sequence[float]
) -> list[ConfidenceLevel]:
    """Count the accepted and the correct predictions at each of `levels` that any reaches."""
    rows = []
    for level in levels:
        is_accepted = predictions.confidences >= level
        coverage = Rate(int(is_accepted.sum()), len(predictions))
        if coverage.count:
            accuracy = Rate(int(predictions.is_correct[is_accepted].sum()), coverage.count)
            rows.append(ConfidenceLevel(level, coverage, accuracy))
    return rows


def describe_error_rate(scores: Evaluation) -> str:
    """Describe the error rate by the limits of its interval."""
    accuracy = scores.accuracy.estimate
    min_error_rate = format_percent(1 - accuracy.high)
    max_error_rate = format_percent(1 - accuracy.low)
    if accuracy.value == 1:
        return f"It made no mistake, yet may be wrong on up to {max_error_rate} of such photos."
    if accuracy.high < _MIN_RELIABLE_ACCURACY:
        return "It is wrong too often to be relied on."
    return f"Expect it to be wrong on {min_error_rate} to {max_error_rate} of such photos."


def _find_confusions(scores: Evaluation) -> dict[str, tuple[str, Rate]]:
    """Map each true class to its most frequent wrong prediction, if that recurs and is not rare.

    The classes are in descending order of the lower limit of that prediction's rate.
    """
    confusions = {}
    for name, row in scores.confusion.items():
        mistakes = {predicted: count for predicted, count in row.items() if predicted != name}
        if not mistakes:
            continue
        predicted = max(mistakes, key=mistakes.__getitem__)
        rate = Rate(mistakes[predicted], scores.classes[name].support)
        if rate.count >= MIN_REPEATED_MISTAKES and rate.estimate.low >= _MIN_CONFUSION_RATE:
            confusions[name] = (predicted, rate)
    return dict(sorted(confusions.items(), key=lambda item: -item[1][1].estimate.low))


def _advise_on_classes(scores: Scores, training_counts: Mapping[str, int]) -> list[str]:
    confusions = _find_confusions(scores) if isinstance(scores, Evaluation) else {}
    weak_classes = scores.find_weakest_classes(_MAX_ADVISED_CLASSES)
    median_count = statistics.median(training_counts.values() or [0])
    advice = []
    for name in list(dict.fromkeys([*weak_classes, *confusions]))[:_MAX_ADVISED_CLASSES]:
        sentences = [f"More photos of '{name}'."]
        if name in weak_classes:
            recall = weak_classes[name].describe("photo")
            sentences.append(f"The model finds {recall}, fewer than of the other classes.")
        if name in confusions:
            predicted, rate = confusions[name]
            sentences.append(
                f"Show what sets it apart from '{predicted}', which is the answer for "
                f"{rate.describe('photo')}."
            )
        if training_counts.get(name, median_count) < median_count / 2:
            count = format_count(training_counts[name], "training photo")
            sentences.append(f"It has only {count}.")
        advice.append(" ".join(sentences))
    return advice


def _advise_on_sample_size(scores: Scores) -> list[str]:
    if isinstance(scores, Evaluation):
        metric_name = "accuracy"
        rate = scores.accuracy
    else:
        metric_name = "exact match rate"
        rate = scores.exact_match_rate
    if rate.estimate.high - rate.estimate.low <= 2 * _TARGET_MARGIN:
        return []
    sample_size = get_max_variance(rate) * (Z_95 / _TARGET_MARGIN) ** 2
    images = format_count(10 * math.ceil(sample_size / 10), "photo")
    margin = f"{100 * _TARGET_MARGIN:.0f} points"
    return [f"Up to {images} to score on, to know the {metric_name} within {margin}."]


def recommend_images_to_collect(scores: Scores, training_counts: Mapping[str, int]) -> list[str]:
    """Return lines of advice. `training_counts` has each class's training images, if known."""
    advice = _advise_on_classes(scores, training_counts)
    min_count = _MIN_TRAINING_IMAGES_PER_CLASS
    small_classes = [name for name, count in training_counts.items() if count < min_count]
    if small_classes:
        small_classes.sort(key=training_counts.__getitem__)
        advice.append(f"At least {min_count} training photos of {format_list(small_classes)}.")
    return [
        *advice,
        *_advise_on_sample_size(scores),
        "Photos from the cameras, places and seasons of real use, for tellapart evaluate.",
    ]
