"""Choose the unlabelled images that training may use without leaking into a score."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tellapart.data.dataset import Dataset, ImageRecord
from tellapart.data.duplicates.index import DuplicateIndex, hash_labels
from tellapart.data.duplicates.match_cache import load_matches
from tellapart.data.image_cache import ImageCache
from tellapart.data.preparation import PreparedDataset
from tellapart.data.training_record import TrainingRecord
from tellapart.utils.text import format_count

logger = logging.getLogger(__name__)

NO_GROUP = -1
_DUPLICATE = "a duplicate of another unlabelled photo"
_HELD_OUT = "a copy of a validation or test photo, or in the group of one"


@dataclass(frozen=True)
class UnlabeledImages:
    """The usable images of an unlabelled set.

    Attributes:
        cache_indices: Their indices in the set's records and cache.
        group_ids: For each, the value of `PreparedDataset.train_group_ids` of the labelled image
            that it is a copy of or shares a metadata group with, or `NO_GROUP`.
        skipped: The reason that each other image was dropped.
        record: The run's training record, extended with these images.
    """

    cache_indices: list[int]
    group_ids: npt.NDArray[np.int64]
    skipped: dict[Path, str]
    record: TrainingRecord


def filter_unlabeled_images(
    records: Sequence[ImageRecord],
    cache: ImageCache,
    dataset: Dataset,
    data: PreparedDataset,
    test_cache: ImageCache | None = None,
) -> UnlabeledImages:
    """Drop the unreadable images, the duplicates, and the copies of validation or test images.

    `cache` holds `records`, `test_cache` holds `dataset.test`, and `data` is `dataset` prepared.
    """
    indices = [index for index in range(len(records)) if index not in cache.errors]
    descriptors = cache.load_descriptors(indices)
    labeled_records = dataset.train + dataset.val
    train_records = [labeled_records[index] for index in data.train.cache_indices]
    held_out_records = [labeled_records[index] for index in data.val.cache_indices]
    parts = [
        subset.cache.load_descriptors(subset.cache_indices) for subset in (data.train, data.val)
    ]
    if test_cache is not None:
        test_indices = [i for i in range(len(dataset.test)) if i not in test_cache.errors]
        held_out_records += [dataset.test[index] for index in test_indices]
        parts.append(test_cache.load_descriptors(test_indices))
    label_ids = hash_labels(train_records + held_out_records)
    labeled_index = DuplicateIndex.build(np.concatenate(parts), label_ids)
    is_train = np.arange(len(label_ids)) < len(train_records)

    held_out_groups = {record.group for record in held_out_records} - {""} - data.train_groups
    is_held_out = labeled_index.select(~is_train).find_originals(descriptors) >= 0
    is_held_out |= np.array([records[index].group in held_out_groups for index in indices], bool)
    # With no classes to compare, every other image counts as one of another class.
    pool_index = DuplicateIndex.build(descriptors, np.arange(len(indices)))
    is_duplicate = _find_duplicates(pool_index, [cache.image_ids[i] for i in indices], cache)
    is_kept = ~is_held_out & ~is_duplicate
    kept_indices = [indices[row] for row in np.flatnonzero(is_kept)]

    originals = labeled_index.select(is_train).find_originals(descriptors[is_kept])
    rows_by_group = {record.group: row for row, record in enumerate(train_records) if record.group}
    named = np.array([rows_by_group.get(records[i].group, -1) for i in kept_indices], np.intp)
    originals = np.where(originals >= 0, originals, named)

    reasons = cache.errors | {
        indices[row]: _HELD_OUT if is_held_out[row] else _DUPLICATE
        for row in np.flatnonzero(~is_kept)
    }
    for reason, count in Counter(reasons.values()).items():
        logger.info(f"Skipping {format_count(count, 'unlabelled photo')}: {reason}.")
    kept_ids = frozenset(cache.image_ids[index] for index in kept_indices)
    pool_record = TrainingRecord(
        kept_ids, data.record.validation_digests, pool_index.select(is_kept)
    )
    return UnlabeledImages(
        kept_indices,
        np.where(originals >= 0, data.train_group_ids[originals], NO_GROUP),
        {records[index].path: reason for index, reason in sorted(reasons.items())},
        data.record.extend(pool_record),
    )


def _find_duplicates(
    index: DuplicateIndex, image_ids: Sequence[str], cache: ImageCache
) -> npt.NDArray[np.bool_]:
    """Return a mask of the images that are connected by copies to an earlier one."""
    matches = load_matches(index.descriptors, image_ids, cache.namespace)
    return np.not_equal(index.connect_copies(matches), np.arange(len(image_ids)))
