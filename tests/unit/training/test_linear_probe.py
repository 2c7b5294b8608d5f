import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tellapart.training import linear_probe
from tellapart.training.linear_probe import _standardize_features, fit_linear_probe


def make_clusters(count, seed, separation=0.5):
    centers = torch.randn(4, 30, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(count) % 4
    noise = torch.randn(count, 30, generator=torch.Generator().manual_seed(seed))
    return separation * centers[targets] + noise + 7, targets


def test_predictions_and_leave_one_out_accuracy_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(linear_probe, "_PENALTIES", (0.3,))
    features, targets = make_clusters(60, seed=1)
    inputs = _standardize_features(features)[0].numpy()
    one_hot = np.eye(4)[targets]
    ridge = Ridge(alpha=0.3 * 30)

    probe = fit_linear_probe(features, targets, class_count=4)

    leave_one_out = cross_val_predict(ridge, inputs, one_hot, cv=LeaveOneOut())
    expected_accuracy = np.mean(leave_one_out.argmax(1) == targets.numpy())
    assert probe.leave_one_out_accuracy == pytest.approx(expected_accuracy)
    expected = ridge.fit(inputs, one_hot).predict(inputs)
    actual = probe.predict_logits(features).numpy()
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9999


def test_confidence_matches_accuracy_on_new_samples():
    probe = fit_linear_probe(*make_clusters(200, seed=1, separation=0.3), class_count=4)
    features, targets = make_clusters(2000, seed=2, separation=0.3)
    confidences, predictions = probe.predict_logits(features).softmax(1).max(1)
    assert abs(confidences.mean() - (predictions == targets).float().mean()) < 0.06


def test_multi_label_probe_predicts_each_class_separately():
    generator = torch.Generator().manual_seed(0)
    targets = (torch.rand(400, 3, generator=generator) < torch.tensor([0.1, 0.5, 0.8])).float()
    features = targets.repeat(1, 5) + 0.4 * torch.randn(400, 15, generator=generator)
    probe = fit_linear_probe(features[:200], targets[:200], class_count=3)
    assert ((probe.predict_logits(features[200:]) > 0) == targets[200:]).float().mean() > 0.97
