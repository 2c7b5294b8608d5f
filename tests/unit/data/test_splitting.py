import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellapart.data.splitting import assign_folds, select_validation_mask

LABEL_FREQUENCIES = [0.5, 0.3, 0.1, 0.03]


def make_image_ids(count):
    return [f"{index * 2654435761 % 2**32:016x}" for index in range(count)]


def make_targets(class_sizes):
    return np.repeat(np.arange(len(class_sizes)), class_sizes)


def make_multi_hot_targets(count):
    return (np.random.default_rng(0).random((count, 4)) < LABEL_FREQUENCIES).astype(np.float32)


def select_mask(targets, group_ids=None, fraction=0.1, limit=0, seed=0, **options):
    targets = np.asarray(targets)
    group_ids = range(len(targets)) if group_ids is None else group_ids
    image_ids = make_image_ids(len(targets))
    return select_validation_mask(targets, group_ids, image_ids, fraction, limit, seed, **options)


def compute_folds(targets, group_ids=None, fold_count=5):
    targets = np.asarray(targets)
    group_ids = range(len(targets)) if group_ids is None else group_ids
    return assign_folds(targets, group_ids, make_image_ids(len(targets)), fold_count, seed=0)


def count_held_out(class_sizes, fraction=0.1):
    targets = make_targets(class_sizes)
    mask = select_mask(targets, fraction=fraction, limit=500)
    return np.bincount(targets[mask], minlength=len(class_sizes)).tolist()


def test_validation_takes_the_fraction_of_each_class():
    assert count_held_out([100, 300, 600]) == [10, 30, 60]
    assert count_held_out([100, 300, 600], fraction=0) == [0, 0, 0]


def test_validation_exceeds_the_limit_only_to_cover_every_class():
    assert count_held_out([5000, 15000]) == [125, 375]
    assert count_held_out([30] * 700) == [1] * 700


def test_validation_depends_on_the_seed():
    first, repeated, other = (select_mask(make_targets([50, 50]), seed=s) for s in (1, 1, 2))
    assert first.tolist() == repeated.tolist() != other.tolist()


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8), st.floats(0.01, 0.5))
def test_every_class_trains_and_validates_if_it_has_two_images(class_sizes, fraction):
    for size, count in zip(class_sizes, count_held_out(class_sizes, fraction), strict=True):
        assert min(size - 1, 1) <= count < size


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12)), min_size=1, max_size=60))
def test_groups_stay_whole_in_the_validation_split_and_the_folds(images):
    targets, group_ids = np.array(images).T
    mask = select_mask(targets, group_ids, fraction=0.3)
    assert not set(group_ids[mask]) & set(group_ids[~mask])
    assert set(targets[~mask]) == set(targets)
    folds = compute_folds(targets, group_ids)
    assert len(set(zip(group_ids, folds, strict=True))) == len(set(group_ids))
    assert len(set(folds)) == min(5, len(set(group_ids)))


def test_group_with_an_ineligible_image_trains():
    indices = np.arange(100)
    ineligible = (indices % 2 == 0) & (indices < 90)
    mask = select_mask(indices * 0, indices // 2, ineligible=ineligible)
    assert np.flatnonzero(mask).tolist() == list(range(90, 100))


def test_large_group_is_not_held_out():
    group_ids = [(n // 100, n % 100 < 90) for n in range(200)]
    for seed in range(10):
        assert select_mask(make_targets([100, 100]), group_ids, 0.15, seed=seed).sum() == 20


def test_groups_that_span_classes_leave_no_class_unscored():
    targets = np.arange(270) % 9
    group_ids = [(n // 27, (n + n // 27) % 9 // 3) for n in range(270)]
    assert len(set(targets[select_mask(targets, group_ids, 0.05)])) == 9


def test_rare_classes_in_large_groups_do_not_hold_out_most_of_the_common_ones():
    images = [(target, site) for site in range(10) for target in (0, 1) * 100]
    images += [(2 + site // 2, site) for site in range(8) for _ in range(10)]
    for seed in range(5):
        mask = select_mask(*np.array(images).T, limit=500, seed=seed)
        assert 200 <= mask.sum() <= len(images) / 4


def test_folds_are_balanced_within_each_class():
    folds = compute_folds(make_targets([12, 6]), np.arange(18) // 2, fold_count=3)
    assert folds[::2].tolist() == folds[1::2].tolist()
    assert np.bincount(folds[:12]).tolist() == [4, 4, 4]
    assert np.bincount(folds[12:]).tolist() == [2, 2, 2]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8))
def test_fold_sizes_of_a_class_differ_by_at_most_one(class_sizes):
    targets = make_targets(class_sizes)
    folds = compute_folds(targets)
    for target in range(len(class_sizes)):
        assert np.ptp(np.bincount(folds[targets == target], minlength=5)) <= 1


def test_multi_label_splits_are_stratified_over_labels_and_unlabeled_images():
    targets = make_multi_hot_targets(2000)
    strata = np.column_stack([targets, ~targets.any(1)])
    group_ids = np.arange(2000) // 2
    mask = select_mask(targets, group_ids, fraction=0.2)
    assert mask[::2].tolist() == mask[1::2].tolist()
    assert strata[mask].sum(0) / strata.sum(0) == pytest.approx(0.2, abs=0.03)
    folds = compute_folds(targets, group_ids)
    for fold in range(5):
        assert strata[folds == fold].sum(0) / strata.sum(0) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("targets", [np.arange(1020) % 7, make_multi_hot_targets(1020)])
@pytest.mark.parametrize(("split", "max_moved_count"), [(select_mask, 10), (compute_folds, 50)])
def test_adding_images_moves_few_of_the_others(targets, split, max_moved_count):
    # A redrawn split would move about 180 of the 1,000, and redrawn folds about 800.
    assert (split(targets)[:1000] != split(targets[:1000])).sum() <= max_moved_count


def test_splits_do_not_depend_on_the_order_of_the_images():
    targets = np.arange(200) % 3
    image_ids = make_image_ids(200)
    forward = (targets, np.arange(200) // 2, image_ids)
    backward = (targets[::-1], np.arange(200) // 2, image_ids[::-1])
    assert (assign_folds(*forward, 4, 0) == assign_folds(*backward, 4, 0)[::-1]).all()
    mask = select_validation_mask(*forward, 0.2, 0, 0)
    assert (mask == select_validation_mask(*backward, 0.2, 0, 0)[::-1]).all()
