"""The one-output TFLite file, in MediaPipe and in LiteRT."""

import json
import zipfile

import numpy as np
import pytest

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.exports import (
    classify_with_mediapipe,
    create_unfamiliar_images,
    get_top_category,
)
from support.paths import RUN_FIXTURES
from support.runs import SMOKE_CONFIG
from tellapart.export.formats import PRECISIONS
from tellapart.imaging.decoding import (
    load_image,
)
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import MODEL_FILE
from tellapart.runs.manifest import RUN_FORMAT


def get_top_categories(path, images):
    return [categories[0] for categories in classify_with_mediapipe(path, images)]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_top_category_is_unknown_when_run_flags(model, export_model, photos, precision):
    original = Predictor(model.path / MODEL_FILE)
    test_images = [original.preprocess_image(path) for path in sorted(photos.glob("test/*/*"))]
    # Quantization may move an image across the threshold, so take those far below it.
    known_images = [pixels for pixels in test_images if original.run_model(pixels)["unknown"] < 0.2]
    assert len(known_images) >= 15
    inputs = create_unfamiliar_images() + known_images
    expected = model.predict(inputs)
    assert [result.unknown for result in expected] == [True] * 3 + [False] * len(known_images)
    path = export_model("tflite", precision).path
    categories = [category.category_name for category in get_top_categories(path, inputs)]
    assert categories == [get_top_category(result) for result in expected]
    loaded = tellapart.load(path)
    assert loaded.labels == CLASS_NAMES
    assert [result.unknown for result in loaded.predict(inputs)] == [r.unknown for r in expected]


def test_flagged_image_keeps_its_probabilities(model, export_model):
    original = Predictor(model.path / MODEL_FILE)
    converted = Predictor(export_model("tflite", "float").path)
    assert converted.outputs == ["probabilities", "unknown"]
    for pixels in create_unfamiliar_images():
        expected = original.run_model(pixels)
        for name, values in converted.run_model(pixels).items():
            assert values == pytest.approx(expected[name], abs=1e-3)


@pytest.mark.parametrize(("version", "extra_labels"), [(1, []), (2, ["unknown"])])
def test_tflite_from_older_run_has_current_format(version, extra_labels, photos, tmp_path):
    older = tellapart.load(RUN_FIXTURES / str(version))
    path = older.export("tflite", "float", tmp_path, data=photos).path
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("tellapart.json"))["tellapart_format"] == str(RUN_FORMAT)
        assert archive.read("labels.txt").decode().splitlines() == older.labels + extra_labels


@pytest.mark.parametrize("precision", PRECISIONS)
def test_mediapipe_labels_match_predict(export_model, photos, precision):
    model = tellapart.load(export_model("tflite", precision))
    images = [load_image(path, 128, "bilinear") for path in sorted(photos.glob("test/*/*"))]
    predictions = model.predict(images)
    categories = get_top_categories(model.path, images)
    assert {result.label for result in predictions} == set(CLASS_NAMES)
    assert [category.category_name for category in categories] == list(
        map(get_top_category, predictions)
    )
    for category, result in zip(categories, predictions, strict=True):
        if not result.unknown:
            assert category.score == pytest.approx(result.confidence, abs=0.03)


@pytest.mark.slow
def test_special_labels_keep_their_indices(tmp_path):
    names = ["007", "Unknown", "two\nlines", "玉米 é"]
    data = write_leaves(tmp_path / "data", dict.fromkeys(names, 12))
    exported = tellapart.train(data, tmp_path / "run", **SMOKE_CONFIG | {"epochs": 8}).export(
        "tflite", "float"
    )
    model = tellapart.load(exported)
    images = [load_image(path, 64, "bilinear") for path in sorted(data.glob("*/*"))]
    images.append(np.zeros((64, 64, 3), np.uint8))
    predictions = [
        get_top_category(r, "_unknown").replace("\n", "\\n") for r in model.predict(images)
    ]
    assert model.labels == names
    assert {names[-1], "Unknown", "_unknown"} <= set(predictions)
    assert [
        category.category_name for category in get_top_categories(exported.path, images)
    ] == predictions
