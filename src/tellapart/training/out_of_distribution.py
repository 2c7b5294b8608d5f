"""Fitting of the out-of-distribution (OOD) score, which is a model's `unknown` output."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tellapart.models.calibration import (
    OodSignals,
    OutOfDistributionParams,
    OutOfDistributionScorer,
    combine_ood_signals,
    compute_logit_margin,
    compute_squared_mahalanobis,
)

_COVARIANCE_SHRINKAGE = 0.03  # Keeps low-variance directions from magnifying int8's rounding.
_SUBSPACE_RANK = 32
_MIN_RESIDUAL_STD = 0.03  # A few held-out images can underestimate it.
_FALSE_POSITIVE_RATE = 0.02  # On images like the held-out ones.
_FALSE_POSITIVE_Z_SCORE = 2.05  # The same rate, under a normal distribution.


class Gaussian(NamedTuple):
    """A Gaussian with shrunk covariance, for the Mahalanobis distance."""

    mean: Tensor
    whitening: Tensor

    def compute_log_distances(self, features: Tensor, leave_one_out: bool = False) -> Tensor:
        """Return log(1 + squared distance). `leave_one_out` is for the rows it was fitted on."""
        squared = compute_squared_mahalanobis(features, self.mean, self.whitening)
        if leave_one_out:
            squared = squared / (1 - squared / len(features)).clamp(0.05)
        return (squared + 1).log()


class OodReference(NamedTuple):
    """The Gaussian of the training images, and their leave-one-out signals."""

    gaussian: Gaussian
    log_distances: Tensor
    logits: Tensor
    is_multi_label: bool
    basis: Tensor  # Of the embeddings' principal subspace.


def _fit_gaussian(features: Tensor) -> Gaussian:
    features = features.double()
    variance = features.var(0, correction=0)
    std = (variance + 1e-3 * variance.mean() + 1e-9).sqrt()
    standardized = (features - features.mean(0)) / std
    eigenvalues, eigenvectors = torch.linalg.eigh(standardized.T @ standardized / len(features))
    # With few images, some directions have no variance merely because they were not sampled.
    shrinkage = _COVARIANCE_SHRINKAGE + 0.1 * features.shape[1] / len(features)
    whitening = eigenvectors / (eigenvalues + shrinkage).sqrt() / std[:, None]
    return Gaussian(features.mean(0).float(), whitening.float())


def _find_inliers(distances: Tensor) -> Tensor:
    """Leave out the few farthest images, so that one blank frame does not make those normal."""
    deviations = distances - distances.median()
    outlier_count = int((deviations > 6 * deviations.abs().median()).sum())  # 4 standard deviations
    max_outlier_count = (len(distances) >= 8) + len(distances) // 100
    return distances.argsort()[: len(distances) - min(outlier_count, max_outlier_count)]


def fit_principal_subspace(embeddings: Tensor) -> Tensor:
    """Return an orthonormal basis `[features, rank]` of the normalized, uncentered `embeddings`."""
    directions = torch.nn.functional.normalize(embeddings)
    basis: Tensor = torch.linalg.svd(directions, full_matrices=False).Vh[:_SUBSPACE_RANK].T
    return basis.contiguous()


def fit_ood_reference(
    features: Tensor, logits: Tensor, embeddings: Tensor, is_multi_label: bool
) -> OodReference:
    """Fit the Gaussian to training images' intermediate `features`, and the subspace."""
    inliers = _find_inliers(_fit_gaussian(features).compute_log_distances(features))
    gaussian = _fit_gaussian(features[inliers])
    log_distances = gaussian.compute_log_distances(features[inliers], leave_one_out=True)
    basis = fit_principal_subspace(embeddings[inliers])
    return OodReference(gaussian, log_distances, logits[inliers], is_multi_label, basis)


def compute_out_of_fold_distances(features: Tensor, folds: Tensor, max_count: int) -> Tensor:
    """Return each row's log distance from a Gaussian of up to `max_count` rows of other folds."""
    distances = torch.empty(len(features))
    for fold in folds.unique():
        gaussian = _fit_gaussian(features[folds != fold][:max_count])
        distances[folds == fold] = gaussian.compute_log_distances(features[folds == fold])
    return distances


def _compute_max_std(train_values: Tensor, val_values: Tensor) -> float:
    """Return the larger standard deviation, as few held-out images can underestimate it."""
    return max(float(train_values.std(correction=0)), float(val_values.std(correction=0)))


def fit_ood_scorer(
    reference: OodReference, held_out: OodSignals, uses_margin: bool = True
) -> OutOfDistributionScorer:
    """Give the signals unit variance, and set the threshold."""
    inliers = _find_inliers(held_out.log_distances)
    val_distances = held_out.log_distances[inliers]
    train_margins = -compute_logit_margin(reference.logits).flatten()
    val_margins = -compute_logit_margin(held_out.logits[inliers]).flatten()
    margin_weight = 1 / max(_compute_max_std(train_margins, val_margins), 0.01)
    params = OutOfDistributionParams(
        distance_weight=1 / max(_compute_max_std(reference.log_distances, val_distances), 0.01),
        margin_weight=margin_weight if uses_margin else 0.0,
        min_negative_margin=float(val_margins.median()),
        threshold=0.0,
    )
    val_residuals = None if held_out.residuals is None else held_out.residuals[inliers]
    if val_residuals is not None:
        params = params._replace(
            residual_weight=1 / max(float(val_residuals.std(correction=0)), _MIN_RESIDUAL_STD),
            min_residual=float(val_residuals.median()),
        )
    # The training images' own residuals are near 0, since the subspace was fitted to them.
    train_scores = combine_ood_signals(
        OodSignals(reference.log_distances, reference.logits), params
    )
    val_signals = OodSignals(val_distances, held_out.logits[inliers], val_residuals)
    val_scores = combine_ood_signals(val_signals, params).sort().values

    # The threshold is the larger of a conformal quantile and a Gaussian estimate of it.
    count = len(val_scores)
    quantile = val_scores[min(math.ceil((1 - _FALSE_POSITIVE_RATE) * (count + 1)), count) - 1]
    std = _compute_max_std(train_scores, val_scores) * math.sqrt(1 + 8 / count)
    estimate = max(val_scores.mean(), train_scores.mean()) + _FALSE_POSITIVE_Z_SCORE * std
    threshold = float(max(quantile + 0.01, estimate))
    basis = None if val_residuals is None else reference.basis
    return OutOfDistributionScorer(*reference.gaussian, params._replace(threshold=threshold), basis)
