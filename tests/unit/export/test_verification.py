import numpy as np
import pytest
from sklearn.metrics import f1_score

from tellapart.export.verification import compute_image_scores, is_significant_drop


@pytest.mark.parametrize(
    ("lost_count", "gained_count", "image_count", "expected"),
    [(1, 0, 12, False), (6, 0, 12, True), (9, 2, 500, False), (14, 1, 500, True), (0, 0, 1, False)],
)
def test_only_drop_beyond_noise_is_significant(lost_count, gained_count, image_count, expected):
    score_drops = [1] * lost_count + [-1] * gained_count
    score_drops += [0] * (image_count - len(score_drops))
    assert is_significant_drop(score_drops) is expected


def test_single_label_image_scores_are_zero_or_one():
    scores = compute_image_scores([{0}, {1}, {2}], [{0}, {2}, {2}])
    assert scores == pytest.approx([1, 0, 1])


def test_image_scores_give_micro_f1_and_its_bootstrap_error():
    rng = np.random.default_rng(0)
    targets = rng.random((300, 5)) < 0.3
    predictions = targets ^ (rng.random(targets.shape) < 0.1)
    scores = compute_image_scores(
        *([set(np.flatnonzero(row)) for row in mask] for mask in (targets, predictions))
    )
    assert scores.mean() == pytest.approx(f1_score(targets, predictions, average="micro"))
    samples = rng.integers(0, 300, (200, 300))
    bootstrap = [f1_score(targets[rows], predictions[rows], average="micro") for rows in samples]
    assert scores.std() / np.sqrt(300) == pytest.approx(np.std(bootstrap), rel=0.15)
