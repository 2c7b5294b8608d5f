"""Filter, deduplicate and split a dataset into the images that train and validate.

Every index here is a position in `dataset.train + dataset.val`, which is the cache's order.
"""

import hashlib
import json
import logging
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.data.dataset import Dataset, ImageRecord, format_leak_notice, format_relative_name
from tellapart.data.groups import find_boundary_frames, find_duplicate_groups, merge_groups
from tellapart.data.image_cache import ImageCache
from tellapart.data.splitting import select_validation_mask
from tellapart.data.training_record import ImageQuery, TrainingRecord
from tellapart.errors import DatasetError
from tellapart.imaging.decoding import Pixels, read_header_size
from tellapart.tasks import MULTI_LABEL, Task
from tellapart.utils.text import format_count, format_list

logger = logging.getLogger(__name__)

_Mask = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class ImageSubset:
    """Some images of a cache, with their targets: int64 `[N]` or float32 multi-hot `[N, C]`."""

    cache: ImageCache
    cache_indices: Sequence[int]
    targets: npt.NDArray[Any]

    def __len__(self) -> int:
        return len(self.cache_indices)

    def __getitem__(self, index: int) -> Pixels:
        return self.cache[self.cache_indices[index]]

    @property
    def image_ids(self) -> list[str]:
        """The content id of each image."""
        return [self.cache.image_ids[index] for index in self.cache_indices]

    def select(self, indices: npt.NDArray[np.intp]) -> "ImageSubset":
        """Return the images at `indices` of this subset."""
        cache_indices = [self.cache_indices[index] for index in indices]
        return ImageSubset(self.cache, cache_indices, self.targets[indices])

    def with_cache(self, cache: ImageCache) -> "ImageSubset":
        """Return the same images from another cache of the same files."""
        return ImageSubset(cache, self.cache_indices, self.targets)


@dataclass(frozen=True)
class PreparedDataset:
    """The training and validation images of a run.

    Attributes:
        labels: The sorted class names.
        train: The training images.
        val: The validation images, which are none if the validation fraction is 0.
        train_group_ids: Each training image's group `[N]`, from its metadata and its copies.
        train_seen_by_parent: Whether the parent run trained on each training image `[N]`.
        train_groups: The metadata group names that have a training image.
        skipped: The reason that each unreadable file was skipped, by relative path.
        fingerprint: A hash of the pixels, labels and split, independent of the files' paths.
        record: The record of the training images, with those of the parent run.
        leaks: How many validation images were dropped for a copy or a group in training.
    """

    labels: list[str]
    train: ImageSubset
    val: ImageSubset
    train_group_ids: npt.NDArray[np.int64]
    train_seen_by_parent: _Mask
    train_groups: frozenset[str]
    skipped: dict[str, str]
    fingerprint: str
    record: TrainingRecord
    leaks: int


