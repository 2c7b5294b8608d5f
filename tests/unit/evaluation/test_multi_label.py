import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from support.predictions import simulate_multi_label, simulate_single_label
from tellapart.evaluation.precision_recall import PrecisionRecallCurve
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import RunScores, compute_scores
from tellapart.evaluation.thresholds import cross_fit_decisions, select_thresholds
from tellapart.tasks import MULTI_LABEL, DecisionRule


def apply_fitted_thresholds(predictions, fitted_on):
    return predictions.with_rule(select_thresholds(fitted_on.target_mask, fitted_on.probabilities))


@pytest.mark.parametrize("decimals", [1, 6])  # One decimal gives many ties.
def test_multi_label_metrics_match_scikit_learn(decimals):
    predictions = simulate_multi_label(np.random.default_rng(0), 200)
    predictions = replace(predictions, probabilities=predictions.probabilities.round(decimals))
    targets = predictions.target_mask
    predicted = predictions.predicted_mask

    scores = compute_scores(predictions)

    assert scores.mean_average_precision == pytest.approx(
        metrics.average_precision_score(targets, predictions.probabilities)
    )
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(targets, predicted, average="macro"))
    assert scores.micro_f1 == pytest.approx(metrics.f1_score(targets, predicted, average="micro"))
    assert scores.exact_match == pytest.approx(metrics.accuracy_score(targets, predicted))
    actual = [(s.precision, s.recall, s.f1, s.support) for s in scores.classes.values()]
    expected = metrics.precision_recall_fscore_support(targets, predicted)
    assert np.allclose(actual, np.transpose(expected))
    assert scores.get_class_rates() == predictions.get_class_rates()


def test_means_omit_classes_without_images():
    def score_targets(targets):
        probabilities = [[0.9, 0.8], [0.1, 0.1]]
        rule = DecisionRule(MULTI_LABEL)
        return compute_scores(
            LabeledPredictions.from_probabilities("ab", rule, targets, probabilities)
        )

    scores = score_targets([[1, 0], [0, 0]])
    assert (scores.mean_average_precision, scores.macro_f1, scores.exact_match) == (1, 1, 0.5)
    assert scores.micro_f1 == pytest.approx(2 / 3)
    assert scores.mean_average_precision_interval[0] < 0.25
    assert score_targets([[0, 0], [0, 0]]).mean_average_precision_interval == (0, 1)


def test_influences_match_the_weighted_average_precision_of_scikit_learn():
    predictions = simulate_multi_label(np.random.default_rng(0), 30)
    targets = predictions.target_mask[:, 0]
    probabilities = predictions.probabilities[:, 0].round(1)
    curve = PrecisionRecallCurve.from_probabilities(targets, probabilities)
    step = 1e-6
    perturbed = [
        metrics.average_precision_score(targets, probabilities, sample_weight=weights)
        for weights in 1 + step * np.eye(30)
    ]
    expected = (np.array(perturbed) - curve.average_precision) / step
    assert curve.compute_influences() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("image_count", [40, 400])
def test_intervals_cover_the_population_scores(image_count):
    rng = np.random.default_rng(0)
    population = compute_scores(simulate_multi_label(rng, 100_000)).get_estimates()
    samples = [
        compute_scores(simulate_multi_label(rng, image_count)).get_estimates() for _ in range(200)
    ]
    for name, expected in population.items():
        values, lows, highs = np.transpose([sample[name] for sample in samples])
        assert np.mean((lows <= expected.value) & (expected.value <= highs)) >= 0.92, name
        assert np.mean(highs - lows) < 1.4 * 2 * 1.96 * values.std(), name


def test_selected_thresholds_beat_one_half_on_new_images():
    rng = np.random.default_rng(0)
    validation = simulate_multi_label(rng, 300, separation=1.2)
    test = simulate_multi_label(rng, 20_000, separation=1.2)
    fitted_f1 = compute_scores(apply_fitted_thresholds(test, validation)).macro_f1
    assert fitted_f1 > compute_scores(test).macro_f1 + 0.08
    assert fitted_f1 > compute_scores(apply_fitted_thresholds(test, test)).macro_f1 - 0.02


def test_thresholds_separate_uncalibrated_classes_and_default_without_positives():
    targets = [[1, 0], [1, 0], [0, 0], [0, 0]]
    probabilities = [[0.04, 0.3], [0.03, 0.2], [0.02, 0.1], [0.01, 0.1]]
    first, second = select_thresholds(targets, probabilities).thresholds
    assert 0.02 < first < 0.03
    assert second == 0.5


def test_cross_fitting_removes_the_optimism_of_fitted_thresholds():
    rng = np.random.default_rng(0)
    validation = simulate_multi_label(rng, 60, class_count=150, separation=1.5)
    test = simulate_multi_label(rng, 2_000, class_count=150, separation=1.5)
    expected = compute_scores(apply_fitted_thresholds(test, validation)).micro_f1
    optimistic = compute_scores(apply_fitted_thresholds(validation, validation)).micro_f1
    cross_fitted = compute_scores(cross_fit_decisions(validation)).micro_f1
    assert cross_fitted < optimistic - 0.02
    assert cross_fitted == pytest.approx(expected, abs=0.02)


def test_cross_fitted_decisions_ignore_the_labels_of_their_own_group():
    predictions = simulate_multi_label(np.random.default_rng(0), 60)
    groups = np.arange(60) // 20
    in_first_group = groups == 0
    flipped = replace(predictions, target_mask=predictions.target_mask ^ in_first_group[:, None])
    before, after = (cross_fit_decisions(p, groups).predicted_mask for p in (predictions, flipped))
    assert np.array_equal(before[in_first_group], after[in_first_group])
    assert not np.array_equal(before, after)


def test_run_scores_round_trip_through_json():
    rng = np.random.default_rng(0)
    multi_label = compute_scores(simulate_multi_label(rng, 20))
    single_label = compute_scores(simulate_single_label(rng, 20))
    for scores in (RunScores(multi_label, None), RunScores(None, single_label)):
        assert RunScores.from_dict(json.loads(json.dumps(scores.to_dict()))) == scores
    assert RunScores(None, None).headline is None


@pytest.mark.parametrize("simulate", [simulate_single_label, simulate_multi_label])
def test_scores_render_as_escaped_notebook_tables(simulate):
    predictions = simulate(np.random.default_rng(0), 20, class_count=2)
    scores = compute_scores(replace(predictions, labels=["<b>", "c"]))
    assert "&lt;b&gt;" in scores._repr_html_()
    assert scores.describe("photo") in RunScores(None, scores)._repr_html_()
