"""Each augmentation does what its setting says."""

import numpy as np
import pytest
import torch

from support.configs import split_config
from tellapart.backends.distributed import SINGLE_PROCESS, DistributedContext
from tellapart.config.schema import StageConfig, TrainConfig
from tellapart.data.preparation import ImageSubset
from tellapart.training.loader import TrainLoader

SIZE = 64
# Red holds each pixel's column and green its row, so a view says where it came from.
COLUMN, ROW = np.meshgrid(np.arange(SIZE) * 4, np.arange(SIZE) * 4)
RAMP = np.stack([COLUMN, ROW, np.full_like(ROW, 100)], axis=2).astype(np.uint8)


def sample_batch(
    photos=(RAMP,) * 200, epoch=1, device=None, distributed=SINGLE_PROCESS, **settings
):
    samples = ImageSubset(photos, range(len(photos)), np.arange(len(photos)))
    config = split_config(TrainConfig((StageConfig(1),), batch=4096, **settings)).fit
    return next(TrainLoader(samples, config, distributed, device).iter_epoch(epoch, [SIZE]))


def estimate_affine_maps(**settings):
    """For each view, the photo's position at the middle and its slopes along x and y."""
    views = sample_batch(**settings).pixels[..., :2].astype(float) / 4
    along_x, along_y = views[:, 32, 44] - views[:, 32, 20], views[:, 44, 32] - views[:, 20, 32]
    return views[:, 31:33, 31:33].mean((1, 2)) - 31.5, along_x / 24, along_y / 24


def assert_spans(values, low, high):
    slack = 0.08 * (high - low)
    assert (values.min(), values.max()) == pytest.approx((low, high), abs=slack)


def test_default_augmentation_is_the_identity():
    assert (sample_batch().pixels == RAMP).all()


def test_each_epoch_has_its_own_repeatable_order():
    first = sample_batch(epoch=1).indices
    assert sorted(first) == list(range(200))
    assert (first == sample_batch(epoch=1).indices).all()
    assert (first != sample_batch(epoch=2).indices).any()


def test_geometry():
    _, x, y = estimate_affine_maps(rotation=20)
    assert_spans(np.degrees(np.arctan2(x[:, 1], x[:, 0])), -20, 20)
    _, x, y = estimate_affine_maps(shear=15)
    assert_spans(np.degrees(np.arctan2(y[:, 0], y[:, 1])), -15, 15)
    assert (x[:, 1] == 0).all()
    assert_spans(estimate_affine_maps(shift=0.2)[0] / SIZE, -0.2, 0.2)
    assert_spans(estimate_affine_maps(zoom=0.3)[1][:, 0], 0.7, 1.3)
    middle, x, y = estimate_affine_maps(min_area=0.4)
    assert_spans(x[:, 0] * y[:, 1], 0.4, 1)
    assert (np.abs(middle[:, 0]) + x[:, 0] * SIZE / 2 < SIZE / 2 + 0.5).all()


@pytest.mark.parametrize(("setting", "axis"), [("flip_horizontal", 1), ("flip_vertical", 0)])
def test_flips(setting, axis):
    views = sample_batch(**{setting: True}).pixels
    same, flipped = ((views == photo).all((1, 2, 3)) for photo in (RAMP, np.flip(RAMP, axis)))
    assert (same ^ flipped).all()
    assert 70 < flipped.sum() < 130


