"""The calibrated parts of a deployed model: probability scaling and the OOD score.

`training.calibration` fits them. They are saved with the weights, so that the deployed model can
be rebuilt.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn


def compute_logit_margin(logits: Tensor) -> Tensor:
    """Return the largest logit minus the mean logit, as `[N, 1]`."""
    return logits.amax(1, keepdim=True) - logits.mean(1, keepdim=True)


class AdaptiveTemperature(NamedTuple):
    """Temperature scaling with temperature = `base` + `slope` * logit margin.

    It never changes the order of the classes.
    """

    base: float
    slope: float = 0.0

    def __call__(self, logits: Tensor) -> Tensor:
        if not self.slope:
            return logits / self.base
        return logits / (compute_logit_margin(logits) * self.slope + self.base)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return self(logits).softmax(1)


class PlattScaling(nn.Module):
    """A scale and a bias for each class's logit, for a multi-label model (Platt, 1999)."""

    scale: Tensor
    bias: Tensor

    def __init__(self, scale: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("bias", bias)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits * self.scale + self.bias)


class OutOfDistributionParams(NamedTuple):
    """The scalars that turn the out-of-distribution (OOD) signals into one score."""

    distance_weight: float
    margin_weight: float
    min_negative_margin: float
    threshold: float
    residual_weight: float = 0.0
    min_residual: float = 0.0


class OodSignals(NamedTuple):
    """The inputs of the OOD score, with one row for each image."""

    log_distances: Tensor
    logits: Tensor
    residuals: Tensor | None = None


def compute_squared_mahalanobis(features: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    """Return the squared Mahalanobis distance of each row of `features`."""
    whitened = (features - mean) @ whitening
    return (whitened * whitened).sum(1)


def compute_subspace_residuals(embeddings: Tensor, basis: Tensor) -> Tensor:
    """Return the fraction of each row's energy outside the span of the orthonormal `basis`."""
    projected = embeddings @ basis
    return 1 - (projected * projected).sum(1) / ((embeddings * embeddings).sum(1) + 1e-6)


def combine_ood_signals(signals: OodSignals, params: OutOfDistributionParams) -> Tensor:
    """Return the OOD score, before its threshold is subtracted."""
    # A large margin must not offset the distance: on a blank frame it can be far above the median.
    negative_margins = -compute_logit_margin(signals.logits).flatten()
    negative_margins = negative_margins.clamp(min=params.min_negative_margin)
    score = signals.log_distances * params.distance_weight + negative_margins * params.margin_weight
    if signals.residuals is None or not params.residual_weight:
        return score
    return score + (signals.residuals - params.min_residual).relu() * params.residual_weight


class OutOfDistributionScorer(nn.Module):
    """Computes the `unknown` output, from 0 to 1. An image above 0.5 is out of distribution.

    The score sums three signals. The Mahalanobis distance of intermediate features detects
    textures, screens and blur. The embedding's residual outside the training images' principal
    subspace detects other subjects in similar scenes. The negative logit margin detects some images
    of classes that were not in training.
    """

    mean: Tensor
    whitening: Tensor
    basis: Tensor | None

    def __init__(
        self,
        mean: Tensor,
        whitening: Tensor,
        params: OutOfDistributionParams,
        basis: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("whitening", whitening)
        self.register_buffer("basis", basis)
        self.params = params

    def forward(self, intermediate_features: Tensor, logits: Tensor, embeddings: Tensor) -> Tensor:
        squared = compute_squared_mahalanobis(intermediate_features, self.mean, self.whitening)
        residuals = (
            None if self.basis is None else compute_subspace_residuals(embeddings, self.basis)
        )
        return self.score_signals(OodSignals((squared + 1).log(), logits, residuals))

    def score_signals(self, signals: OodSignals) -> Tensor:
        return torch.sigmoid(combine_ood_signals(signals, self.params) - self.params.threshold)


@dataclass(frozen=True)
class Calibration:
    """Everything that is fitted after training."""

    temperature: float  # A single temperature, for the OOD score's logits.
    scaling: AdaptiveTemperature | PlattScaling  # Gives the probabilities.
    auxiliary_weight: float  # The ensemble weight of the localizer's logits.
    ood_scorer: OutOfDistributionScorer | None  # None in run format 1.

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the parameters by name. Scalars are float64, so that they are restored exactly."""
        scalars = {"temperature": self.temperature, "auxiliary_weight": self.auxiliary_weight}
        tensors: dict[str, Tensor] = {}
        if isinstance(self.scaling, PlattScaling):
            tensors |= self.scaling.state_dict(prefix="platt_")
        else:
            scalars["temperature_base"] = self.scaling.base
            scalars["temperature_slope"] = self.scaling.slope
        if self.ood_scorer:
            params = self.ood_scorer.params._asdict()
            scalars |= {f"ood_{name}": value for name, value in params.items()}
            tensors |= self.ood_scorer.state_dict(prefix="ood_")
        return tensors | {
            name: torch.tensor(value, dtype=torch.float64) for name, value in scalars.items()
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Invert `to_tensors`."""
        scalars = {name: float(tensor) for name, tensor in tensors.items() if tensor.ndim == 0}
        params = OutOfDistributionParams(
            *(scalars[f"ood_{name}"] for name in OutOfDistributionParams._fields)
        )
        return cls(
            scalars["temperature"],
            PlattScaling(tensors["platt_scale"], tensors["platt_bias"])
            if "platt_scale" in tensors
            else AdaptiveTemperature(scalars["temperature_base"], scalars["temperature_slope"]),
            scalars["auxiliary_weight"],
            OutOfDistributionScorer(
                tensors["ood_mean"], tensors["ood_whitening"], params, tensors.get("ood_basis")
            ),
        )
