import numpy as np

from tellapart.data.preparation import ImageSubset
from tellapart.training.targets import (
    count_images_per_class,
    has_any_class,
    reduce_to_single_label,
)

MULTI_HOT = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 0, 1], [0, 0, 1]], np.float32)


def test_each_multi_label_image_is_reduced_to_its_rarest_class():
    reduced = reduce_to_single_label(ImageSubset(None, [10, 11, 12, 13, 14], MULTI_HOT))
    assert reduced.cache_indices == [10, 11, 13, 14]
    assert reduced.targets.tolist() == [1, 0, 2, 2]


def test_membership_and_counts_use_every_label():
    assert has_any_class(MULTI_HOT, (0,)).tolist() == [True, True, False, True, False]
    assert not has_any_class(MULTI_HOT, ()).any()
    assert count_images_per_class(MULTI_HOT, 3).tolist() == [3, 1, 2]
    assert count_images_per_class(np.array([0, 0, 1]), 3).tolist() == [2, 1, 0]
