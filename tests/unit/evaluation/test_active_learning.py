import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score

from tellapart.evaluation.active_learning import (
    RIDGE_PENALTY,
    compute_features,
    fit_ridge_probe,
    group_by_similarity,
    select_queue,
)


def make_blobs(class_sizes, noise=0.3):
    """Return the features and the one-hot targets of Gaussian clusters."""
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    embeddings = rng.normal(size=(len(class_sizes), 32))[classes]
    embeddings += rng.normal(0, noise, embeddings.shape)
    targets = classes[:, None] == np.arange(len(class_sizes))
    return compute_features(embeddings.astype(np.float16)), targets


def test_probe_equals_scikit_learn_ridge():
    features, targets = make_blobs([20, 30, 10], noise=2)
    reference = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(features, targets)

    probe = fit_ridge_probe(features, targets)

    np.testing.assert_allclose(probe.weights, reference.coef_.T, atol=1e-4)
    assert (probe.predict(features)[0].argmax(1) == reference.predict(features).argmax(1)).all()


def test_probe_never_predicts_a_class_without_examples():
    features, targets = make_blobs([10, 10, 10])
    assert not fit_ridge_probe(features[:10], targets[:10]).can_predict
    mask, _ = fit_ridge_probe(features[:20], targets[:20]).predict(-features)
    assert not mask[:, 2].any()


def test_multi_label_probe_predicts_several_classes_or_none():
    features, clusters = make_blobs([10, 10, 10])
    targets = np.array([[True, True], [True, False], [False, False]])[clusters.argmax(1)]
    probe = fit_ridge_probe(features[::2], targets[::2], is_multi_label=True)
    assert (probe.predict(features)[0] == targets).all()


def test_groups_recover_separated_clusters():
    features, targets = make_blobs([8, 8, 8, 8])
    assignments = np.full(32, -1)
    for index, group in enumerate(group_by_similarity(features)):
        assignments[group] = index
    assert adjusted_rand_score(targets.argmax(1), assignments) == 1


def test_first_queue_covers_the_large_clusters_and_then_the_small_ones():
    features, targets = make_blobs([100, 100, 100, 10, 10], noise=0.1)
    queue = select_queue(fit_ridge_probe(features[:0], targets[:0]), features)
    assert sorted(targets[queue[:3]].argmax(1)) == [0, 1, 2]
    assert targets[queue].any(axis=0).all()


def test_queue_starts_with_the_cluster_that_has_no_label():
    features, targets = make_blobs([50, 50, 50])
    probe = fit_ridge_probe(features[:100:5], targets[:100:5])
    assert targets[select_queue(probe, features)[0], 2]


@pytest.mark.parametrize("image_count", [1, 2, 3, 25])
def test_tiny_and_identical_pools_give_each_image_at_most_once(image_count):
    features = compute_features(np.ones((image_count, 8), np.float16))
    probe = fit_ridge_probe(features[:0], np.zeros((0, 0), bool))
    assert len(set(select_queue(probe, features))) == min(image_count, 20)
    assert sorted(np.concatenate(group_by_similarity(features))) == list(range(image_count))
