import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import tellapart
from support.cli import assert_cli_error, run_cli
from support.color_model import write_color_image
from support.color_run import write_color_run
from support.datasets import CLASS_NAMES
from support.paths import RUN_FIXTURES
from support.predictions import create_result, simulate_multi_label
from support.runs import SMOKE_CONFIG
from tellapart.evaluation.prediction_table import read_prediction_table, write_prediction_table
from tellapart.inference.predictor import open_predictor
from tellapart.models.weights import load_deployment_model
from tellapart.runs.directory import REPORT_FILE, read_manifest


@pytest.fixture
def color_run(tmp_path):
    """A run whose argmax finds 20 of 50 red images, and whose 10 green ones have some red."""
    data = tmp_path / "colors"
    for index in range(50):
        write_color_image(data / f"red/{index}.png", (170 + index, 200, 0))
    for index in range(10):
        write_color_image(data / f"green/{index}.png", (100 + 10 * index, 220, 0))
    training_path = write_color_image(data / "red/trained.png", (1, 200, 0))
    return write_color_run(tmp_path / "run", data, [training_path])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_calibrated_run_reaches_the_recall_and_shows_its_cost(color_run, tmp_path):
    original_files = read_files(color_run)

    result = run_cli("calibrate", "run", "--out", "new", "--min-recall", "red=0.9", cwd=tmp_path)

    output = " ".join(result.stdout.split())
    assert "supported by 50 held-out photos" in output
    assert "red before 40.0% (27-54) 20/50 100.0% (83-100) 20/20 after 100.0%" in output
    assert "green before 100.0% (72-100) 10/10" in output
    model = tellapart.load(tmp_path / "new")
    scores = model.evaluate(tmp_path / "colors")
    assert (scores.classes["red"].recall, scores.classes["green"].recall) == (1, 0.7)
    assert model.scores.validation.confusion == scores.confusion
    assert read_files(color_run) == original_files
    report = (model.path / REPORT_FILE).read_text()
    assert "a recall of at least 90.0% for red" in report
    assert str(tmp_path) not in report + json.dumps(read_manifest(model.path))


