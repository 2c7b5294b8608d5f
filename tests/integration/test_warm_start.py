"""What `--from` and `evaluate` take from an earlier run: its settings and its training images."""

import shutil

import pytest
from PIL import Image

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.config.parsing import UserConfig
from tellapart.data.training_record import TrainingRecord
from tellapart.runs.directory import read_finished_manifest
from tellapart.utils.files import compute_digest

PARENT = {
    "preset": "fast",
    "settings": {"flip_horizontal": False, "epochs": 4, "sizes": [64], "crop": "bird"},
}


@pytest.fixture(scope="module")
def resaved(photos, tmp_path_factory):
    """The training split, shrunk and recompressed."""
    root = tmp_path_factory.mktemp("resaved")
    for path in photos.glob("train/*/*.jpg"):
        (root / path.parent.name).mkdir(exist_ok=True)
        image = Image.open(path).resize((110, 110), Image.Resampling.LANCZOS)
        image.save(root / path.parent.name / f"copy-{path.stem}.webp", quality=70)
    return root


@pytest.mark.parametrize(
    ("preset", "settings", "expected"),
    [
        (None, {}, {"flip_horizontal": False, "epochs": 4, "sizes": [64]}),
        (None, {"minutes": 2, "size": 96}, {"flip_horizontal": False, "minutes": 2, "size": 96}),
        ("best", {"flip_horizontal": True}, {"flip_horizontal": True, "sizes": [64]}),
    ],
)
def test_explicit_settings_are_inherited_unless_overridden(preset, settings, expected):
    request = UserConfig.from_sources(preset, None, settings, parent=PARENT)
    assert (request.preset, request.settings) == (preset or "fast", expected)


def test_fine_tuning_inherits_settings_and_names_changed_classes(
    model, photos_copy, tmp_path, capsys
):
    shutil.rmtree(photos_copy / "train" / CLASS_NAMES[0])
    write_leaves(photos_copy / "train", {"new": 8}, seed=5)
    child = tellapart.train(photos_copy, tmp_path / "run", from_run=model.path, epochs=0.5)
    manifest = read_finished_manifest(child.path)
    assert (manifest["preset"], manifest["recipe"]["size"]) == ("fast", 128)
    assert manifest["parent"] == {"added_classes": ["new"], "removed_classes": [CLASS_NAMES[0]]}
    assert f"removed since the earlier run: '{CLASS_NAMES[0]}'" in capsys.readouterr().err


def test_evaluate_leaves_out_training_images(model, photos, resaved):
    for data in (photos / "train", resaved):
        scores = model.evaluate(data)
        assert (scores.images, scores.duplicates) == (12, 108)


def test_evaluate_refuses_when_only_training_images_are_given(model, photos, tmp_path):
    record = TrainingRecord.load(model.path)
    for path in photos.glob("train/*/1?.jpg"):
        if record.match_digest(compute_digest(path.read_bytes())):
            (tmp_path / path.parent.name).mkdir(exist_ok=True)
            Image.open(path).save(tmp_path / path.parent.name / f"{path.stem}.png")
    with pytest.raises(TellapartError, match="No photo is left to score"):
        model.evaluate(tmp_path)


@pytest.mark.slow
def test_fine_tuning_on_resaved_copies_validates_on_unseen_images(model, photos, resaved, tmp_path):
    child = tellapart.train(resaved, tmp_path / "run", from_run=model.path, **SMOKE_CONFIG)
    parent_record = TrainingRecord.load(model.path)
    child_record = TrainingRecord.load(child.path)
    originals = [
        photos / "train" / path.parent.name / f"{path.stem.removeprefix('copy-')}.jpg"
        for path in resaved.glob("*/*")
        if compute_digest(path.read_bytes()) in child_record.validation_digests
    ]
    assert {compute_digest(path.read_bytes()) for path in originals} == (
        parent_record.validation_digests
    )
    assert child.evaluate(photos / "train").duplicates == 108


def test_export_is_not_checked_on_resaved_training_images(model, resaved, tmp_path):
    assert model.export("onnx", output=tmp_path, data=resaved).images == 12
