import pytest
import torch

from tellapart.models.calibration import AdaptiveTemperature
from tellapart.training.calibration import fit_adaptive_temperature, fit_temperature


@pytest.mark.parametrize("temperature", [0.3, 1, 2.5])
def test_fit_recovers_the_generating_temperature(temperature):
    torch.manual_seed(0)
    logits = 2 * torch.randn(3000, 10)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(logits * temperature, targets) == pytest.approx(temperature, rel=0.08)


def test_few_correct_predictions_do_not_give_full_confidence():
    logits, targets = torch.eye(2).repeat(2, 1) * 2, torch.tensor([0, 1, 0, 1])
    assert 0.8 < (logits / fit_temperature(logits, targets)).softmax(1).max() < 0.95


@pytest.mark.parametrize("truth", [AdaptiveTemperature(0.5), AdaptiveTemperature(0.25, 0.07)])
def test_temperature_slope_is_nonzero_only_with_evidence(truth):
    torch.manual_seed(0)
    logits = torch.randn(4000, 10) * 4 * torch.rand(4000, 1)
    chances = truth(logits).softmax(1)
    found = fit_adaptive_temperature(logits, torch.multinomial(chances, 1)[:, 0])
    assert bool(found.slope) == bool(truth.slope)
    assert (found(logits).softmax(1) - chances).abs().max() < 0.05
