"""Paired comparison of several models' predictions for the same images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tellapart.evaluation.intervals import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    Rate,
    compute_binomial_cdf,
    find_discoveries,
)
from tellapart.evaluation.metrics import compute_class_score
from tellapart.evaluation.multi_label import Interval, compute_multi_label_metrics
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.tasks import MULTI_LABEL, Task
from tellapart.utils.notebook import render_html_table
from tellapart.utils.text import format_count

_PERMUTATION_COUNT = 9_999


@dataclass(frozen=True)
class ComparedRun:
    """One run's scores on the shared images.

    Attributes:
        run: The run's path, as it was given.
        top1: The accuracy. For multi-label, the fraction of images with every label right.
        top1_interval: The 95% interval of `top1`.
    """

    run: str
    top1: float
    top1_interval: Interval

    def get_estimates(self) -> dict[str, Estimate]:
        """Return the scores by their displayed names. The first one ranks the runs."""
        return {"accuracy": Estimate(self.top1, *self.top1_interval)}


@dataclass(frozen=True)
class ComparedMultiLabelRun(ComparedRun):
    """A multi-label run's scores, which are defined as in `MultiLabelEvaluation`."""

    micro_f1: float
    micro_f1_interval: Interval
    macro_f1: float
    macro_f1_interval: Interval
    mean_average_precision: float
    mean_average_precision_interval: Interval

    def get_estimates(self) -> dict[str, Estimate]:
        """Return the scores by their displayed names. The first one ranks the runs."""
        return {
            "micro F1": Estimate(self.micro_f1, *self.micro_f1_interval),
            "macro F1": Estimate(self.macro_f1, *self.macro_f1_interval),
            "mAP": Estimate(self.mean_average_precision, *self.mean_average_precision_interval),
            "exact match": Estimate(self.top1, *self.top1_interval),
        }


@dataclass(frozen=True)
class ClassChange:
    """How one class differs between the best run and the runner-up.

    Attributes:
        label: The class.
        support: The number of its images.
        gained: The images that only the best run gets right. For single-label these are images of
            the class, and for multi-label any images whose decision on the class is right.
        lost: The images that only the runner-up gets right.
        best_f1: The class's F1 in the best run.
        runner_up_f1: The same in the runner-up.
        significant: Whether McNemar's test passes, at a false discovery rate of 5%.
    """

    label: str
    support: int
    gained: int
    lost: int
    best_f1: float
    runner_up_f1: float
    significant: bool


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        task: "single-label" or "multi-label".
        images: The number of images that every run was scored on.
        runs: Each run's scores, in the order given.
        best: The run with the highest accuracy, or micro F1 for multi-label. Ties go to the first.
        runner_up: The second run by that measure.
        significant: Whether `p_value` is at most 0.05. If not, the two are too close to call.
        p_value: From a two-sided paired test of `best` against `runner_up`.
        classes: The classes that those two runs decide differently, largest net change first.

    Example:
        >>> print(tellapart.compare(["runs/round-1", "runs/round-2"]).describe_verdict())
    """

    task: Task
    images: int
    runs: list[ComparedRun]
    best: str
    runner_up: str
    significant: bool
    p_value: float
    classes: list[ClassChange]

    def describe_verdict(self) -> str:
        """Return one sentence on whether the best two runs differ."""
        test_name = "paired permutation test" if self.task == MULTI_LABEL else "McNemar's test"
        p_value = f"p = {self.p_value:.2g}" if self.p_value >= 0.001 else "p < 0.001"
        evidence = f"on {format_count(self.images, 'photo')} ({test_name}, {p_value})"
        if self.significant:
            return f"{self.best} is better than {self.runner_up} {evidence}."
        return f"{self.best} and {self.runner_up} are too close to call {evidence}."

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as `compare --json` prints it."""
        return asdict(self)

    def _repr_html_(self) -> str:
        rows = [
            [run.run, *(estimate.describe() for estimate in run.get_estimates().values())]
            for run in self.runs
        ]
        header = ["run", *self.runs[0].get_estimates()]
        return render_html_table(self.describe_verdict(), header, rows)


def compute_mcnemar_p_value(gained: int, lost: int) -> float:
    """Return the two-sided p-value of McNemar's exact test on the discordant pairs."""
    return min(2 * compute_binomial_cdf(min(gained, lost), gained + lost, 0.5), 1.0)


