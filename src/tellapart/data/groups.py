"""Group the images that must stay on one side of a split: copies, and those of one subject."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tellapart.data.dataset import ImageRecord
from tellapart.data.duplicates.index import EXACT_DISTANCE, DuplicateIndex, Mask, hash_labels
from tellapart.data.duplicates.match_cache import load_matches
from tellapart.data.duplicates.neighbors import Indices
from tellapart.data.image_cache import ImageCache
from tellapart.utils.graphs import find_connected_components
from tellapart.utils.text import format_list

logger = logging.getLogger(__name__)

_MIN_DOMINANT_COUNT = 5
_MIN_DOMINANT_FRACTION = 0.9  # Of a class. Below this, the rest of the class can validate it.
_SEGMENT_COUNT = 10


def find_duplicate_groups(
    records: Sequence[ImageRecord], cache: ImageCache, cache_indices: Sequence[int]
) -> tuple[DuplicateIndex, list[int]]:
    """Return the index of the images at `cache_indices`, and an id that copies share.

    A chain of copies is one group however long it is, as the frames of a video are, unless it
    is nearly a whole class. That class could not be scored, so it is cut into segments.
    """
    index = DuplicateIndex.build(cache.load_descriptors(cache_indices), hash_labels(records))
    image_ids = [cache.image_ids[i] for i in cache_indices]
    matches = load_matches(index.descriptors, image_ids, cache.namespace)
    copy_ids = index.connect_copies(matches)
    is_dominant = _find_dominant_groups(records, copy_ids)
    if not is_dominant.any():
        return index, copy_ids.tolist()

    thresholds = np.where(is_dominant[:, None], np.float32(EXACT_DISTANCE), index.thresholds)
    index = replace(index, thresholds=thresholds)
    segments = [""] * len(records)
    for copy_id in np.unique(copy_ids[is_dominant]):
        for label_id in np.unique(index.label_ids[copy_ids == copy_id]):
            members = np.flatnonzero((copy_ids == copy_id) & (index.label_ids == label_id))
            ordered = sorted(members.tolist(), key=lambda member: _get_frame_order(records[member]))
            for rank, member in enumerate(ordered):
                segments[member] = f"{copy_id} {label_id} {rank * _SEGMENT_COUNT // len(members)}"
    return index, merge_groups(index.connect_copies(matches).tolist(), segments)


def merge_groups(copy_ids: Sequence[int], group_names: Sequence[str]) -> list[int]:
    """Return an id for each image, shared by all that copies or group names connect it to."""
    edges = [*enumerate(copy_ids), *_iter_shared_key_edges(group_names)]
    return find_connected_components(len(copy_ids), edges)


def find_boundary_frames(index: DuplicateIndex, is_train: Mask, is_val: Mask) -> Mask:
    """Return a mask of the validation images of a segmented class that match a training image.

    A class keeps them if it has no others, because then its images are all alike.
    """
    is_boundary = np.zeros(len(is_val), bool)
    rows = np.flatnonzero(is_val & (index.thresholds <= np.float32(EXACT_DISTANCE)).all(1))
    if len(rows):
        train_index = DuplicateIndex.build(index.descriptors, index.label_ids).select(is_train)
        originals = train_index.find_originals(index.descriptors[rows], index.label_ids[rows])
        is_boundary[rows] = originals >= 0
    return is_boundary & np.isin(index.label_ids, index.label_ids[is_val & ~is_boundary])


def _get_frame_order(record: ImageRecord) -> tuple[str, int, str]:
    """Return a sort key under which `frame9.jpg` precedes `frame10.jpg`."""
    return str(record.path.parent), len(record.path.name), record.path.name


def _iter_shared_key_edges(keys: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    first_indices: dict[Hashable, int] = {}
    return ((first_indices.setdefault(key, i), i) for i, key in enumerate(keys) if key)


def _find_dominant_groups(records: Sequence[ImageRecord], copy_ids: Indices) -> Mask:
    """Return a mask of the groups that make up nearly all of a class, and warn of them."""
    class_sizes = Counter(label for record in records for label in record.labels)
    counts = Counter(
        (copy_id, label)
        for copy_id, record in zip(copy_ids.tolist(), records, strict=True)
        for label in record.labels
    )
    dominant = [
        (copy_id, label)
        for (copy_id, label), count in counts.items()
        if count >= _MIN_DOMINANT_COUNT and count > _MIN_DOMINANT_FRACTION * class_sizes[label]
    ]
    if dominant:
        names = format_list(sorted({label for _, label in dominant}))
        logger.warning(
            f"Most photos of {names} are nearly the same picture or frames of one video, so they "
            "are split by file order. If they show one object, the score is too high: add "
            "photos of others."
        )
    return np.isin(copy_ids, [copy_id for copy_id, _ in dominant])
