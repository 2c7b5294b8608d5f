from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from support.predictions import create_predictions, simulate_multi_label
from tellapart.evaluation.comparison import (
    compare_predictions,
    compute_mcnemar_p_value,
    compute_micro_f1_p_value,
)


def flip_decisions(predictions, rng, flip_rate):
    flips = rng.random(predictions.target_mask.shape) < flip_rate
    return replace(predictions, predicted_mask=predictions.target_mask ^ flips)


@pytest.mark.parametrize(("gained", "lost"), [(6, 0), (5, 0), (3, 3), (40, 61)])
def test_mcnemar_p_value_matches_scipy(gained, lost):
    expected = stats.binomtest(gained, gained + lost).pvalue
    assert compute_mcnemar_p_value(gained, lost) == pytest.approx(expected)


def test_micro_f1_p_value_matches_the_exact_permutation_test_of_scipy():
    rng = np.random.default_rng(0)
    images = simulate_multi_label(rng, 7)
    first = flip_decisions(images, rng, 0.1)
    second = flip_decisions(images, rng, 0.4)
    decisions = np.concatenate([first.predicted_mask, second.predicted_mask])

    def compute_f1(rows):
        return f1_score(images.target_mask, decisions[rows], average="micro")

    expected = stats.permutation_test(
        (np.arange(7), np.arange(7, 14)),
        lambda left, right: compute_f1(left) - compute_f1(right),
        permutation_type="samples",
    )
    assert compute_micro_f1_p_value(first, second) == pytest.approx(expected.pvalue, abs=0.015)


def test_paired_test_separates_runs_whose_intervals_overlap():
    worse = create_predictions([(0, 0)] * 70 + [(1, 0)] * 30)
    better = create_predictions([(0, 0)] * 70 + [(1, 1)] * 8 + [(1, 0)] * 22)
    worst = create_predictions([(0, 1)] * 70 + [(1, 0)] * 30)

    comparison = compare_predictions(["worse", "worst", "better"], [worse, worst, better])

    assert [run.top1 for run in comparison.runs] == [0.7, 0, 0.78]
    assert comparison.runs[2].top1_interval[0] < 0.7
    assert comparison.describe_verdict().startswith("better is better than worse on 100 photos")
    (change,) = comparison.classes
    assert (change.label, change.gained, change.lost, change.significant) == ("b", 8, 0, True)


@pytest.mark.parametrize(
    "predictions",
    [create_predictions([(0, 0), (1, 0)]), simulate_multi_label(np.random.default_rng(0), 9)],
)
def test_equal_runs_are_too_close_to_call(predictions):
    comparison = compare_predictions(["<a>", "b"], [predictions, predictions])
    assert (comparison.best, comparison.p_value, comparison.classes) == ("<a>", 1, [])
    assert "too close to call" in comparison.describe_verdict()
    assert "&lt;a&gt;" in comparison._repr_html_()


def test_multi_label_comparison_ranks_by_micro_f1():
    rng = np.random.default_rng(0)
    images = simulate_multi_label(rng, 200)
    runs = [flip_decisions(images, rng, flip_rate) for flip_rate in (0.2, 0.05)]
    result = compare_predictions(["a", "b"], runs).to_dict()
    assert (result["best"], result["significant"]) == ("b", True)
    expected = f1_score(images.target_mask, runs[1].predicted_mask, average="micro")
    assert result["runs"][1]["micro_f1"] == pytest.approx(expected)
    assert all(change["gained"] > change["lost"] for change in result["classes"])
