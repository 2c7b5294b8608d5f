"""Calibrate on one half of a run's held-out images, and measure the recall on the other half.

python -m benchmarks.quality.recall_target RUN

It pools the validation and test rows of the run's predictions.csv and draws 20 random splits. Each
class is calibrated alone. A trial counts if its half has enough images to support the rate. The
baseline sets the threshold at the plain quantile of the class's probabilities.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import harness
from tellapart.evaluation.operating_point import fit_recall_thresholds
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.workflows.saved_run import open_saved_run

SPLIT_COUNT = 20
MIN_RECALLS = (0.8, 0.9, 0.95)


def load_pooled_predictions(run):
    splits = [split.predictions for split in run.held_out.values()]
    return LabeledPredictions.from_probabilities(
        run.predictor.labels,
        run.predictor.decision_rule,
        np.concatenate([split.target_mask for split in splits]),
        np.concatenate([split.probabilities for split in splits]),
    )


def fit_quantile_rule(predictions, rule, class_index, min_recall):
    positives = predictions.probabilities[predictions.target_mask[:, class_index], class_index]
    thresholds = rule.resolve_thresholds(len(predictions.labels))
    quantile = np.quantile(positives, 1 - min_recall, method="lower")
    thresholds[class_index] = min(thresholds[class_index], quantile)
    return replace(rule, thresholds=tuple(thresholds))


def run_trials(predictions, rule, min_recall):
    """Yield the class's rates on the other half: uncalibrated, calibrated, and by the baseline."""
    for seed in range(SPLIT_COUNT):
        rows = np.random.default_rng(seed).permutation(len(predictions))
        first, second = map(predictions.select, np.array_split(rows, 2))
        for class_index, label in enumerate(predictions.labels):
            calibrated, (target,) = fit_recall_thresholds(first, rule, {label: min_recall})
            if target.is_supported:
                baseline = fit_quantile_rule(first, rule, class_index, min_recall)
                rules = (rule, calibrated, baseline)
                yield label, [second.with_rule(each).get_class_rates()[label] for each in rules]


def summarize_trials(trials, min_recall):
    labels = np.array([label for label, _ in trials])
    recalls = np.array([[rates.recall.estimate.value for rates in row] for _, row in trials])
    precisions = np.array([[rates.precision.estimate.value for rates in row] for _, row in trials])
    is_reached = recalls >= min_recall
    max_failures = max(np.sum(~is_reached[labels == label, 1]) for label in set(labels))
    return [
        f"{min_recall:.0%}",
        f"{is_reached[:, 1].sum()} of {len(trials)}",
        str(max_failures),
        f"{is_reached[:, 2].sum()} of {len(trials)}",
        f"{recalls[:, 0].mean():.1%} to {recalls[:, 1].mean():.1%}",
        f"{precisions[:, 0].mean():.1%} to {precisions[:, 1].mean():.1%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = open_saved_run(parser.parse_args().run)
    predictions = load_pooled_predictions(run)
    rows = []
    for min_recall in MIN_RECALLS:
        trials = list(run_trials(predictions, run.predictor.decision_rule, min_recall))
        if trials:
            rows.append(summarize_trials(trials, min_recall))
    print(f"{len(predictions)} held-out images")
    header = ["Requested", "Reached", "Failures, worst class", "Baseline", "Recall", "Precision"]
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()