def estimate_median_image_size(records: Sequence[ImageRecord]) -> float:
    """Return the median square root of the images' areas, from a sample of headers."""
    sample = records[:: max(len(records) // 100, 1)]
    sizes = filter(None, (read_header_size(record.path) for record in sample))
    return statistics.median([math.sqrt(width * height) for width, height in sizes] or [0])


def build_targets(
    records: Sequence[ImageRecord], class_names: Sequence[str], task: Task
) -> npt.NDArray[Any]:
    """Return the `ImageSubset.targets` of `records`. Multi-hot rows omit unknown labels."""
    class_indices = {name: index for index, name in enumerate(class_names)}
    if task != MULTI_LABEL:
        return np.array([class_indices[record.label] for record in records], np.int64)
    targets = np.zeros((len(records), len(class_names)), np.float32)
    for row, record in zip(targets, records, strict=True):
        row[[class_indices[name] for name in record.labels if name in class_indices]] = 1
    return targets


def prepare_dataset(
    dataset: Dataset,
    cache: ImageCache,
    *,
    validation_fraction: float,
    validation_limit: int,
    seed: int,
    parent_record: TrainingRecord | None = None,
) -> PreparedDataset:
    """Split the readable images so that no group or copy lies on both sides.

    Args:
        dataset: The dataset. Its own validation split is used if it has a usable one.
        cache: The decoded `dataset.train + dataset.val`.
        validation_fraction: The fraction to hold out otherwise. With 0 every image trains,
            including those of the dataset's own validation split.
        validation_limit: The most images to hold out, or 0 for no limit.
        seed: The seed of the split.
        parent_record: The images that the starting model trained on, which cannot validate it.
    """
    skipped = _report_unreadable(dataset, cache)
    images, records = _select_usable(dataset, cache)
    labels = dataset.class_names
    index, copy_ids = find_duplicate_groups(records, images.cache, images.cache_indices)
    group_ids = np.array(merge_groups(copy_ids, [record.group for record in records]), np.int64)
    is_seen = np.zeros(len(images), bool)
    if parent_record:
        queries = map(ImageQuery, records, images.image_ids, index.descriptors)
        is_seen = parent_record.find_training_images(list(queries))

    is_train = np.less(images.cache_indices, len(dataset.train)) | (validation_fraction == 0)
    is_val, leak_count = _filter_given_validation(is_train, group_ids, is_seen)
    if validation_fraction and not is_val.any():
        candidates = images.select(np.flatnonzero(is_train))
        is_val[is_train] = select_validation_mask(
            candidates.targets,
            group_ids[is_train].tolist(),
            candidates.image_ids,
            validation_fraction,
            validation_limit,
            seed,
            ineligible=is_seen[is_train],
        )
        is_train &= ~is_val
        is_val, boundary_count = _drop_leaks(is_val, find_boundary_frames(index, is_train, is_val))
        leak_count += boundary_count
    train = images.select(np.flatnonzero(is_train))
    val = images.select(np.flatnonzero(is_val))
    if validation_fraction:
        _check_validation_set(val, labels, is_all_seen=bool(is_seen[is_train].all()))

    record = TrainingRecord(
        frozenset(train.image_ids), frozenset(val.image_ids), index.select(is_train)
    )
    return PreparedDataset(
        labels=labels,
        train=train,
        val=val,
        train_group_ids=group_ids[is_train],
        train_seen_by_parent=is_seen[is_train],
        train_groups=frozenset(records[i].group for i in np.flatnonzero(is_train)) - {""},
        skipped=skipped,
        fingerprint=_compute_fingerprint(dataset, train, val),
        record=parent_record.extend(record) if parent_record else record,
        leaks=leak_count,
    )


def _report_unreadable(dataset: Dataset, cache: ImageCache) -> dict[str, str]:
    """Log and return the unreadable files, and refuse a class that consists mostly of them."""
    records = dataset.train + dataset.val
    skipped = {
        format_relative_name(dataset.root, records[index].path): reason
        for index, reason in cache.errors.items()
    }
    for name, reason in skipped.items():
        logger.warning(f"Skipping {name}: {reason}")
    class_sizes = Counter(label for record in dataset.train for label in record.labels)
    unreadable = [records[index] for index in cache.errors if index < len(dataset.train)]
    for label, count in Counter(label for r in unreadable for label in r.labels).items():
        if count > class_sizes[label] / 2:
            raise DatasetError(
                f"Most of class '{label}' cannot be read: {count:,} of "
                f"{format_count(class_sizes[label], 'photo')}. Replace or remove those files."
            )
    return skipped


def _select_usable(dataset: Dataset, cache: ImageCache) -> tuple[ImageSubset, list[ImageRecord]]:
    """Return the readable images that have a target, and their records."""
    labels = dataset.class_names
    untrained = {label for record in dataset.val for label in record.labels} - set(labels)
    if untrained:
        names = format_list(sorted(untrained))
        logger.warning(f"Ignoring validation classes with no training photos: {names}.")
    usable = {
        index: record
        for index, record in enumerate(dataset.train + dataset.val)
        if index not in cache.errors
        and (dataset.task == MULTI_LABEL or record.label not in untrained)
    }
    records = list(usable.values())
    return ImageSubset(cache, list(usable), build_targets(records, labels, dataset.task)), records


def _filter_given_validation(
    is_train: _Mask, group_ids: npt.NDArray[np.int64], is_seen: _Mask
) -> tuple[_Mask, int]:
    """Return the dataset's own validation images that do not leak, and how many others do."""
    seen_count = int((~is_train & is_seen).sum())
    if seen_count:
        logger.warning(
            f"Ignoring {format_count(seen_count, 'validation photo')} already trained on."
        )
    is_val = ~is_train & ~is_seen
    return _drop_leaks(is_val, is_val & np.isin(group_ids, group_ids[is_train]))


def _drop_leaks(is_val: _Mask, is_leak: _Mask) -> tuple[_Mask, int]:
    leak_count = int(is_leak.sum())
    if leak_count:
        logger.info(format_leak_notice(leak_count, "validation"))
    return is_val & ~is_leak, leak_count


def _check_validation_set(val: ImageSubset, labels: Sequence[str], is_all_seen: bool) -> None:
    """Refuse an empty validation set, and warn of the classes that it lacks."""
    if not len(val):
        reason = "no class has two different photos, or groups, of its own"
        if is_all_seen:
            reason = "the earlier run was trained on them all"
        raise DatasetError(
            f"No photo can be held out to score the model, because {reason}. Add more photos "
            "(20 or more a class is a good start), or set val_share=0 to train without a score."
        )
    scored = val.targets if val.targets.ndim == 1 else np.flatnonzero(val.targets.any(0))
    unscored = [labels[index] for index in np.setdiff1d(np.arange(len(labels)), scored)]
    if unscored:
        logger.warning(
            f"No validation photos, so no validation score, for {format_list(unscored)}."
        )


def _compute_fingerprint(dataset: Dataset, *subsets: ImageSubset) -> str:
    records = dataset.train + dataset.val
    content = [
        [(subset.cache.pixel_digests[i], *records[i].labels) for i in subset.cache_indices]
        for subset in subsets
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:20]
