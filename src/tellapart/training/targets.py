"""Conversions of targets, which are class indices `[N]` or multi-hot rows `[N, classes]`."""

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.data.preparation import ImageSubset

Targets = npt.NDArray[Any]

NO_CLASS = -1


def is_multi_label(targets: Targets) -> bool:
    return targets.ndim == 2


def get_primary_classes(targets: Targets) -> npt.NDArray[np.int64]:
    """Return one class for each image: its rarest, or NO_CLASS if it has none."""
    if not is_multi_label(targets):
        return targets
    rarest = np.where(targets > 0, targets.sum(0), np.inf).argmin(1)
    return np.where(targets.any(1), rarest, NO_CLASS)


def reduce_to_single_label(samples: ImageSubset) -> ImageSubset:
    """Return the images that have a class, each with its rarest one, for per-class statistics."""
    primary_classes = get_primary_classes(samples.targets)
    single_label = replace(samples, targets=primary_classes)
    return single_label.select(np.flatnonzero(primary_classes != NO_CLASS))


def has_any_class(targets: Targets, class_indices: tuple[int, ...]) -> npt.NDArray[np.bool_]:
    """Return which images have one of `class_indices`."""
    if not is_multi_label(targets):
        return np.isin(targets, class_indices)
    return np.asarray(targets[:, np.isin(np.arange(targets.shape[1]), class_indices)].any(1))


def count_images_per_class(targets: Targets, class_count: int) -> npt.NDArray[np.int64]:
    if is_multi_label(targets):
        return np.asarray(np.count_nonzero(targets, axis=0))
    return np.bincount(targets, minlength=class_count)
