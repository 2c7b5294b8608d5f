"""Runs and exported files of every released format still open, whole.

Each fixture was written by the release that it is named for, from random weights and synthetic
leaves. The archives hold MobileNetV3-Large runs with 8 live channels a layer, so they compress.
The JSON file beside each fixture holds that release's outputs for leaf.jpg.
"""

import json
import tarfile

import numpy as np
import pytest
import torch

import tellapart
from support.datasets import CLASS_NAMES
from support.paths import RUN_FIXTURES
from support.runs import SMOKE_CONFIG
from tellapart.inference.predictor import Predictor
from tellapart.models.weights import load_deployment_model
from tellapart.runs.directory import MODEL_FILE, read_finished_manifest

FORMATS = RUN_FIXTURES
ARCHIVES = ["2-plain", "2-crop-auto", "2-crop-boxes"]


def extract_run(name, directory):
    with tarfile.open(FORMATS / f"{name}.tar.xz") as archive:
        archive.extractall(directory / name, filter="data")
    return directory / name


def run_on_leaf(model_path):
    classifier = Predictor(model_path)
    return classifier.run_model(classifier.preprocess_image(FORMATS / "leaf.jpg"))


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_early_run_predicts_exports_and_fine_tunes(version, photos, tmp_path):
    directory = FORMATS / str(version)
    expected = json.loads((FORMATS / f"{version}.json").read_text())
    for path in (directory, directory / MODEL_FILE):
        (result,) = tellapart.load(path).predict(FORMATS / "leaf.jpg")
        assert dict(result.top) == pytest.approx(expected, abs=0.01)
    model = tellapart.load(directory)
    assert model.scores.validation.images == 12
    exported = model.export("tflite", "int8", tmp_path / "m.tflite", data=photos)
    (result,) = tellapart.load(exported).predict(FORMATS / "leaf.jpg")
    assert dict(result.top) == pytest.approx(expected, abs=0.03)
    fine_tuned = tellapart.train(photos, tmp_path / "run", from_run=directory, **SMOKE_CONFIG)
    assert fine_tuned.labels == sorted(expected)


@pytest.mark.parametrize("name", ARCHIVES)
def test_released_files_give_their_recorded_outputs(name, tmp_path):
    directory = extract_run(name, tmp_path)
    assert read_finished_manifest(directory)["versions"]["tellapart"] == "0.2.0"
    for file_name, expected in json.loads((FORMATS / f"{name}.json").read_text()).items():
        outputs = run_on_leaf(directory / file_name)
        for output_name, values in expected.items():
            assert outputs[output_name] == pytest.approx(values, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHIVES)
def test_released_run_evaluates_exports_and_fine_tunes(name, photos, tmp_path):
    directory = extract_run(name, tmp_path)
    expected = run_on_leaf(directory / MODEL_FILE)
    model = tellapart.load(directory)
    assert model.evaluate(photos).images == 30
    exported = run_on_leaf(model.export("tflite", "float", data=photos).path)
    assert exported["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)

    fine_tuned = tellapart.train(photos, tmp_path / "run", from_run=directory, **SMOKE_CONFIG)
    assert fine_tuned.labels == CLASS_NAMES
    outputs = run_on_leaf(fine_tuned.path / MODEL_FILE)
    assert outputs.keys() == {*expected, "embedding"}
    if "box" in expected:
        assert outputs["box"] == pytest.approx(expected["box"], abs=0.01)


@pytest.mark.parametrize("name", ["1", "2", *ARCHIVES])
def test_deployment_model_of_released_run_is_rebuilt_with_its_calibration(name, tmp_path):
    directory = extract_run(name, tmp_path) if name in ARCHIVES else RUN_FIXTURES / name
    predictor = Predictor(directory / MODEL_FILE)
    pixels = predictor.preprocess_image(RUN_FIXTURES / "leaf.jpg")
    with torch.no_grad():
        actual = load_deployment_model(directory)(torch.tensor(pixels)[None])
    for output_name, expected in predictor.run_model(pixels).items():
        np.testing.assert_allclose(actual[output_name][0], expected, atol=2e-3, err_msg=output_name)
