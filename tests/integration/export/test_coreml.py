"""Core ML packages: their structure, and their outputs in an independent interpreter."""

import json
import shutil
import sys
import tarfile

import numpy as np
import pytest
from coremltools.proto.FeatureTypes_pb2 import ImageFeatureType

import tellapart
from support.cli import run_cli
from support.coreml import CoreMlInterpreter
from support.datasets import CLASS_NAMES
from support.exports import create_unfamiliar_images, load_test_images
from support.paths import RUN_FIXTURES
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.inference.predictor import open_predictor
from tellapart.runs.directory import MANIFEST_FILE


def test_package_is_image_classifier_with_run_metadata(model, export_model, photos):
    exported = export_model("coreml", "float")
    description = CoreMlInterpreter(exported.path).spec.description
    (image,) = description.input
    image_type = image.type.imageType
    assert (image_type.width, image_type.height) == (128, 128)
    assert image_type.colorSpace == ImageFeatureType.RGB
    assert {output.name: output.type.WhichOneof("Type") for output in description.output} == {
        description.predictedFeatureName: "stringType",
        description.predictedProbabilitiesName: "dictionaryType",
    }
    assert json.loads(description.metadata.userDefined["labels"]) == CLASS_NAMES
    assert exported.path.name == "model-float.mlpackage"
    assert not exported.verified
    files = [path.read_bytes() for path in exported.path.rglob("*") if path.is_file()]
    assert exported.size == sum(map(len, files))
    assert not any(str(photos.parents[1]).encode() in content for content in files)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [
        ("float", 1e-4),
        pytest.param("int8-weights", 0.005, marks=pytest.mark.slow),
        pytest.param("int8", 0.02, marks=pytest.mark.slow),
    ],
)
def test_package_matches_run(model, export_model, photos, precision, tolerance):
    exported = export_model("coreml", precision)
    interpreter = CoreMlInterpreter(exported.path)
    predictor = open_predictor(model.path)
    errors = []
    for pixels in load_test_images(model.path, photos, "test/*/[01].jpg"):
        expected = predictor.run_model(pixels)
        if expected["unknown"] < 0.2:
            outputs = interpreter.run_model(pixels)
            assert outputs["classLabel"] == CLASS_NAMES[expected["probabilities"].argmax()]
            scores = [outputs["classLabel_probs"][label] for label in CLASS_NAMES]
            errors.append(np.abs(scores - expected["probabilities"]))
    assert len(errors) >= 3
    assert np.mean(errors) < tolerance
    assert interpreter.run_model(create_unfamiliar_images()[0])["classLabel"] == "unknown"
    assert exported.size < (13e6 if precision == "float" else 4e6)


def assert_all_outputs_match(model, path, photos):
    (pixels,) = load_test_images(model.path, photos, f"test/{CLASS_NAMES[0]}/0.jpg")
    outputs = CoreMlInterpreter(path).run_model(pixels)
    for name, expected in open_predictor(model.path).run_model(pixels).items():
        assert outputs[name][0] == pytest.approx(expected, abs=1e-3), name
    return outputs


def test_command_exports_format_1_run_and_says_it_is_not_verified(photos, tmp_path):
    path = tmp_path / "weeds.mlpackage"
    run_directory = RUN_FIXTURES / "1"
    result = run_cli("export", run_directory, "--output", path, "--data", photos, "--all-outputs")
    assert "not verified" in result.stdout
    assert list(tmp_path.iterdir()) == [path]
    outputs = assert_all_outputs_match(tellapart.load(run_directory), path, photos)
    assert list(outputs["classLabel_probs"]) == CLASS_NAMES


@pytest.mark.slow
def test_cropping_model_exports_every_output(photos, tmp_path):
    with tarfile.open(RUN_FIXTURES / "2-crop-auto.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = tellapart.load(next(tmp_path.rglob(MANIFEST_FILE)).parent)
    exported = model.export("coreml", data=photos, all_outputs=True)
    assert "box" in assert_all_outputs_match(model, exported.path, photos)


@pytest.mark.slow
def test_special_labels_are_kept(photos, tmp_path):
    names = ["007", "Unknown", "玉米 é"]
    for name, source in zip(names, CLASS_NAMES, strict=True):
        shutil.copytree(photos / "test" / source, tmp_path / "data" / name)
    config = SMOKE_CONFIG | {"model": "mobilenetv3_small_100"}
    model = tellapart.train(tmp_path / "data", tmp_path / "run", **config)
    exported = model.export("coreml", all_outputs=True)
    outputs = assert_all_outputs_match(model, exported.path, photos)
    assert list(outputs["classLabel_probs"]) == [*names, "_unknown"]


def test_missing_coremltools_error_names_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    with pytest.raises(TellapartError, match="'coreml' extra"):
        model.export("coreml")
