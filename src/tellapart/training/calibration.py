"""Fitting of a model's calibration on held-out images.

Label smoothing improves accuracy but leaves a model underconfident. After temperature scaling (Guo
et al., 2017), predictions made with 80% confidence are right about 80% of the time.
"""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tellapart.models.calibration import (
    AdaptiveTemperature,
    Calibration,
    OodSignals,
    PlattScaling,
    compute_logit_margin,
)
from tellapart.training.out_of_distribution import OodReference, fit_ood_scorer

_AUXILIARY_WEIGHT = 0.5
_ADAPTIVE_FRACTIONS = (0, 0.25, 0.5, 0.75)  # Of the temperature, that follows the logit margin.
_SLOPE_PENALTY = 2.0  # The total log-likelihood that a nonzero slope must gain.
_PLATT_PRIOR_STD = 0.5


def _compute_losses(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return each image's negative log-likelihood, for either kind of targets."""
    if targets.ndim == 1:
        return functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=smoothing
        )
    smoothed = targets * (1 - smoothing) + smoothing / 2
    return functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none").sum(1)


def compute_nll(logits: Tensor, targets: Tensor) -> float:
    # Laplace's rule of succession: a few correct predictions do not justify certainty.
    return _compute_losses(logits, targets, 1 / (len(targets) + 2)).mean().item()


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """Return the temperature, from 0.1 to 10, that minimizes the negative log-likelihood."""
    candidates: list[float] = torch.logspace(-1, 1, 161).tolist()

    def is_past_minimum(index: int) -> bool:
        loss = compute_nll(logits / candidates[index], targets)
        return loss <= compute_nll(logits / candidates[index + 1], targets)

    # The loss is convex in 1 / temperature, so bisection finds its minimum.
    return round(candidates[bisect_left(range(len(candidates) - 1), True, key=is_past_minimum)], 3)


def fit_adaptive_temperature(logits: Tensor, targets: Tensor) -> AdaptiveTemperature:
    """Fit a temperature that may increase with the logit margin.

    After a long training, a single temperature can leave the largest margins overconfident and the
    others underconfident.
    """
    mean_margin = float(compute_logit_margin(logits).mean()) + 1e-6

    def fit_candidate(fraction: float) -> AdaptiveTemperature:
        unit_temperature = AdaptiveTemperature(1 - fraction, fraction / mean_margin)
        scale = fit_temperature(unit_temperature(logits), targets)
        return AdaptiveTemperature(scale * (1 - fraction), scale * fraction / mean_margin)

    def compute_cost(candidate: AdaptiveTemperature) -> float:
        penalty = _SLOPE_PENALTY if candidate.slope else 0
        return compute_nll(candidate(logits), targets) * len(targets) + penalty

    return min(map(fit_candidate, _ADAPTIVE_FRACTIONS), key=compute_cost)


@torch.enable_grad()
def fit_platt_scaling(logits: Tensor, targets: Tensor) -> PlattScaling:
    """Fit a logistic regression for each class, with a Gaussian prior at the fit that all share.

    The prior keeps a class with few held-out positives near the shared fit.
    """
    class_count = logits.shape[1]
    shared = torch.zeros(2, 1, requires_grad=True)  # The log of the scale, and the bias.
    deviations = torch.zeros(2, class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([shared, deviations], max_iter=100, line_search_fn="strong_wolfe")

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        log_scale, bias = shared + deviations
        losses = _compute_losses(logits * log_scale.exp() + bias, targets, 1 / (len(targets) + 2))
        penalty = (deviations / _PLATT_PRIOR_STD).square().sum() + shared.square().sum() / 4
        objective = (losses.sum() + penalty / 2) / len(targets)
        objective.backward()
        return objective

    optimizer.step(compute_objective)
    log_scale, bias = (shared + deviations).detach()
    return PlattScaling(log_scale.exp(), bias.clone())


def select_ensemble_weight(logits: Tensor, auxiliary_logits: Tensor, targets: Tensor) -> float:
    """Return the weight of the localizer's logits, or 0 if they raise the loss significantly."""

    def compute_losses(outputs: Tensor) -> Tensor:
        return _compute_losses(outputs / fit_temperature(outputs, targets), targets)

    ensemble_logits = logits + _AUXILIARY_WEIGHT * auxiliary_logits
    increases = compute_losses(ensemble_logits) - compute_losses(logits)
    standard_error = increases.std(correction=0) / len(increases) ** 0.5
    return 0.0 if increases.mean() > standard_error else _AUXILIARY_WEIGHT


class HeldOutOutputs(NamedTuple):
    """What a calibration is fitted to: outputs for images that their model did not train on."""

    logits: Tensor
    targets: Tensor
    log_distances: Tensor  # From a Gaussian that was fitted without these images.
    residuals: Tensor  # Likewise, from a principal subspace.

    def get_ood_signals(self, temperature: float) -> OodSignals:
        return OodSignals(self.log_distances, self.logits / temperature, self.residuals)


def fit_calibration(
    reference: OodReference, held_out: HeldOutOutputs | None, auxiliary_weight: float = 0.0
) -> Calibration:
    """Fit the probability scaling and the OOD score.

    Without `held_out` the probabilities stay uncalibrated, and the OOD score uses only the
    reference images' distances.
    """
    class_count = reference.logits.shape[1]
    temperature = 1.0
    scaling: AdaptiveTemperature | PlattScaling = AdaptiveTemperature(temperature)
    if reference.is_multi_label:
        scaling = PlattScaling(torch.ones(class_count), torch.zeros(class_count))
    if held_out is None:
        signals = OodSignals(reference.log_distances, reference.logits)
    else:
        if reference.is_multi_label:
            scaling = fit_platt_scaling(held_out.logits, held_out.targets)
        else:
            temperature = fit_temperature(held_out.logits, held_out.targets)
            scaling = fit_adaptive_temperature(held_out.logits, held_out.targets)
        signals = held_out.get_ood_signals(temperature)
    reference = reference._replace(logits=reference.logits / temperature)
    # Training images have larger margins than new ones. A multi-label image with no class, or with
    # all of them, has a small margin and is normal.
    uses_margin = held_out is not None and not reference.is_multi_label
    ood_scorer = fit_ood_scorer(reference, signals, uses_margin)
    return Calibration(temperature, scaling, auxiliary_weight, ood_scorer)
