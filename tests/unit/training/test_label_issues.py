import numpy as np
import torch

from tellapart.training.label_issues import find_multi_label_issues, find_single_label_issues


def test_single_label_issues_are_the_wrong_argmaxes():
    logits = torch.tensor([[4.0, 0], [0, 4]] * 10 + [[0, 4], [1, 0]])
    first, second = find_single_label_issues(logits, np.array([0, 1] * 10 + [0, 1]))
    assert (first[:2], second[:2]) == ((20, [1]), (21, [0]))
    assert first.margin > second.margin > 0


def test_multi_label_issues_rank_missing_and_extra_labels_first():
    rng = np.random.default_rng(0)
    targets = (rng.random((300, 4)) < 0.3).astype(np.float32)
    targets[:2] = [1, 1, 0, 0]
    logits = 6 * (targets - 0.5) + rng.normal(size=targets.shape) * (np.arange(300) > 1)[:, None]
    targets[:2] = [[1, 0, 0, 0], [1, 1, 1, 0]]

    issues = find_multi_label_issues(torch.tensor(logits, dtype=torch.float32), targets)

    top_issues = sorted(issues, key=lambda issue: -issue.margin)[:2]
    assert sorted(issue[:2] for issue in top_issues) == [(0, [0, 1]), (1, [0, 1])]
    assert all(issue.confidence > 0.9 for issue in top_issues)
