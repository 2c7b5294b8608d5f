"""A linear probe: ridge regression from fixed features to classes.

Its leave-one-out predictions have a closed form, so choosing the regularization, calibrating the
logits and estimating the accuracy cost almost nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.training.calibration import compute_nll, fit_platt_scaling, fit_temperature
from tellapart.training.loader import iter_eval_batches

_PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10)  # Multiples of the feature count.


@dataclass(frozen=True)
class LinearProbe:
    """A linear map from features to calibrated logits."""

    weight: Tensor  # `[features, classes]`.
    bias: Tensor
    leave_one_out_accuracy: float  # Exact match, for multi-label targets.

    def predict_logits(self, features: Tensor) -> Tensor:
        return features @ self.weight.to(features.device) + self.bias.to(features.device)


def _standardize_features(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return standardized `features`, their mean, and a scale that spares constant features."""
    mean = features.mean(0)
    std = features.std(0, correction=0)
    scale = std + 0.1 * std.mean() + 1e-6
    return (features - mean) / scale, mean, scale


def fit_linear_probe(features: Tensor, targets: Tensor, class_count: int) -> LinearProbe:
    """Fit class indices or multi-hot rows, with the penalty of least leave-one-out loss."""
    inputs, mean, scale = _standardize_features(features)
    is_multi_label = targets.ndim == 2
    encoded = targets if is_multi_label else functional.one_hot(targets, class_count).float()
    target_mean = encoded.mean(0)
    centered = encoded - target_mean
    left, singular_values, right = torch.linalg.svd(inputs, full_matrices=False)
    projected = left.T @ centered

    def fit_candidate(penalty: float) -> tuple[float, LinearProbe]:
        gains = singular_values / (singular_values.square() + penalty * inputs.shape[1])
        leverage = left.square() @ (gains * singular_values) + 1 / len(inputs)
        residuals = centered - left @ ((gains * singular_values)[:, None] * projected)
        leave_one_out = encoded - residuals / (1 - leverage[:, None]).clamp(1e-6)
        unit = 1 / ((leave_one_out - target_mean).std() + 1e-12)
        if is_multi_label:
            platt = fit_platt_scaling((leave_one_out - 0.5) * unit, targets)
            factor = unit * platt.scale
            offset = platt.bias - 0.5 * factor
        else:
            factor = unit / fit_temperature(leave_one_out * unit, targets)
            offset = torch.zeros(class_count)
        logits = leave_one_out * factor + offset
        is_correct = (
            ((logits > 0) == (targets > 0)).all(1)
            if is_multi_label
            else logits.argmax(1) == targets
        )
        weight = right.T @ (gains[:, None] * projected) * factor / scale[:, None]
        bias = target_mean * factor + offset - mean @ weight
        probe = LinearProbe(weight, bias, float(is_correct.float().mean()))
        return compute_nll(logits, targets), probe

    return min(map(fit_candidate, _PENALTIES), key=lambda candidate: candidate[0])[1]


@torch.no_grad()
def extract_embeddings(backend: Backend, samples: ImageSubset) -> Tensor:
    """Return the head's input for each of `samples`, in eval mode."""
    backend.model.eval()
    return torch.cat([backend.extract_features(batch) for batch in iter_eval_batches(samples)])


@torch.no_grad()
def refit_output_layer(backend: Backend, samples: ImageSubset) -> None:
    """Replace the output layer with a linear probe of its inputs.

    A few hundred steps leave a new layer short of convergence. Starting from a probe instead costs
    accuracy, as it already fits the labels and leaves the backbone no gradient.
    """
    model = backend.model.eval()
    *hidden_layers, _ = model.head.children()
    features = extract_embeddings(backend, samples)
    for layer in hidden_layers:
        features = layer(features)
    output_layer = model.output_layer
    targets = torch.from_numpy(samples.targets)
    probe = fit_linear_probe(features.cpu(), targets, output_layer.out_features)
    output_layer.weight.copy_(probe.weight.T)
    output_layer.bias.copy_(probe.bias)
