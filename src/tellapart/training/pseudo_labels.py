"""Pseudo-labels for unlabelled images, from the teachers' linear probe and a first student.

The two err on different images: the probe is better on subjects near the teachers' pretraining
data, and a fine-tuned student on subjects far from it. Their calibrated logits are summed.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.data.image_cache import ImageCache
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import Pixels
from tellapart.training.linear_probe import fit_linear_probe
from tellapart.training.targets import NO_CLASS, Targets, is_multi_label

_STUDENT_WEIGHT = 1.0  # Of its logits, which label smoothing leaves underconfident.
_SHARPENING_TEMPERATURE = 0.5
_PRIOR_ITERATIONS = 10
_PRIOR_DAMPING = 0.9
_SELF_TRAINING_WEIGHT = 0.5
_MIN_LABELED_FRACTION = 0.25  # Of the sampling pool. Labelled images are repeated to reach it.
_OUTLIER_STANDARD_DEVIATIONS = 3.0


@dataclass(frozen=True)
class TrainingPool:
    """The images that the loader samples, with their soft targets."""

    samples: ImageSubset
    soft_targets: Targets  # `[N, classes]`.


@dataclass(frozen=True)
class _ConcatenatedImages:
    first: ImageSubset
    second: ImageSubset

    def __getitem__(self, index: int) -> Pixels:
        count = len(self.first)
        return self.first[index] if index < count else self.second[index - count]


def concatenate_images(first: ImageSubset, second: ImageSubset) -> ImageSubset:
    """Return the images of two caches as one subset, which has only pixels and no targets."""
    count = len(first) + len(second)
    images = cast(ImageCache, _ConcatenatedImages(first, second))
    return ImageSubset(images, range(count), np.full(count, NO_CLASS))


def find_related_images(labeled_features: Tensor, unlabeled_features: Tensor) -> Tensor:
    """Return which unlabelled images are about as near to the labelled ones as those are.

    The measure is the cosine similarity to the nearest labelled image (kNN outlier detection).
    """
    labeled = functional.normalize(labeled_features)
    reference = (labeled @ labeled.T).fill_diagonal_(-1).amax(1)
    similarities = (functional.normalize(unlabeled_features) @ labeled.T).amax(1)
    return similarities >= reference.mean() - _OUTLIER_STANDARD_DEVIATIONS * reference.std(
        correction=0
    )


def adapt_class_priors(logits: Tensor, labeled_counts: Tensor) -> Tensor:
    """Shift `logits` towards the class frequencies of their own images (Saerens et al., 2002).

    Labels are often collected in equal numbers, whereas unlabelled images are not. The shift is
    damped, and the labelled counts act as a prior, so that errors cannot empty a class.
    """
    labeled_counts = labeled_counts + 1
    labeled_log_priors = labeled_counts.log().log_softmax(0)
    shift = torch.zeros(logits.shape[1])
    for _ in range(_PRIOR_ITERATIONS):
        counts = (logits + shift).softmax(1).sum(0) + labeled_counts
        shift = _PRIOR_DAMPING * (counts.log().log_softmax(0) - labeled_log_priors)
    return logits + shift


def _self_train_probe(
    labeled_features: Tensor, targets: Tensor, features: Tensor, logits: Tensor
) -> Tensor:
    """Return logits for each half of `features`, from a probe that also fits the other half.

    A probe that saw an image's own pseudo-label would only repeat it.
    """
    refined = torch.empty_like(logits)
    for half in range(2):
        others = slice(1 - half, None, 2)
        probe = fit_linear_probe(
            torch.cat([labeled_features, features[others]]),
            torch.cat([targets, logits[others].argmax(1)]),
            class_count=logits.shape[1],
        )
        refined[half::2] = probe.predict_logits(features[half::2])
    return refined


def build_training_pool(
    labeled: ImageSubset,
    unlabeled: ImageSubset,
    student_logits: Tensor,
    teacher_features: Tensor | None,
) -> TrainingPool:
    """Join the labelled images with the pseudo-labelled ones that are related to them.

    Args:
        student_logits: For `unlabeled`, from a model that was trained on `labeled`.
        teacher_features: For `labeled` and then `unlabeled`, or None without teachers.
    """
    class_count = student_logits.shape[1]
    multi_label = is_multi_label(labeled.targets)
    targets = torch.from_numpy(labeled.targets)
    encoded = targets if multi_label else functional.one_hot(targets, class_count).float()
    logits = _STUDENT_WEIGHT * student_logits
    kept = torch.arange(len(unlabeled))
    if teacher_features is not None:
        labeled_features, unlabeled_features = teacher_features.tensor_split([len(labeled)])
        probe = fit_linear_probe(labeled_features, targets, class_count)
        logits = logits + probe.predict_logits(unlabeled_features)
        kept = kept[find_related_images(labeled_features, unlabeled_features)]
    if multi_label:
        pseudo_labels = logits[kept].sigmoid()
    else:
        logits = adapt_class_priors(logits[kept], encoded.sum(0))
        if teacher_features is not None:
            refined = _self_train_probe(labeled_features, targets, unlabeled_features[kept], logits)
            logits = logits + _SELF_TRAINING_WEIGHT * refined
        pseudo_labels = (logits / _SHARPENING_TEMPERATURE).softmax(1)

    labeled_ratio = _MIN_LABELED_FRACTION / (1 - _MIN_LABELED_FRACTION)
    repeat_count = max(round(labeled_ratio * len(kept) / len(labeled)), 1)
    indices = torch.cat([torch.arange(len(labeled)).repeat(repeat_count), len(labeled) + kept])
    soft_targets = torch.cat([encoded.repeat(repeat_count, 1), pseudo_labels]).numpy()
    hard_targets = soft_targets.round() if multi_label else np.argmax(soft_targets, axis=1)
    samples = concatenate_images(labeled, unlabeled).select(indices.numpy())
    return TrainingPool(replace(samples, targets=hard_targets), soft_targets)
