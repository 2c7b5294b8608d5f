import numpy as np
import pytest
from scipy import stats

from support.predictions import simulate_multi_label, simulate_single_label
from tellapart.evaluation.operating_point import (
    find_required_support,
    find_tolerance_rank,
    fit_recall_thresholds,
    fit_unknown_offset,
    shift_unknown_scores,
)
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.tasks import MULTI_LABEL, DecisionRule


def get_recall(predictions, rule, label):
    return predictions.with_rule(rule).get_class_rates()[label].recall.estimate.value


@pytest.mark.parametrize(("support", "allowed_misses"), [(20, 2), (40, 4), (300, 30), (3000, 300)])
def test_tolerance_rank_matches_the_beta_distributions_of_scipy(support, allowed_misses):
    ranks = np.arange(1, support + 1)
    shape = (ranks, support + 1 - ranks)
    is_safe = (stats.beta.cdf(0.1, *shape) >= 0.95) & (
        stats.betabinom.cdf(allowed_misses, support, *shape) >= 0.95
    )
    assert find_tolerance_rank(support, 0.9) == is_safe.sum()


@pytest.mark.parametrize(
    ("min_recall", "expected"), [(0.8, 20), (0.9, 40), (0.95, 80), (0.99, 400)]
)
def test_required_support_is_the_smallest_with_a_safe_rank(min_recall, expected):
    assert find_required_support(min_recall) == expected
    assert find_tolerance_rank(expected, min_recall) == 1
    assert find_tolerance_rank(expected - 1, min_recall) == 0


@pytest.mark.parametrize("simulate", [simulate_single_label, simulate_multi_label])
def test_requested_recalls_hold_on_new_images(simulate):
    rng = np.random.default_rng(0)
    min_recall = {"class 0": 0.85, "class 1": 0.8}
    recalls = []
    for _ in range(100):
        held_out = simulate(rng, 600, class_count=6, separation=1.8)
        new = simulate(rng, 600, class_count=6, separation=1.8)
        rule, _ = fit_recall_thresholds(held_out, DecisionRule(held_out.task), min_recall)
        recalls.append([get_recall(new, rule, label) for label in min_recall])
    assert np.mean(np.array(recalls) >= [0.85, 0.8], axis=0).min() >= 0.9
    assert np.all(np.mean(recalls, axis=0) < [0.95, 0.92])
    assert get_recall(new, DecisionRule(new.task), "class 0") < 0.85


def test_too_few_images_are_reported_and_all_found():
    predictions = simulate_single_label(np.random.default_rng(0), 60, separation=1)
    rule, (target,) = fit_recall_thresholds(predictions, DecisionRule(), {"class 0": 0.95})
    assert (target.is_supported, target.required_support) == (False, 80)
    assert get_recall(predictions, rule, "class 0") == 1
    assert np.float32(target.threshold) not in predictions.probabilities


def test_incompatible_recalls_are_reported_as_a_conflict():
    predictions = simulate_single_label(np.random.default_rng(0), 2000, class_count=2, separation=1)
    min_recall = {"class 0": 0.95, "class 1": 0.95}
    _, targets = fit_recall_thresholds(predictions, DecisionRule(), min_recall)
    assert [(t.has_conflict, t.is_supported) for t in targets] == [(True, False)] * 2


def test_recall_that_already_holds_changes_no_threshold():
    probabilities = [[0.9, 0.1]] * 50
    for rule in (DecisionRule(thresholds=(None, None)), DecisionRule(MULTI_LABEL, (0.4, 0.6))):
        predictions = LabeledPredictions.from_probabilities(
            ["a", "b"], rule, [0] * 50, probabilities
        )
        assert fit_recall_thresholds(predictions, rule, {"a": 0.9})[0] == rule


@pytest.mark.parametrize("unknown_rate", [0.01, 0.2])
def test_unknown_rate_holds_on_average_on_new_images(unknown_rate):
    rng = np.random.default_rng(0)
    new = simulate_single_label(rng, 10_000)
    offsets = [
        fit_unknown_offset(simulate_single_label(rng, 199).unknown_scores, unknown_rate)
        for _ in range(200)
    ]
    rates = [shift_unknown_scores(new, offset).unknown_fraction for offset in offsets]
    assert unknown_rate - 0.008 < np.mean(rates) < unknown_rate + 0.002
