"""Synthetic predictions for the tests of metrics, reports and decision rules."""

import numpy as np

from tellapart.data.dataset import ImageRecord
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import EvaluationResult, compute_scores
from tellapart.tasks import MULTI_LABEL, DecisionRule


def create_predictions(pairs, labels="abc", confidences=0.9):
    """Return single-label predictions from (target index, predicted index) pairs."""
    targets, predicted = np.array(list(pairs)).T
    probabilities = np.zeros((len(targets), len(labels)))
    probabilities[np.arange(len(targets)), predicted] = confidences
    return LabeledPredictions.from_probabilities(
        list(labels), DecisionRule(), targets, probabilities, np.zeros(len(targets))
    )


def score_pairs(pairs, labels="abc", confidences=0.9):
    return compute_scores(create_predictions(pairs, labels, confidences))


def simulate_single_label(rng, image_count, class_count=4, separation=2.0):
    """Return the calibrated predictions of a model whose logits have Gaussian noise."""
    targets = rng.integers(class_count, size=image_count)
    features = rng.normal(size=(image_count, class_count))
    features[np.arange(image_count), targets] += separation
    weights = np.exp(separation * features)
    return LabeledPredictions.from_probabilities(
        [f"class {index}" for index in range(class_count)],
        DecisionRule(),
        targets,
        weights / weights.sum(axis=1, keepdims=True),
        rng.beta(2, 6, image_count),
    )


def simulate_multi_label(rng, image_count, class_count=4, separation=2.0):
    """Return calibrated multi-label predictions whose errors are correlated within an image."""
    priors = np.linspace(0.4, 0.1, class_count)
    targets = rng.random((image_count, class_count)) < priors
    noise = 0.8 * rng.normal(size=targets.shape) + 0.6 * rng.normal(size=(image_count, 1))
    logits = separation * (separation * (targets - 0.5) + noise) + np.log(priors / (1 - priors))
    return LabeledPredictions.from_probabilities(
        [f"class {index}" for index in range(class_count)],
        DecisionRule(MULTI_LABEL),
        targets,
        1 / (1 + np.exp(-logits)),
        rng.beta(2, 6, image_count),
    )


def create_result(predictions, root, **options):
    """Return the result of `predictions` for the files 0.jpg, 1.jpg and so on under `root`."""
    records = [
        ImageRecord(root / f"{index}.jpg", tuple(predictions.get_names(row)))
        for index, row in enumerate(predictions.target_mask)
    ]
    digests = [f"{index:016}" for index in range(len(records))]
    return EvaluationResult.from_predictions(predictions, root, records, digests, **options)
