import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from support.predictions import score_pairs
from tellapart.evaluation.intervals import (
    ClassRates,
    Rate,
    compute_binomial_cdf,
    compute_fisher_p_value,
    compute_wilson_interval,
    format_percent,
)
from tellapart.evaluation.metrics import ClassScore
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import compute_scores
from tellapart.tasks import DecisionRule


def score_indices(targets, predicted):
    labels = [str(index) for index in range(max(*targets, *predicted) + 1)]
    return score_pairs(zip(targets, predicted, strict=True), labels)


def score_probabilities(labels, targets, probabilities, thresholds=()):
    rule = DecisionRule(thresholds=thresholds)
    return compute_scores(
        LabeledPredictions.from_probabilities(labels, rule, targets, probabilities)
    )


def simulate_scores(rng, class_count, images_per_class, accuracy):
    """Score a model that is equally good at every class."""
    targets = np.repeat(np.arange(class_count), images_per_class)
    offsets = rng.integers(1, class_count, len(targets)) * (rng.random(len(targets)) > accuracy)
    return score_indices(targets, (targets + offsets) % class_count)


def test_scores_of_a_worked_example():
    rows = [
        (0, [0.9, 0.1, 0, 0]),
        (0, [0.3, 0.7, 0, 0]),
        (1, [0.1, 0.9, 0, 0]),
        (1, [0, 0.3, 0.7, 0]),
    ]
    scores = score_probabilities("abcd", *zip(*rows, strict=True))
    assert (scores.images, scores.top1, scores.top5) == (4, 0.5, 1)
    assert scores.classes == {
        "a": ClassScore(1, 0.5, pytest.approx(2 / 3), 2),
        "b": ClassScore(0.5, 0.5, 0.5, 2),
        "c": ClassScore(0, 0, 0, 0),
    }
    assert scores.macro_f1 == pytest.approx((2 / 3 + 0.5) / 2)
    assert scores.ece == pytest.approx((0.1 + 0.7) / 2)
    assert scores.confusion == {"a": {"a": 1, "b": 1}, "b": {"b": 1, "c": 1}}
    assert scores.get_class_rates() == {
        "a": ClassRates(Rate(1, 1), Rate(1, 2)),
        "b": ClassRates(Rate(1, 2), Rate(1, 2)),
        "c": ClassRates(Rate(0, 1), Rate(0, 0)),
    }


def test_class_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = rng.integers(2, 20, 60)
    probabilities = rng.random((60, 20))
    scores = score_probabilities(range(20), targets, probabilities)
    expected = precision_recall_fscore_support(targets, probabilities.argmax(1), zero_division=0)
    assert np.allclose(
        [list(vars(s).values()) for s in scores.classes.values()], np.transpose(expected)
    )


def test_top5_counts_only_the_first_five_classes():
    descending = np.arange(7, 0, -1) / 28
    assert score_probabilities("abcdefg", [4, 5], [descending] * 2).top5 == 0.5
    assert score_probabilities("abcdefg", [4, 5], np.ones((2, 7)) / 7).top5 == 0.5


def test_scores_follow_the_decision_rule():
    probabilities = [[0.7, 0.3], [0.9, 0.1]]
    scores = score_probabilities("ab", [1, 0], probabilities, thresholds=(None, 0.25))
    assert scores.top1 == 1
    assert scores.ece == pytest.approx((0.7 + 0.1) / 2)


@pytest.mark.parametrize(("count", "total", "probability"), [(0, 5, 0.5), (90, 2000, 0.05)])
def test_binomial_cdf_matches_scipy(count, total, probability):
    expected = stats.binom.cdf(count, total, probability)
    assert compute_binomial_cdf(count, total, probability) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("successes", "total", "expected"), [(90, 100, (0.8256, 0.9448)), (10, 10, (0.7225, 1))]
)
def test_wilson_interval(successes, total, expected):
    assert compute_wilson_interval(successes, total) == pytest.approx(expected, abs=1e-4)


def test_rate_is_described_with_its_count_and_interval():
    assert Rate(9, 10).describe("photo") == "90.0% of 10 photos (95% interval 59.6% to 98.2%; 9/10)"
    assert Rate(1, 1).describe("photo") == "100.0% of 1 photo (95% interval 20.7% to 100.0%; 1/1)"
    assert Rate(0, 0).describe("photo") == "n/a (0 photos)"


def test_only_exact_rates_are_formatted_as_0_or_100_percent():
    formatted = [format_percent(fraction) for fraction in (0, 1e-5, 0.99999, 1)]
    assert formatted == ["0.0%", "0.1%", "99.9%", "100.0%"]


@pytest.mark.parametrize(("count", "total"), [(0, 5), (3, 10), (10, 10), (12, 90)])
def test_fisher_p_value_matches_scipy(count, total):
    expected = stats.hypergeom.sf(count - 1, 100, 20, total)
    actual = compute_fisher_p_value(Rate(count, total), Rate(20, 100))
    assert actual == pytest.approx(expected)


def test_weakest_names_only_significantly_worse_classes():
    targets = [0] * 30 + [1] * 30 + [2] * 30 + [3]
    predicted = [1] * 15 + [0] * 15 + [1] * 27 + [2] * 33 + [0]
    assert list(score_indices(targets, predicted).find_weakest_classes(5)) == ["0"]
    assert score_indices([0] * 999 + [1], [0] * 1000).find_weakest_classes(5) == {}


def test_weakest_seldom_names_one_of_equally_good_classes():
    rng = np.random.default_rng(0)
    false_alarms = [
        bool(simulate_scores(rng, 20, 15, 0.8).find_weakest_classes(5)) for _ in range(200)
    ]
    assert np.mean(false_alarms) <= 0.05


@pytest.mark.parametrize(("class_count", "images_per_class"), [(2, 30), (10, 3), (10, 25)])
def test_f1_intervals_cover_the_true_value(class_count, images_per_class):
    rng = np.random.default_rng(0)
    samples = [simulate_scores(rng, class_count, images_per_class, 0.8) for _ in range(300)]
    class_estimates = [scores.get_class_rates()["0"].f1 for scores in samples]
    macro_estimates = [scores.estimate_macro_f1() for scores in samples]
    for estimates in (class_estimates, macro_estimates):
        assert np.mean([low <= 0.8 <= high for _, low, high in estimates]) >= 0.92


def test_calibration_error_is_compared_with_sampling_noise():
    rng = np.random.default_rng(0)

    def score_calibrated_model(image_count):
        confidences = rng.uniform(0.3, 1, image_count)
        pairs = [(0, int(rng.random() > confidence)) for confidence in confidences]
        return score_pairs(pairs, "ab", confidences)

    assert score_calibrated_model(30).describe_calibration().startswith("not measurable on 30")
    samples = [score_calibrated_model(200) for _ in range(30)]
    noise = float(samples[0].describe_calibration().split()[-1])
    assert noise / 2 < np.mean([scores.ece for scores in samples]) < noise
