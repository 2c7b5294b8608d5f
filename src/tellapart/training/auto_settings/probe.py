"""Features of a few images of some classes, and the vertical-flip test that uses them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import Pixels

_MAX_CLASS_COUNT = 16
_MIN_IMAGES_PER_CLASS = 6
_MAX_IMAGES_PER_CLASS = 16
# A mean cosine similarity. Chance gives up to 0.03, and upright subjects give 0.15 to 0.6.
_MIN_ORIENTED_SIMILARITY = 0.08


class ClassFeatureSample(NamedTuple):
    """Some images of one class, and their features."""

    pixels: Pixels
    features: Tensor


def sample_class_features(
    backend: Backend, samples: ImageSubset, seed: int
) -> Iterator[ClassFeatureSample]:
    """Yield a sample of each of some random classes that have enough images."""
    rng = np.random.default_rng(seed)
    eligible_classes = np.flatnonzero(np.bincount(samples.targets) >= _MIN_IMAGES_PER_CLASS)
    for class_index in rng.permutation(eligible_classes)[:_MAX_CLASS_COUNT]:
        indices = rng.permutation(np.flatnonzero(samples.targets == class_index))
        pixels = np.stack([samples[index] for index in indices[:_MAX_IMAGES_PER_CLASS]])
        yield ClassFeatureSample(pixels, extract_eval_features(backend, pixels))


@torch.no_grad()
def extract_eval_features(backend: Backend, pixels: Pixels) -> Tensor:
    """Return the pooled features of `pixels`, in eval mode."""
    backend.model.eval()
    return backend.extract_features(np.ascontiguousarray(pixels))


def compute_mean_cosine_similarity(vectors: Tensor) -> float:
    """Return the mean cosine similarity between two different rows of `vectors`."""
    vectors = torch.nn.functional.normalize(vectors)
    similarities = vectors @ vectors.T
    return float(similarities.sum() - similarities.trace()) / (len(vectors) * (len(vectors) - 1))


def is_vertical_flip_invariant(
    backend: Backend, class_samples: Iterable[ClassFeatureSample]
) -> bool:
    """Return whether the images have no canonical orientation, as when taken from above.

    Flipping upright subjects moves their features in a common direction, whereas the moves cancel
    if both orientations are equally common. Each class is tested separately, so that an up arrow
    and a down arrow do not cancel each other.
    """
    tested_count = 0
    for pixels, features in class_samples:
        differences = features - extract_eval_features(backend, pixels[:, ::-1])
        if compute_mean_cosine_similarity(differences) >= _MIN_ORIENTED_SIMILARITY:
            return False
        tested_count += 1
    return tested_count > 0