def test_recorded_command_makes_the_same_model(color_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tellapart.load("run").calibrate("new", min_recall={"red": 0.9})
    first = (tmp_path / "new").rename(tmp_path / "first")
    (command,) = read_manifest(first)["operating_point"]["commands"]
    assert run_cli(*shlex.split(command)[1:]).returncode == 0
    assert read_files(tmp_path / "new")["model.onnx"] == read_files(first)["model.onnx"]


def test_printed_export_command_works(model, tmp_path):
    result = run_cli("calibrate", model.path, "--out", "new", "--unknown-rate", 0.2, cwd=tmp_path)
    command = shlex.split(result.stdout.partition("Next:")[2])
    assert run_cli(*command[1:], cwd=tmp_path).returncode == 0
    assert (tmp_path / "new" / "model-float.onnx").is_file()


def test_too_few_images_are_reported(color_run, tmp_path, caplog):
    result = tellapart.load(color_run).calibrate(tmp_path / "new", min_recall={"red": 0.99})
    assert "too few photos to support a recall of 99% for 'red'" in caplog.text
    assert result.to_dict()["targets"][0]["supported"] is False
    assert "not supported by the photos" in result._repr_html_()
    assert "do not support" in (result.path / REPORT_FILE).read_text()


def test_multi_label_run_is_calibrated_from_stored_predictions(tmp_path):
    rng = np.random.default_rng(0)
    validation = simulate_multi_label(rng, 500, class_count=3)
    test = simulate_multi_label(rng, 500, class_count=3)
    run = write_color_run(tmp_path / "run", labels=test.labels, task="multi-label")
    write_prediction_table(run, create_result(validation, run), create_result(test, run))

    first = tellapart.load(run).calibrate(tmp_path / "a", min_recall={"class 0": 0.95})
    second = tellapart.load(first).calibrate(tmp_path / "b", min_recall={"class 1": 0.9})

    rule = open_predictor(second.path).decision_rule
    assert rule.thresholds[:2] == pytest.approx([target.threshold for target in second.targets])
    stored = read_prediction_table(second.path, test.labels, test.task)["test"].predictions
    assert np.array_equal(stored.predicted_mask, test.with_rule(rule).predicted_mask)
    classes = tellapart.load(second).scores.test.classes
    assert classes["class 0"].recall >= 0.95 > first.test.before.classes["class 0"].recall
    assert classes["class 1"].recall >= 0.9
    assert classes["class 2"] == first.test.before.classes["class 2"]


@pytest.mark.parametrize("run_format", [2, 3])
def test_unknown_rate_shifts_the_model_file_and_the_weights(run_format, model, photos, tmp_path):
    run = model.path if run_format == 3 else RUN_FIXTURES / "2"

    result = tellapart.load(run).calibrate(tmp_path / "new", unknown_rate=0.5, data=photos / "test")

    assert tellapart.load(result).evaluate(photos / "test").unknown == pytest.approx(14 / 30)
    assert result.calibration.after.unknown == pytest.approx(14 / 30)
    predictor = open_predictor(result.path)
    pixels = predictor.preprocess_image(next(photos.glob("test/*/*")))
    actual = predictor.run_model(pixels)
    original = open_predictor(run).run_model(pixels)
    assert np.array_equal(actual["probabilities"], original["probabilities"])
    with torch.no_grad():
        rebuilt = load_deployment_model(result.path)(torch.tensor(pixels[None]))
    assert rebuilt["unknown"].item() == pytest.approx(actual["unknown"].item(), abs=0.01)


def test_exports_make_the_decisions_of_a_calibrated_run(photos, tmp_path):
    run = shutil.copytree(RUN_FIXTURES / "2", tmp_path / "run")
    label = min(CLASS_NAMES, key=lambda name: tellapart.load(run).evaluate(photos).classes[name].f1)
    result = tellapart.load(run).calibrate(
        tmp_path / "new", min_recall={label: 0.8}, unknown_rate=0.3, data=photos / "test"
    )

    def predict(path):
        predictions = tellapart.load(path).predict(photos / "test")
        return [(prediction.label, prediction.unknown) for prediction in predictions]

    expected = predict(result)
    assert [label for label, _ in expected] != [label for label, _ in predict(run)]
    for export_format in ("onnx", "tflite"):
        exported = tellapart.load(result).export(export_format, "float", data=photos)
        assert predict(exported) == expected


def test_format_1_is_calibrated_without_pytorch(photos, tmp_path):
    script = (
        "import sys, tellapart; run, out, data, label = sys.argv[1:]; "
        "tellapart.load(run).calibrate(out, min_recall={label: 0.8}, data=data); "
        "assert 'torch' not in sys.modules"
    )
    arguments = [RUN_FIXTURES / "1", tmp_path / "new", photos / "test", CLASS_NAMES[0]]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, timeout=120)
    scores = tellapart.load(tmp_path / "new").evaluate(photos / "test")
    assert scores.classes[CLASS_NAMES[0]].recall == 1
    with pytest.raises(tellapart.ConfigError, match="format 1"):
        tellapart.load(RUN_FIXTURES / "1").calibrate(tmp_path / "other", unknown_rate=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs 'min_recall' or 'unknown_rate'"),
        (["--min-recall", "red"], "takes CLASS=RATE"),
        (["--min-recall", "red=95"], "between 0 and 1"),
        (["--min-recall", "red=nan"], "between 0 and 1"),
        (["--min-recall", "red=0.9", "--min-recall", "red=0.8"], "twice"),
        (["--min-recall", "rye=0.9"], "Its classes are 'red', 'green', 'blue'"),
        (["--min-recall", "blue=0.9"], "none is held out"),
        (["--unknown-rate", "1"], "between 0 and 1"),
        (["--unknown-rate", "0.1"], "cannot be shifted"),
        (["--min-recall", "red=0.9", "--out", "run"], "Choose another --out"),
    ],
)
def test_invalid_request_is_refused_and_writes_nothing(arguments, message, color_run, tmp_path):
    assert_cli_error(run_cli("calibrate", "run", "--out", "new", *arguments, cwd=tmp_path), message)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_cross_validated_run_is_calibrated_and_compared_out_of_fold(photos, tmp_path):
    model = tellapart.train(photos / "test", tmp_path / "run", **SMOKE_CONFIG | {"folds": 2})

    result = model.calibrate(tmp_path / "new", min_recall={CLASS_NAMES[0]: 0.5}, unknown_rate=0.2)

    assert result.calibration.before == model.scores.validation
    assert result.calibration.after.classes[CLASS_NAMES[0]].recall >= 0.5
    assert result.calibration.after.unknown == pytest.approx(5 / 30)
    assert "These are cross-validation scores" in (result.path / REPORT_FILE).read_text()
    expected = [model.scores.validation.top1, result.calibration.after.top1]
    assert [run.top1 for run in tellapart.compare([model, result]).runs] == expected
