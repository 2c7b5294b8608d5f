"""Find the classes that a flip turns into each other, such as left and right arrows.

The features of an image and of its flipped copy are split into their sum, which a flip keeps, and
their difference, which it negates. Flipping harms two classes when a significant part of the
distance between them lies in the differences. The features are a middle stage's: the last stage's
are nearly flip-invariant, because the backbone was pretrained with flips.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import numpy.typing as npt
import torch

from tellapart.backends.base import Backend
from tellapart.data.preparation import ImageSubset

Features = npt.NDArray[np.float32]
FlipAxes = tuple[int, ...]

# Axes of a `[N, H, W, 3]` batch.
HORIZONTAL: FlipAxes = (2,)
VERTICAL: FlipAxes = (1,)

_PROBE_SIZE = 96  # Pixels.
_SCREENING_IMAGES = 1024  # In all, shared among the classes.
_MIN_IMAGES = 3  # For each class, as are the next two.
_MIN_SCREENING_IMAGES = 5
_MAX_IMAGES = 64
_NEIGHBOUR_COUNT = 3
_SCREENING_Z_SCORE = 2.0
_MIN_Z_SCORE = 3.0
_MIN_DISTANCE_FRACTION = 0.25


class _FlipFeatures(NamedTuple):
    """`[N, features]` for the images of one class."""

    sums: Features
    differences: Features


def _estimate_squared_distance(first: Features, second: Features) -> tuple[float, float]:
    """Return the unbiased squared distance between two means, and its z-score.

    This is the two-sample U-statistic of Chen and Qin (2010). Its variance is that under random
    changes of each row's sign.
    """
    rows = np.concatenate([first, second])
    first_count = len(first)
    second_count = len(second)
    weights = np.full((len(rows), len(rows)), -1 / (first_count * second_count))
    weights[:first_count, :first_count] = 1 / (first_count * (first_count - 1))
    weights[first_count:, first_count:] = 1 / (second_count * (second_count - 1))
    np.fill_diagonal(weights, 0)
    terms = weights * (rows @ rows.T)
    return float(terms.sum()), float(terms.sum() / np.sqrt(2 * np.square(terms).sum() + 1e-30))


def _compute_mirror_z_score(first: _FlipFeatures, second: _FlipFeatures, scale: Features) -> float:
    """Return the evidence that orientation separates two classes, or 0 if it matters little."""
    oriented, z_score = _estimate_squared_distance(
        first.differences / scale, second.differences / scale
    )
    invariant, _ = _estimate_squared_distance(first.sums / scale, second.sums / scale)
    return z_score if oriented > _MIN_DISTANCE_FRACTION * (oriented + max(invariant, 0)) else 0.0


def _find_mirror_pairs(
    backend: Backend, samples: ImageSubset, members: Sequence[npt.NDArray[np.intp]], axes: FlipAxes
) -> list[tuple[int, int]]:
    """Return pairs of indices into `members`, which holds the sample indices of each class."""
    size = backend.fixed_input_size or _PROBE_SIZE

    @cache
    def extract_flip_features(member: int, count: int) -> _FlipFeatures:
        images = [samples[index] for index in members[member][:count]]
        batch = np.stack(
            [cv2.resize(i, (size, size), interpolation=cv2.INTER_AREA) for i in images]
        )
        maps = backend.extract_intermediate_maps(np.concatenate([batch, np.flip(batch, axes)]))
        cells = maps.flatten(1, 2).float()
        pooled = torch.cat([cells.mean(1), cells.amax(1), cells.amin(1)], dim=1).cpu().numpy()
        original, flipped = np.split(pooled, 2)
        return _FlipFeatures(original + flipped, original - flipped)

    count = int(np.clip(_SCREENING_IMAGES // len(members), _MIN_SCREENING_IMAGES, _MAX_IMAGES))
    screened = [extract_flip_features(member, count) for member in range(len(members))]
    scale = np.sqrt(np.mean([np.square(f.differences).mean(0) for f in screened], axis=0))
    scale += 0.3 * scale.mean() + 1e-9  # Keeps nearly constant channels from dominating.
    centroids = np.stack([features.sums.mean(0) / scale for features in screened])
    half_norms = np.square(centroids).sum(1) / 2

    candidates = set()
    for member, centroid in enumerate(centroids):
        nearest = np.argsort(half_norms - centroids @ centroid)[: _NEIGHBOUR_COUNT + 1].tolist()
        candidates |= {(min(member, n), max(member, n)) for n in nearest if n != member}

    def score_pair(pair: tuple[int, int], image_count: int) -> float:
        first, second = (extract_flip_features(member, image_count) for member in pair)
        return _compute_mirror_z_score(first, second, scale)

    return [
        pair
        for pair in sorted(candidates)
        if score_pair(pair, count) > _SCREENING_Z_SCORE
        and score_pair(pair, _MAX_IMAGES) > _MIN_Z_SCORE
    ]


def find_mirror_classes(
    backend: Backend, samples: ImageSubset, flips: Sequence[FlipAxes], seed: int
) -> set[int]:
    """Return the indices of the classes that one of `flips` confuses with another class."""
    rng = np.random.default_rng(seed)
    tested = np.flatnonzero(np.bincount(samples.targets) >= _MIN_IMAGES).tolist()
    if len(tested) < 2:
        return set()
    members = [rng.permutation(np.flatnonzero(samples.targets == index)) for index in tested]
    pairs = (pair for axes in flips for pair in _find_mirror_pairs(backend, samples, members, axes))
    return {tested[member] for pair in pairs for member in pair}
