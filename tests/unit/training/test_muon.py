import pytest
import torch

from tellapart.training.loop import count_plateaus
from tellapart.training.muon import RunningGramMuon


def test_muon_steps_along_the_orthogonalised_gradient_in_proportion_to_the_weight():
    torch.manual_seed(0)
    shapes = [(24, 72, 1, 1), (96, 24, 1, 1), (40, 120, 1, 1)]
    weights = [torch.nn.Parameter(torch.randn(s) * 10**i) for i, s in enumerate(shapes)]
    before, gradients = [w.detach().clone() for w in weights], [torch.randn(s) for s in shapes]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.clone()
    RunningGramMuon(weights, 0.01, torch.float32).step()

    for weight, start, gradient in zip(weights, before, gradients, strict=True):
        step = (start - weight.detach()).flatten()
        u, _, v = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
        assert torch.cosine_similarity(step, (u @ v).flatten(), 0) > 0.97
        assert step.norm() / start.norm() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [([], 0), ([1, 2, 3], 0), ([1, 1], 0), ([2, 1, 2], 1), ([2, 1, 3, 1], 0), ([3, 1, 2, 1, 2], 2)],
)
def test_plateaus_of_two_epochs(accuracies, expected):
    assert count_plateaus(accuracies, 2) == expected
