import json

import numpy as np
import pytest

from tellapart.errors import ModelError
from tellapart.tasks import DecisionRule


def test_default_rule_is_the_argmax():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), 200).astype(np.float32)
    rule = DecisionRule()

    assert np.array_equal(rule.predict_top_class(probabilities), probabilities.argmax(1))
    assert np.array_equal(rule.predict_mask(probabilities), np.eye(5)[probabilities.argmax(1)])
    assert np.array_equal(rule.rank_classes(probabilities), np.argsort(-probabilities, 1))


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.8, 0.1, 0.1], 0),
        ([0.7, 0.2, 0.1], 1),  # Exactly at the threshold.
        ([0.4, 0.25, 0.35], 2),  # The likelier of two classes that reach their thresholds.
        ([0.5, 0.22, 0.28], 1),
    ],
)
def test_single_label_threshold_overrides_the_argmax(probabilities, expected):
    rule = DecisionRule("single-label", (None, 0.2, 0.3))

    assert rule.predict_top_class(np.float32(probabilities)) == expected
    assert np.flatnonzero(rule.predict_mask(np.float32(probabilities))).tolist() == [expected]


def test_multi_label_rule_predicts_any_number_of_classes():
    probabilities = np.float32([[0.9, 0.3, 0.6], [0.4, 0.1, 0.6]])

    mask = DecisionRule("multi-label", (0.5, 0.3, 0.7)).predict_mask(probabilities)
    default_mask = DecisionRule("multi-label").predict_mask(probabilities)

    assert mask.tolist() == [[True, True, False], [False, False, False]]
    assert default_mask.tolist() == [[True, False, True], [False, False, True]]


def test_metadata_round_trip_keeps_decisions_in_float64():
    rule = DecisionRule("single-label", (None, 0.7))
    metadata = rule.to_metadata()

    assert json.loads(metadata["thresholds"]) == [None, float(np.float32(0.7))]
    assert DecisionRule.from_metadata(metadata, 2).to_metadata() == metadata
    assert DecisionRule.from_metadata({}, 2) == DecisionRule()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"task": "segmentation"}, "task is 'segmentation'"),
        ({"thresholds": "[0.5]"}, "list of 2 numbers"),
        ({"thresholds": "0.5"}, "list of 2 numbers"),
        ({"thresholds": "[0.5,"}, "list of 2 numbers"),
    ],
)
def test_invalid_metadata_is_refused(metadata, message):
    with pytest.raises(ModelError, match=message):
        DecisionRule.from_metadata(metadata, 2)
