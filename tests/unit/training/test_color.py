"""Pictures get other colours only where colour does not tell the classes apart."""

import colorsys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tellapart
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import load_image
from tellapart.runs.directory import read_finished_manifest
from tellapart.training.auto_settings import resolution
from tellapart.training.auto_settings.color import find_color_dependent_classes, is_color_invariant
from tellapart.training.auto_settings.probe import sample_class_features
from tellapart.training.auto_settings.resolution import RECOLOR_FRACTION


def shape(sides, hue, rng):
    picture = Image.new("RGB", (96, 96), "gainsboro")
    colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, rng.uniform(0.6, 0.8)))
    circle = (*rng.integers(40, 56, 2).tolist(), int(rng.integers(28, 38)))
    ImageDraw.Draw(picture).regular_polygon(circle, sides, rng.uniform(0, 360), colour)
    return picture


def by_shape(target, rng):
    return shape((3, 4, 20)[target], rng.random(), rng)


def by_colour(target, rng):
    return shape(20, (0, 0.1, 0.3)[target], rng)


def by_nothing(target, rng):
    return shape(20, rng.random(), rng)


@pytest.mark.parametrize(
    ("draw", "count", "incidental"),
    [(by_shape, 16, True), (by_colour, 16, False), (by_nothing, 16, False), (by_shape, 3, False)],
)
def test_color_invariance_of_synthetic_datasets(backend, draw, count, incidental):
    rng, targets = np.random.default_rng(0), np.repeat([0, 1, 2], count)
    photos = [np.asarray(draw(target, rng)) for target in targets]
    samples = ImageSubset(photos, range(len(photos)), targets)
    assert is_color_invariant(backend, sample_class_features(backend, samples, 0), 0) == incidental


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "incidental"), [("cars", True), ("birds", False), ("seedlings", False)]
)
def test_color_invariance_of_real_datasets(backend, shared, name, incidental):
    folders = sorted((shared / name / "train").iterdir())
    classes = [sorted(folder.iterdir())[:16] for folder in folders[:: max(len(folders) // 16, 1)]]
    photos = [load_image(path, 256, "bilinear") for paths in classes for path in paths]
    targets = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    samples = ImageSubset(photos, range(len(photos)), targets)
    assert is_color_invariant(backend, sample_class_features(backend, samples, 0), 0) == incidental


@pytest.mark.slow
def test_two_classes_of_many_that_differ_only_in_colour_are_still_learned(tmp_path):
    rng = np.random.default_rng(0)
    kinds = {"red": (20, 0.0), "orange": (20, 0.07), "triangle": (3, None), "square": (4, None)}
    for split, count in (("train", 40), ("test", 20)):
        for name, (sides, hue) in kinds.items():
            (folder := tmp_path / "photos" / split / name).mkdir(parents=True)
            for number in range(count):
                picture = shape(sides, rng.random() if hue is None else hue, rng)
                picture.save(folder / f"{number}.png")
    options = {
        "size": 64,
        "epochs": 20,
        "folds": 0,
        "recolour": RECOLOR_FRACTION,
        "progress": False,
    }
    model = tellapart.train(tmp_path / "photos", tmp_path / "run", **options)
    assert read_finished_manifest(model.path)["recipe"]["recolour"] == RECOLOR_FRACTION > 0
    assert model.scores.test.top1 >= 0.95


def test_only_colour_dependent_classes_keep_their_colours(backend):
    rng = np.random.default_rng(0)
    kinds = [(3, None), (4, None), (5, None), (6, None), (20, 0.0), (20, 0.07)]
    targets = np.repeat(np.arange(len(kinds)), 16)
    photos = [
        np.asarray(shape(sides, rng.random() if hue is None else hue, rng))
        for sides, hue in (kinds[target] for target in targets)
    ]
    mixed = ImageSubset(photos, range(len(photos)), targets)
    assert {4, 5} <= set(find_color_dependent_classes(backend, mixed, 0))
    by_shape_only = mixed.select(np.flatnonzero(targets < 4))
    assert find_color_dependent_classes(backend, by_shape_only, 0) == ()


@pytest.mark.slow
def test_default_settings_learn_a_class_that_differs_only_in_colour(tmp_path):
    rng = np.random.default_rng(0)
    kinds = {f"{sides}-gon": (sides, None) for sides in (3, 4, 5, 6)}
    kinds |= {"red": (20, 0.0), "orange": (20, 0.04)}
    for split, count in (("train", 24), ("test", 20)):
        for name, (sides, hue) in kinds.items():
            directory = tmp_path / "photos" / split / name
            directory.mkdir(parents=True)
            for index in range(count):
                image = shape(sides, rng.random() if hue is None else hue, rng)
                image.save(directory / f"{index}.png")
    with pytest.MonkeyPatch.context() as patch:
        # As among many such classes.
        patch.setattr(resolution, "is_color_invariant", lambda *_: True)
        model = tellapart.train(tmp_path / "photos", tmp_path / "run", size=64, epochs=15, folds=0)
    assert read_finished_manifest(model.path)["recipe"]["recolour"] == RECOLOR_FRACTION
    assert min(model.scores.test.classes[name].recall for name in ("red", "orange")) >= 0.95
