from PIL import Image

import tellapart
from support.copies import TRANSFORMS
from support.datasets import CLASS_NAMES, write_leaves
from support.runs import SMOKE_CONFIG


def test_given_splits_are_scored_without_copies_of_training_images(photos_copy, tmp_path, capsys):
    write_leaves(photos_copy / "val", dict.fromkeys(CLASS_NAMES, 4), seed=2)
    copies = {"val": ["resized", "resaved"], "test": ["resized", "resaved", "burst", "mirrored"]}
    originals = iter(sorted(photos_copy.glob(f"train/{CLASS_NAMES[0]}/*.jpg")))
    for split, transform_names in copies.items():
        for name, path in zip(transform_names, originals, strict=False):
            copy = TRANSFORMS[name](Image.open(path))
            copy.save(photos_copy / split / CLASS_NAMES[0] / f"{name}.jpg")
    model = tellapart.train(photos_copy, tmp_path / "run", **SMOKE_CONFIG)
    assert (model.scores.validation.images, model.scores.validation.duplicates) == (12, 2)
    assert (model.scores.test.images, model.scores.test.duplicates) == (30, 4)
    assert "leaves out 4 test photos" in capsys.readouterr().err
    assert model.evaluate(photos_copy / "test").duplicates == 4
