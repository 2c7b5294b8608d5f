"""Tests of whether color separates the classes. It does for plants and birds, and not for cars."""

from collections.abc import Iterable

import cv2
import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import Pixels
from tellapart.training.augmentation import RECOLOR_LIMITS, sample_color_matrices
from tellapart.training.auto_settings.probe import (
    ClassFeatureSample,
    compute_mean_cosine_similarity,
    extract_eval_features,
)

_MIN_CLASS_COUNT = 2
_MIN_SIMILARITY = 0.1  # With less, the features separate the classes too poorly to judge by.
_MIN_RETAINED_FRACTION = 0.86  # Cars retain 0.91 or more; seedlings and birds, 0.74 or less.

_MIN_IMAGES = 4  # For each class.
_MAX_IMAGES = 16
_PROBE_SIZE = 96  # Pixels.
_NEIGHBOUR_COUNT = 3
_HUE_BINS = 18
_SATURATION_EDGES = (32, 96, 160, 256)  # Below the first, a pixel is grey and has no hue.
_MIN_T_STATISTIC = 5.0  # Welch's t in one bin; high, because there are many bins and pairs.
_MIN_STANDARD_ERROR = 0.005  # Keeps a few stray pixels in an empty bin from being significant.


def _compute_within_class_similarity(classes: list[Tensor]) -> float:
    """Return the mean cosine similarity of centered features within each class."""
    center = torch.cat(classes).mean(0)
    return float(
        np.mean([compute_mean_cosine_similarity(features - center) for features in classes])
    )


def is_color_invariant(
    backend: Backend, class_samples: Iterable[ClassFeatureSample], seed: int
) -> bool:
    """Return whether each class's features stay similar when its images are recolored."""
    rng = np.random.default_rng(seed)
    original = []
    recolored = []
    for pixels, features in class_samples:
        color_matrices = sample_color_matrices(np.full((len(pixels), 4), RECOLOR_LIMITS), rng)
        original.append(features)
        recolored.append(
            extract_eval_features(
                backend, np.stack(list(map(cv2.transform, pixels, color_matrices)))
            )
        )
    if len(original) < _MIN_CLASS_COUNT:
        return False
    similarity = _compute_within_class_similarity(original)
    return (
        similarity >= _MIN_SIMILARITY
        and _compute_within_class_similarity(recolored) >= _MIN_RETAINED_FRACTION * similarity
    )


def _compute_color_histogram(pixels: Pixels) -> npt.NDArray[np.float64]:
    """Return the square root of an image's hue and saturation histogram, which evens variances."""
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV).reshape(-1, 3)
    edges = [np.linspace(0, 180, _HUE_BINS + 1), np.array(_SATURATION_EDGES)]
    counts, _ = np.histogramdd(hsv[:, :2], edges)
    return np.asarray(np.sqrt(counts.ravel() / len(hsv)))


def find_color_dependent_classes(
    backend: Backend, samples: ImageSubset, seed: int
) -> tuple[int, ...]:
    """Return the indices of the classes that must keep their colors.

    Such a class differs significantly in color from one of the classes that look most like it
    in greyscale, or has too few images to test.
    """
    rng = np.random.default_rng(seed)
    class_count = int(samples.targets.max()) + 1
    tested = np.flatnonzero(np.bincount(samples.targets) >= _MIN_IMAGES)
    if len(tested) < 2:
        return tuple(range(class_count))
    centroids, means, squared_errors = [], [], []
    for class_index in tested:
        chosen = rng.permutation(np.flatnonzero(samples.targets == class_index))[:_MAX_IMAGES]
        size = (_PROBE_SIZE, _PROBE_SIZE)
        batch = np.stack(
            [cv2.resize(samples[i], size, interpolation=cv2.INTER_AREA) for i in chosen]
        )
        grey = batch.max(3, keepdims=True).repeat(3, axis=3)  # HSV's value ignores the hue.
        centroids.append(extract_eval_features(backend, grey).mean(0).cpu())
        histograms = np.stack([_compute_color_histogram(image) for image in batch])
        means.append(histograms.mean(0))
        squared_errors.append(histograms.var(0, ddof=1) / len(chosen))

    stacked = torch.stack(centroids)
    independent = set(tested.tolist())
    for row, centroid in enumerate(centroids):
        neighbours = (stacked - centroid).norm(dim=1).argsort()[: _NEIGHBOUR_COUNT + 1]
        for other in neighbours.tolist():
            error = np.sqrt(squared_errors[row] + squared_errors[other]).clip(_MIN_STANDARD_ERROR)
            if (np.abs(means[row] - means[other]) / error).max() >= _MIN_T_STATISTIC:
                independent -= {int(tested[row]), int(tested[other])}
    return tuple(index for index in range(class_count) if index not in independent)
