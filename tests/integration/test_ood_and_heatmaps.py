"""The `unknown` flag, and explanations."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

import tellapart
from support.cli import run_cli
from support.datasets import CLASS_NAMES
from tellapart import TellapartError


def make_ood_images(photos):
    rng = np.random.default_rng(0)
    own = [Image.open(path) for path in sorted(photos.glob("test/*/0.jpg"))]
    return [
        *(Image.new("RGB", (90, 90), colour) for colour in ("black", "white", "olive")),
        *(rng.integers(0, 255, shape, np.uint8) for shape in ((128, 128), (9, 9, 3))),
        *(photo.filter(ImageFilter.GaussianBlur(10)) for photo in own),
    ]


@pytest.mark.slow
def test_out_of_distribution_images_are_flagged_and_test_images_are_not(model, photos, tmp_path):
    for path in (model.path, model.export("tflite", "int8", tmp_path, all_outputs=True)):
        loaded = tellapart.load(path)
        assert [result.unknown for result in loaded.predict(make_ood_images(photos))] == [True] * 8
        assert loaded.evaluate(photos).unknown <= 0.1


def test_the_command_shows_the_flag_beside_the_guess(model, tmp_path):
    Image.new("RGB", (90, 90), "blue").save(tmp_path / "a.png")
    table, text = (
        run_cli("predict", model.path, tmp_path, "--format", f) for f in ("table", "csv")
    )
    assert table.stdout.splitlines()[1].split()[0] in CLASS_NAMES
    assert "(unknown" in table.stdout
    assert text.stdout.endswith(",,true\n")


def test_explain_saves_each_photo_without_torch(model, photos, tmp_path):
    words = ["predict", model.path, photos / "test", "--explain", tmp_path, "--format", "jsonl"]
    (first,) = model.predict(photos / "train" / CLASS_NAMES[0] / "0.jpg", explain=tmp_path)
    result = run_cli(*words, PYTHONPROFILEIMPORTTIME="1")
    assert " torch\n" not in result.stderr
    saved = [json.loads(line)["explanation"] for line in result.stdout.splitlines()]
    assert sorted([*saved, first.explanation]) == sorted(map(str, tmp_path.glob("*.jpg")))
    assert len(saved) == 30
    assert Image.open(saved[0]).size == (640, 640)


def test_explain_never_writes_among_photos(model, photos, tmp_path):
    folder = photos / "test" / CLASS_NAMES[0]
    with pytest.raises(TellapartError, match="Choose another --explain"):
        model.predict(folder, explain=folder)
    model.predict(folder / "0.jpg", explain=tmp_path / "why")
    assert model.predict(tmp_path) == []
