"""Every format makes the run's decisions, with stored thresholds and for multi-label models."""

import csv
import itertools
import json

import numpy as np
import pytest

import tellapart
from support.coreml import CoreMlInterpreter
from support.datasets import CLASS_NAMES
from support.exports import classify_with_mediapipe, copy_run_with_rule, load_test_images
from support.runs import SMOKE_CONFIG
from tellapart.export.formats import PRECISIONS
from tellapart.inference.predictor import open_predictor
from tellapart.tasks import DecisionRule


def read_decisions(path, images, is_multi_label):
    """Return each image's set of labels, as an app that ignores Tellapart's metadata sees it."""
    if path.suffix == ".tflite":
        results = classify_with_mediapipe(path, images)
        count = None if is_multi_label else 1
        return [{category.category_name for category in result[:count]} for result in results]
    outputs = map(CoreMlInterpreter(path).run_model, images)
    if is_multi_label:
        return [{k for k, score in o["classLabel_probs"].items() if score > 0} for o in outputs]
    return [{output["classLabel"]} for output in outputs]


@pytest.mark.parametrize(
    "export_format", ["tflite", pytest.param("coreml", marks=pytest.mark.slow)]
)
def test_top_category_follows_stored_threshold(model, photos, tmp_path, export_format):
    predictor = open_predictor(model.path)
    images = load_test_images(model.path, photos, f"test/{CLASS_NAMES[0]}/*")
    images = [pixels for pixels in images if predictor.run_model(pixels)["unknown"] < 0.4]
    # A threshold in the middle of another class's probabilities, which flips about half of them.
    probabilities = np.sort([predictor.run_model(pixels)["probabilities"][1] for pixels in images])
    middle = len(images) // 2
    rule = DecisionRule(thresholds=(None, probabilities[middle - 1 : middle + 1].mean(), None))
    calibrated = copy_run_with_rule(model, rule, tmp_path / "run")
    expected = [result.label for result in calibrated.predict(images)]
    assert set(CLASS_NAMES[:2]) <= set(expected)

    exported = calibrated.export(export_format, "float", data=photos)

    assert exported.agreement == 1
    assert read_decisions(exported.path, images, False) == [{label} for label in expected]
    if exported.verified:
        assert [result.label for result in tellapart.load(exported).predict(images)] == expected


@pytest.fixture(scope="module")
def multi_label_model(photos, tmp_path_factory):
    """A run whose three classes of leaves have the labels [], [a] and [a, b]."""
    directory = tmp_path_factory.mktemp("multi-label")
    labels = dict(zip(CLASS_NAMES, ([], ["a"], ["a", "b"]), strict=True))
    with (directory / "labels.csv").open("w", newline="") as file:
        rows = [(path, json.dumps(labels[path.parent.name])) for path in photos.glob("train/*/*")]
        csv.writer(file).writerows([("file", "labels"), *sorted(rows)])
    config = SMOKE_CONFIG | {"model": "mobilenetv3_small_100", "epochs": 8, "size": 96}
    return tellapart.train(directory / "labels.csv", directory / "run", **config)


def predict_label_sets(model, images):
    return [{*r.labels, *(["unknown"] if r.unknown else [])} for r in model.predict(images)]


@pytest.mark.parametrize(
    ("export_format", "precision"),
    [
        pytest.param(*pair, marks=() if pair == ("tflite", "float") else pytest.mark.slow)
        for pair in itertools.product(["tflite", "onnx", "coreml"], PRECISIONS)
    ],
)
def test_multi_label_export_gives_run_labels(multi_label_model, photos, export_format, precision):
    images = load_test_images(multi_label_model.path, photos, "test/*/[0-3].jpg")
    expected = predict_label_sets(multi_label_model, images)
    assert all(labels in expected for labels in (set(), {"a"}, {"a", "b"}))

    exported = multi_label_model.export(export_format, precision)

    assert exported.top1 is None
    assert exported.run_micro_f1 > 0.8
    if export_format == "onnx":
        actual = predict_label_sets(tellapart.load(exported), images)
    else:
        actual = read_decisions(exported.path, images, True)
    mismatch_count = sum(a != b for a, b in zip(actual, expected, strict=True))
    assert mismatch_count <= {"float": 0, "int8-weights": 1, "int8": 2}[precision]


def test_multi_label_tflite_keeps_every_output(multi_label_model, photos):
    exported = multi_label_model.export("tflite", "float", all_outputs=True)
    (pixels,) = load_test_images(multi_label_model.path, photos, f"test/{CLASS_NAMES[2]}/0.jpg")
    actual = open_predictor(exported.path).run_model(pixels)
    expected = open_predictor(multi_label_model.path).run_model(pixels)
    assert actual.keys() == expected.keys() == {"probabilities", "unknown", "heatmap", "embedding"}
    for name, values in expected.items():
        assert actual[name] == pytest.approx(values, abs=2e-3), name
