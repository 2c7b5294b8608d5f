"""The export workflow: its dataset, its output path and its errors."""

import json
import re
import shutil
import sys

import pytest

import tellapart
from support.cli import assert_cli_error, run_cli
from support.datasets import CLASS_NAMES
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.export.formats import PRECISIONS
from tellapart.export.options import resolve_export_options
from tellapart.export.quantization.observers import QuantizationParams
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import MANIFEST_FILE, MODEL_FILE


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("export_format", ["tflite", "onnx"])
def test_export_keeps_run_metadata(model, export_model, export_format, precision):
    expected = Predictor(model.path / MODEL_FILE)._session.metadata
    assert "decoding" in expected
    assert (
        expected.items()
        <= Predictor(export_model(export_format, precision).path)._session.metadata.items()
    )


def test_inaccurate_export_is_refused_and_existing_file_is_kept(model, tmp_path, monkeypatch):
    def choose_coarse_params(graph, ranges, images):
        return dict.fromkeys(ranges, QuantizationParams(50.0, 128))

    monkeypatch.setattr(
        "tellapart.export.quantization.plan.choose_quantization_params", choose_coarse_params
    )
    (tmp_path / "m.tflite").write_bytes(b"older")
    with pytest.raises(TellapartError, match=r"was not kept.*Try --precision int8-weights"):
        model.export("tflite", "int8", tmp_path / "m.tflite", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"older"]


@pytest.mark.slow
def test_moved_project_is_verified_on_its_label_table(hostile, tmp_path):
    photos = shutil.copytree(hostile[0].parent, tmp_path / "old" / "photos")
    model = tellapart.train(photos / "labels.csv", tmp_path / "old" / "run", **SMOKE_CONFIG)
    images = model.scores.validation.images
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert tellapart.load(moved / "run").export("onnx").images == images


@pytest.mark.slow
def test_command_finds_dataset_or_asks_for_data_option(photos_copy, tmp_path):
    tellapart.train(photos_copy, tmp_path / "first", **SMOKE_CONFIG)
    run_directory = shutil.move(
        tmp_path / "first", tmp_path.with_name(tmp_path.name + "-elsewhere")
    )
    assert tmp_path.name not in (run_directory / MANIFEST_FILE).read_text()
    stdout = run_cli("export", run_directory, "--format", "tflite").stdout
    assert re.findall(r"^\w+", stdout, re.M) == [
        "File",
        "Size",
        "Latency",
        "Accuracy",
        "Agreement",
    ]
    assert "12 validation photos" in stdout

    moved = shutil.move(photos_copy, tmp_path / "moved")
    assert_cli_error(run_cli("export", run_directory, "--format", "onnx"), "--data")
    assert tellapart.load(run_directory).export("onnx", data=moved).images == 12

    result = run_cli(
        "predict", run_directory / "model-int8-weights.tflite", moved, "--format", "jsonl"
    )
    assert {json.loads(line)["label"] for line in result.stdout.splitlines()} <= set(CLASS_NAMES)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Choose the format"),
        (("openvino",), "Choose the format"),
        (("onnx", "int4"), "not 'int4'"),
        (("onnx", None, "a.tflite"), "is named as tflite"),
    ],
)
def test_invalid_options_are_refused(model, arguments, cause):
    with pytest.raises(TellapartError, match=cause):
        model.export(*arguments)


def test_run_files_and_images_are_never_overwritten(model, photos):
    for path in (model.path / MODEL_FILE, next(photos.glob("test/*/*"))):
        with pytest.raises(TellapartError, match="would overwrite"):
            resolve_export_options(model.path, "onnx", "int8", path, False, overwrite=True)


@pytest.mark.parametrize("output", ["model-float.onnx", "."])
def test_existing_output_needs_overwrite(model, tmp_path, output):
    path = tmp_path / "model-float.onnx"
    path.write_bytes(b"older")
    with pytest.raises(TellapartError, match="--overwrite"):
        model.export("onnx", output=tmp_path / output)
    assert path.read_bytes() == b"older"
    model.export("onnx", output=tmp_path / output, overwrite=True)
    assert path.read_bytes() == (model.path / MODEL_FILE).read_bytes()


def test_only_default_output_in_run_directory_is_replaced_unasked(tmp_path):
    default_path = tmp_path / "model-float.onnx"
    default_path.touch()
    (tmp_path / "other.onnx").touch()
    for output in (None, tmp_path, default_path):
        assert resolve_export_options(tmp_path, "onnx", None, output, False).path == default_path
    with pytest.raises(TellapartError, match="--overwrite"):
        resolve_export_options(tmp_path, "onnx", None, tmp_path / "other.onnx", False)


def test_missing_litert_error_names_install_command(model, export_model, monkeypatch):
    path = export_model("tflite", "float").path
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    for function in (model.export, lambda _: tellapart.load(path)):
        with pytest.raises(TellapartError, match="pip install"):
            function("tflite")


def test_truncated_tflite_file_is_refused(export_model, tmp_path):
    (tmp_path / "m.tflite").write_bytes(export_model("tflite", "int8").path.read_bytes()[:100_000])
    with pytest.raises(TellapartError, match="damaged"):
        tellapart.load(tmp_path / "m.tflite")


def test_run_without_validation_images_is_checked_on_training_images(photos, tmp_path):
    config = SMOKE_CONFIG | {"model": "mobilenetv3_small_100", "val_share": 0}
    model = tellapart.train(photos / "train", tmp_path / "run", **config)
    result = run_cli("export", model.path, "--format", "tflite", "--precision", "float")
    assert "120 training photos" in result.stdout
    assert "validation photo" not in result.stdout
    exported = model.export("onnx", data=photos / "test")
    assert (exported.held_out, exported.images) == (True, 30)
