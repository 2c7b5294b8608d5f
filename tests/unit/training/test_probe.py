import numpy as np
import pytest
from PIL import Image, ImageDraw

from tellapart.data.preparation import ImageSubset
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf
from tellapart.training.auto_settings.probe import is_vertical_flip_invariant, sample_class_features


def leaf(target, rng):
    return draw_leaf(LEAF_CLASSES[target], rng)


def arrow(target, rng):
    """Class 0 points up and class 1 down, so the set as a whole has no up."""
    picture, (x, y) = Image.new("RGB", (160, 160), "white"), rng.integers(60, 100, 2).tolist()
    reach = int(rng.integers(30, 55)) * (1 if target else -1)
    ImageDraw.Draw(picture).polygon(
        [(x, y + reach), (x - 40, y - reach), (x + 40, y - reach)], "red"
    )
    return picture


@pytest.mark.parametrize(
    ("draw", "count", "no_up"), [(leaf, 16, True), (arrow, 16, False), (leaf, 3, False)]
)
def test_vertical_flip_is_enabled_only_for_unoriented_images(backend, draw, count, no_up):
    rng, targets = np.random.default_rng(0), np.repeat([0, 1], count)
    photos = [np.asarray(draw(target, rng)) for target in targets]
    samples = ImageSubset(photos, range(len(photos)), targets)
    assert is_vertical_flip_invariant(backend, sample_class_features(backend, samples, 0)) == no_up
