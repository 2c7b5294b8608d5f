import numpy as np
import pytest
from PIL import Image, ImageDraw

import tellapart
from tellapart.data.preparation import ImageSubset
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf
from tellapart.runs.directory import read_finished_manifest
from tellapart.training.auto_settings.mirror_classes import (
    HORIZONTAL,
    VERTICAL,
    find_mirror_classes,
)

ARROW = np.array([-1 - 0.15j, 0.3 - 0.15j, 0.3 - 0.5j, 1, 0.3 + 0.5j, 0.3 + 0.15j, -1 + 0.15j])


def draw_arrow(degrees, rng):
    image = Image.new("RGB", (128, 128), tuple(rng.integers(120, 255, 3).tolist()))
    length = rng.uniform(28, 52)
    rotation = np.exp(1j * np.radians(degrees + rng.uniform(-15, 15)))
    points = ARROW * length * rotation + complex(*rng.uniform(length, 128 - length, 2))
    colour = tuple(rng.integers(0, 120, 3).tolist())
    ImageDraw.Draw(image).polygon([(point.real, point.imag) for point in points], colour)
    return image


@pytest.mark.parametrize(
    ("angles", "axes", "expected"),
    [
        ((0, 180), HORIZONTAL, {6, 7}),
        ((0, 180), VERTICAL, set()),
        ((90, 270), VERTICAL, {6, 7}),
        ((90, 270), HORIZONTAL, set()),
    ],
)
def test_only_mirrored_classes_are_found_among_others(backend, angles, axes, expected):
    rng = np.random.default_rng(0)
    images = [draw_leaf(kind, rng).resize((128, 128)) for kind in LEAF_CLASSES for _ in range(12)]
    images += [draw_arrow(degrees, rng) for degrees in angles for _ in range(12)]
    samples = ImageSubset(list(map(np.asarray, images)), range(96), np.repeat(np.arange(8), 12))
    assert find_mirror_classes(backend, samples, [axes], seed=0) == expected


@pytest.mark.slow
def test_default_flips_leave_left_and_right_arrows_learnable(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 60), ("test", 20)):
        for name, degrees in (("left", 180), ("right", 0)):
            directory = tmp_path / "arrows" / split / name
            directory.mkdir(parents=True)
            for index in range(count):
                draw_arrow(degrees, rng).save(directory / f"{index}.png")
    options = {"preset": "fast", "size": 96, "epochs": 15, "folds": 0, "progress": False}
    model = tellapart.train(tmp_path / "arrows", tmp_path / "run", **options)
    assert read_finished_manifest(model.path)["recipe"]["flip_horizontal"] is False
    assert model.scores.test.top1 >= 0.95