def test_colour():
    def colours(rgb, **settings):
        photo = np.full((SIZE, SIZE, 3), rgb, np.uint8)
        return sample_batch([photo] * 200, **settings).pixels[:, 0, 0].astype(float)

    assert_spans(colours(100, brightness=0.5), 50, 150)
    assert_spans(colours(188, contrast=0.5), 158, 218)
    assert (colours(100, hue=0.5, saturation=0.9) == 100).all()
    paler = colours((150, 110, 110), saturation=0.5)
    assert_spans(paler[:, 0] - paler[:, 1], 20, 60)
    assert set(colours((150, 110, 110), hue=0.5).argmax(1)) == {0, 1, 2}
    assert set(colours((150, 110, 110), hue=0.05).argmax(1)) == {0}
    assert (colours(100, recolour=1) == 100).all()
    recoloured = colours((150, 110, 110), recolour=0.75)
    assert (recoloured == (150, 110, 110)).all(1).sum() == 50
    assert set(recoloured.argmax(1)) == {0, 1, 2}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ("halves", [(0, 0, 1, 2), (1, 0, 2, 2), (0, 0, 2, 1), (0, 1, 2, 2)]),
        ("quarters", [(0, 0, 1, 1), (1, 0, 2, 1), (0, 1, 1, 2), (1, 1, 2, 2)]),
    ],
)
def test_parts_are_added_to_the_whole(parts, expected):
    views = sample_batch([RAMP], parts=parts).pixels
    corners = np.concatenate([views[:, 0, 0, :2], views[:, -1, -1, :2]], axis=1)
    assert sorted(map(tuple, np.round(corners / 128))) == sorted([(0, 0, 2, 2), *expected])


def test_mixup_blends_pixels_and_labels_alike():
    batch = sample_batch(
        [np.full((SIZE, SIZE, 3), shade, np.uint8) for shade in range(200)], mixup=0.2
    )
    blended = batch.params.mixup_lambda * batch.indices + (1 - batch.params.mixup_lambda) * np.roll(
        batch.indices, 1
    )
    assert batch.pixels[:, 0, 0, 0] == pytest.approx(blended, abs=0.51)
    assert 0.2 < (batch.params.mixup_lambda < 0.9).mean() < 0.45  # a third, under Beta(0.2, 0.2)


def test_noise_reaches_an_eighth_of_the_pictures_and_keeps_their_brightness():
    pictures = sample_batch(np.full((32, 64, 64, 3), 100, np.uint8), noise=12).pixels
    spreads = pictures.std((1, 2, 3))
    assert np.count_nonzero(spreads) in (3, 4)
    assert 3 < spreads.max() < 12.5
    assert pictures.mean((1, 2, 3)) == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mixup": 1, "parts": "halves"},
        {"rotation": 40, "shift": 0.3, "min_area": 0.3, "hue": 0.2, "contrast": 0.5},
    ],
)
def test_torch_augmenter_matches_opencv_augmenter(settings):
    photos = [np.roll(RAMP // 2 + shade, shade, axis=2) for shade in range(40)]
    reference, actual = (
        sample_batch(photos, device=d, **settings).pixels for d in (None, torch.device("cpu"))
    )
    assert np.abs(actual.numpy().astype(int) - reference).max() <= 2


def test_torch_augmenter_noise_has_the_same_std():
    grey = np.full((32, 64, 64, 3), 100, np.uint8)
    reference, actual = (
        sample_batch(grey, device=d, noise=12).pixels for d in (None, torch.device("cpu"))
    )
    assert actual.numpy().std((1, 2, 3)) == pytest.approx(reference.std((1, 2, 3)), abs=0.3)


def test_ranks_partition_a_batch_with_different_augmentations():
    shares = [
        sample_batch(distributed=DistributedContext(rank, 2), rotation=20) for rank in range(2)
    ]
    assert sorted([*shares[0].indices, *shares[1].indices]) == list(range(200))
    assert not np.allclose(shares[0].params.affine_matrices, shares[1].params.affine_matrices)


def test_protected_classes_are_neither_flipped_nor_recoloured():
    protected = tuple(range(100))
    settings = {"keep_orientation": protected, "keep_colour": protected, "recolour": 1}
    batch = sample_batch(flip_horizontal=True, flip_vertical=True, **settings)
    is_unchanged = (batch.pixels == RAMP).all((1, 2, 3))
    assert (is_unchanged == (batch.indices < 100)).all()


def test_image_mixed_with_a_protected_class_is_not_flipped():
    batch = sample_batch(flip_horizontal=True, mixup=5, keep_orientation=tuple(range(100)))
    shows_protected = (batch.indices < 100) | (np.roll(batch.indices, 1) < 100)
    is_flipped = batch.params.affine_matrices[:, 0, 0] < 0
    assert not is_flipped[shows_protected].any()
    assert is_flipped[~shows_protected].any()
