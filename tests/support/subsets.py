import numpy as np

from tellapart.data.preparation import ImageSubset
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf


def make_leaf_subset(seed, images_per_class=12):
    rng = np.random.default_rng(seed)
    photos = [
        np.asarray(draw_leaf(kind, rng).resize((112, 112)))
        for kind in LEAF_CLASSES[:3] * images_per_class
    ]
    return ImageSubset(photos, range(len(photos)), np.arange(len(photos)) % 3)
