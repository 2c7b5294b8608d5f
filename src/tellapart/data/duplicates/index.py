"""Decide which matches are copies, with a threshold for each image.

Two images are copies when they are far closer to each other than either is to the images of
other classes. A fixed camera, under which all images are similar, therefore makes no copies.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt

from tellapart.data.dataset import ImageRecord
from tellapart.data.duplicates.alignment import compute_aligned_distances
from tellapart.data.duplicates.descriptors import (
    DESCRIPTOR_DTYPE,
    Descriptors,
    Floats,
    get_dct_vectors,
)
from tellapart.data.duplicates.neighbors import Indices
from tellapart.data.duplicates.search import (
    MAX_ALIGNED_DISTANCE,
    MAX_DCT_DISTANCE,
    Matches,
    find_matches,
)
from tellapart.utils.graphs import find_connected_components

Mask = npt.NDArray[np.bool_]
LabelIds = npt.NDArray[np.int64]

EXACT_DISTANCE = 4e-6  # The rounding error of a distance between identical descriptors.
_THRESHOLD_RATIOS = np.geomspace(0.3, 0.02, 15)  # Of the distance to the other classes.
_MAX_FALSE_MATCH_RATE = 0.005
_ALIGNED_RATIO = 0.5
_CROSS_CLASS_RATIOS = (0.25, 0.5)  # Under another label, each distance must be this much smaller.
_REFERENCE_COUNT = 1024
_REFERENCE_RANK = 3
_CHANCE_PAIR_COUNT = 600
_CHANCE_QUANTILE = 0.01
_MIN_CHANCE_DISTANCE = 0.03  # Closer pairs are more likely mislabelled copies.
_BATCH_SIZE = 512


def hash_labels(records: Sequence[ImageRecord]) -> LabelIds:
    """Return a number for each record's set of labels, which is the same in every run."""
    return np.array([zlib.crc32(ascii(record.labels).encode()) for record in records], np.int64)


@dataclass(frozen=True)
class DuplicateIndex:
    """Images' descriptors, label ids, and thresholds `[N, 2]` of DCT and of aligned distance."""

    descriptors: Descriptors
    label_ids: LabelIds
    thresholds: Floats

    @classmethod
    def build(cls, descriptors: Descriptors, label_ids: LabelIds) -> Self:
        """Set each image's thresholds from its distance to the other classes."""
        if not len(descriptors):
            return cls.create_empty()
        nearest, typical = _measure_class_distances(get_dct_vectors(descriptors), label_ids)
        ratio = _choose_threshold_ratio(nearest / typical, label_ids)
        thresholds = np.outer(typical, [ratio, _ALIGNED_RATIO])
        chance_distance = _measure_chance_aligned_distance(descriptors, label_ids)
        max_aligned_distance = min(MAX_ALIGNED_DISTANCE, _ALIGNED_RATIO * chance_distance)
        thresholds = thresholds.clip(EXACT_DISTANCE, [MAX_DCT_DISTANCE, max_aligned_distance])
        return cls(descriptors, label_ids, thresholds.astype(np.float32))

    @classmethod
    def create_empty(cls) -> Self:
        thresholds = np.empty((0, 2), np.float32)
        return cls(np.empty(0, DESCRIPTOR_DTYPE), np.empty(0, np.int64), thresholds)

    def select(self, rows: Mask | Indices) -> "DuplicateIndex":
        return DuplicateIndex(self.descriptors[rows], self.label_ids[rows], self.thresholds[rows])

    def concatenate(self, other: "DuplicateIndex") -> "DuplicateIndex":
        return DuplicateIndex(
            np.concatenate([self.descriptors, other.descriptors]),
            np.concatenate([self.label_ids, other.label_ids]),
            np.concatenate([self.thresholds, other.thresholds]),
        )

    def connect_copies(self, matches: Matches) -> Indices:
        """Return the first image that a chain of copies leads to, from `matches` in this index."""
        first = matches["query"]
        second = matches["reference"]
        thresholds = np.minimum(self.thresholds[first], self.thresholds[second])
        is_copy = _is_copy(matches, thresholds, self.label_ids[first] == self.label_ids[second])
        edges = matches[is_copy][["query", "reference"]].tolist()
        return np.array(find_connected_components(len(self.descriptors), edges), np.intp)

    def find_originals(self, queries: Descriptors, label_ids: LabelIds | None = None) -> Indices:
        """Return an image that each of `queries` is a copy of, or -1.

        Queries with no `label_ids` may be of any class.
        """
        matches = find_matches(queries, self.descriptors)
        is_same_class = np.ones(len(matches), bool)
        if label_ids is not None:
            is_same_class = label_ids[matches["query"]] == self.label_ids[matches["reference"]]
        copies = matches[_is_copy(matches, self.thresholds[matches["reference"]], is_same_class)]
        originals = np.full(len(queries), -1)
        originals[copies["query"]] = copies["reference"]
        return originals


