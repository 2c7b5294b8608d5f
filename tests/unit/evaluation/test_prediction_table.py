import csv
from dataclasses import replace

import numpy as np
import pytest

from support.predictions import create_result, simulate_multi_label, simulate_single_label
from tellapart.errors import RunError
from tellapart.evaluation.prediction_table import read_prediction_table, write_prediction_table
from tellapart.runs.directory import PREDICTIONS_FILE

SPECIAL_LABELS = ["=1+1", "007", 'a,"b"\r\nc', "雑草"]


@pytest.mark.parametrize("simulate", [simulate_single_label, simulate_multi_label])
def test_prediction_table_round_trips_exactly(simulate, tmp_path):
    rng = np.random.default_rng(0)
    expected = {
        name: replace(simulate(rng, 30), labels=SPECIAL_LABELS) for name in ("validation", "test")
    }
    write_prediction_table(tmp_path, *(create_result(p, tmp_path) for p in expected.values()))

    actual = read_prediction_table(tmp_path, SPECIAL_LABELS, expected["test"].task)

    for name, predictions in expected.items():
        assert actual[name].names[7] == "7.jpg"
        assert actual[name].digests[7] == "0000000000000007"
        for field in ("target_mask", "predicted_mask", "probabilities", "unknown_scores"):
            actual_array = getattr(actual[name].predictions, field)
            assert np.array_equal(actual_array, getattr(predictions, field))
    with (tmp_path / PREDICTIONS_FILE).open(encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith(("=", "00")) for row in csv.reader(file) for cell in row)


def test_rows_are_bounded_at_10_000_classes_and_keep_the_true_class(tmp_path):
    expected = simulate_single_label(np.random.default_rng(0), 20, class_count=10_000)
    write_prediction_table(tmp_path, create_result(expected, tmp_path), None)
    assert (tmp_path / PREDICTIONS_FILE).stat().st_size < 20 * 2_500
    actual = read_prediction_table(tmp_path, expected.labels, expected.task)["validation"]
    mask = expected.target_mask | expected.predicted_mask
    assert np.array_equal(actual.predictions.probabilities[mask], expected.probabilities[mask])


def test_missing_or_empty_table_has_no_splits(tmp_path):
    assert read_prediction_table(tmp_path, "ab", "single-label") == {}
    write_prediction_table(tmp_path, None, None)
    assert read_prediction_table(tmp_path, "ab", "single-label") == {}


@pytest.mark.parametrize(("old", "new"), [("digest", "hash"), ("class 1", "rye"), ('}"', '"')])
def test_damaged_table_is_refused(old, new, tmp_path):
    predictions = simulate_single_label(np.random.default_rng(0), 20)
    write_prediction_table(tmp_path, create_result(predictions, tmp_path), None)
    path = tmp_path / PREDICTIONS_FILE
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(RunError, match=r"predictions\.csv is damaged"):
        read_prediction_table(tmp_path, predictions.labels, predictions.task)