def compute_micro_f1_p_value(first: LabeledPredictions, second: LabeledPredictions) -> float:
    """Return the two-sided p-value of a seeded paired permutation test of micro F1.

    Each permutation exchanges the two models' predictions for a random subset of the images.
    """

    def count_f1_terms(predictions: LabeledPredictions) -> np.ndarray:
        """Return each image's share of the numerator and denominator of F1, `[N, 2]`."""
        targets = predictions.target_mask
        predicted = predictions.predicted_mask
        terms = [2 * (targets & predicted).sum(1), targets.sum(1) + predicted.sum(1)]
        return np.stack(terms, axis=1)

    def compute_f1(totals: np.ndarray) -> np.ndarray:
        return np.asarray(totals[..., 0] / np.maximum(totals[..., 1], 1))

    first_terms = count_f1_terms(first)
    second_terms = count_f1_terms(second)
    # Images with equal differences are interchangeable, so a binomial draw stands for them all.
    differences, counts = np.unique(second_terms - first_terms, axis=0, return_counts=True)
    swap_counts = np.random.default_rng(0).binomial(counts, 0.5, (_PERMUTATION_COUNT, len(counts)))
    shifts = swap_counts @ differences
    first_totals = first_terms.sum(axis=0)
    second_totals = second_terms.sum(axis=0)
    observed = abs(compute_f1(first_totals) - compute_f1(second_totals))
    permuted = abs(compute_f1(first_totals + shifts) - compute_f1(second_totals - shifts))
    return (1 + int(np.sum(permuted >= observed - 1e-12))) / (1 + _PERMUTATION_COUNT)


def _compute_p_value(best: LabeledPredictions, runner_up: LabeledPredictions) -> float:
    if best.is_multi_label:
        return compute_micro_f1_p_value(best, runner_up)
    gained = int(np.sum(best.is_correct & ~runner_up.is_correct))
    lost = int(np.sum(runner_up.is_correct & ~best.is_correct))
    return compute_mcnemar_p_value(gained, lost)


def _score_run(name: str, predictions: LabeledPredictions) -> ComparedRun:
    top1 = Rate(int(predictions.is_correct.sum()), len(predictions)).estimate
    if not predictions.is_multi_label:
        return ComparedRun(name, top1.value, (top1.low, top1.high))
    scores = compute_multi_label_metrics(predictions)
    return ComparedMultiLabelRun(
        run=name,
        top1=top1.value,
        top1_interval=(top1.low, top1.high),
        micro_f1=scores.micro_f1,
        micro_f1_interval=scores.micro_f1_interval,
        macro_f1=scores.macro_f1,
        macro_f1_interval=scores.macro_f1_interval,
        mean_average_precision=scores.mean_average_precision,
        mean_average_precision_interval=scores.mean_average_precision_interval,
    )


def _find_class_changes(
    best: LabeledPredictions, runner_up: LabeledPredictions
) -> list[ClassChange]:
    is_changed = best.predicted_mask != runner_up.predicted_mask
    if not best.is_multi_label:
        is_changed &= best.target_mask
    is_best_correct = best.predicted_mask == best.target_mask
    gains = (is_changed & is_best_correct).sum(axis=0).tolist()
    losses = (is_changed & ~is_best_correct).sum(axis=0).tolist()
    counts = {
        label: (gained, lost)
        for label, gained, lost in zip(best.labels, gains, losses, strict=True)
        if gained or lost
    }
    p_values = {label: compute_mcnemar_p_value(*pair) for label, pair in counts.items()}
    significant_labels = set(find_discoveries(p_values, len(best.labels)))
    best_rates = best.get_class_rates()
    runner_up_rates = runner_up.get_class_rates()
    changes = [
        ClassChange(
            label=label,
            support=best_rates[label].recall.total,
            gained=gained,
            lost=lost,
            best_f1=compute_class_score(best_rates[label]).f1,
            runner_up_f1=compute_class_score(runner_up_rates[label]).f1,
            significant=label in significant_labels,
        )
        for label, (gained, lost) in counts.items()
    ]
    return sorted(changes, key=lambda change: -abs(change.gained - change.lost))


def compare_predictions(
    names: Sequence[str], predictions: Sequence[LabeledPredictions]
) -> Comparison:
    """Compare two or more runs' `predictions`, which have the same images, targets and classes."""
    runs = list(map(_score_run, names, predictions))
    ranking_scores = [next(iter(run.get_estimates().values())).value for run in runs]
    best, runner_up = sorted(range(len(runs)), key=lambda index: -ranking_scores[index])[:2]
    p_value = _compute_p_value(predictions[best], predictions[runner_up])
    return Comparison(
        task=predictions[best].task,
        images=len(predictions[best]),
        runs=runs,
        best=names[best],
        runner_up=names[runner_up],
        significant=p_value <= SIGNIFICANCE_LEVEL,
        p_value=p_value,
        classes=_find_class_changes(predictions[best], predictions[runner_up]),
    )