def _is_copy(matches: Matches, thresholds: Floats, is_same_class: Mask) -> Mask:
    distances = np.column_stack([matches["dct_distance"], matches["aligned_distance"]])
    limits = thresholds * np.where(is_same_class[:, None], 1, _CROSS_CLASS_RATIOS)
    return np.asarray((distances <= limits).any(1))


def _sort_by_content(vectors: Floats) -> Indices:
    """Return a random order that is mostly kept when images are added or reordered."""
    hashes = vectors.view(np.uint32).sum(1, dtype=np.uint32) * np.uint32(2654435761)
    return np.argsort(hashes, kind="stable")


def _measure_chance_aligned_distance(descriptors: Descriptors, label_ids: LabelIds) -> float:
    """Return a low quantile of the aligned distance between random images of different classes.

    It is small where similar objects differ mainly in position, as on a plain background.
    """
    order = _sort_by_content(get_dct_vectors(descriptors))[:_CHANCE_PAIR_COUNT]
    offsets = range(1, min(_CHANCE_PAIR_COUNT // len(order), len(order) // 2) + 1)
    sample = np.tile(order, len(offsets))
    partners = np.array([np.roll(order, offset) for offset in offsets], np.intp).ravel()
    is_cross_class = label_ids[sample] != label_ids[partners]
    if is_cross_class.sum() < 1 / _CHANCE_QUANTILE:
        return 1.0
    distances = compute_aligned_distances(
        descriptors[sample[is_cross_class]], descriptors[partners[is_cross_class]]
    )
    return max(float(np.quantile(distances, _CHANCE_QUANTILE)), _MIN_CHANCE_DISTANCE)


def _measure_class_distances(vectors: Floats, label_ids: LabelIds) -> tuple[Floats, Floats]:
    """Return each image's nearest and typical distance to a sample of the other classes.

    The nearest may be the same image under another label, so a later rank is the typical one.
    """
    sample = _sort_by_content(vectors)[:_REFERENCE_COUNT]
    references = vectors[sample].T
    ranked = np.zeros((_REFERENCE_RANK + 1, len(vectors)), np.float32)
    for start in range(0, len(vectors), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        similarities = vectors[batch] @ references
        similarities[label_ids[batch, None] == label_ids[sample]] = 0
        for rank in ranked:
            best = np.arange(len(similarities)), similarities.argmax(1)
            rank[batch] = similarities[best]
            similarities[best] = 0
    distances = (1 - ranked).clip(EXACT_DISTANCE)
    return distances[0], distances[-1]


def _choose_threshold_ratio(distance_ratios: Floats, label_ids: LabelIds) -> float:
    """Return the largest ratio at which few images would match one of their class by chance.

    How often other classes come that close estimates it. The rate is high where images vary in
    few ways, as those of one object on a plain background do.
    """
    _, inverse, counts = np.unique(label_ids, return_inverse=True, return_counts=True)
    class_sizes = counts[inverse]
    sample_size = min(len(label_ids), _REFERENCE_COUNT)
    weights = class_sizes / (sample_size * (1 - class_sizes / len(label_ids)) + 1)
    for ratio in _THRESHOLD_RATIOS:
        is_false_match = (distance_ratios > _THRESHOLD_RATIOS[-1]) & (distance_ratios < ratio)
        if weights[is_false_match].sum() <= _MAX_FALSE_MATCH_RATE * len(label_ids):
            break
    return float(ratio)
