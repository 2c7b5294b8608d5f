import json
import shutil
from dataclasses import replace

import pytest

import tellapart
from support.cli import assert_cli_error, run_cli
from support.color_model import write_color_image
from support.color_run import write_color_run
from support.paths import RUN_FIXTURES
from support.predictions import create_predictions, create_result
from tellapart.evaluation.prediction_table import write_prediction_table
from tellapart.utils.files import compute_digest


@pytest.fixture
def image_paths(tmp_path):
    """Ten red images, then ten green ones whose red channel is from 100 to 109."""
    directory = tmp_path / "colors"
    red = [write_color_image(directory / f"red/{i}.png", (200, i, 0)) for i in range(10)]
    green = [write_color_image(directory / f"green/{i}.png", (100 + i, 200, 0)) for i in range(10)]
    return red + green


def store_predictions(run, paths, pairs, labels=("red", "green", "blue")):
    result = create_result(create_predictions(pairs, labels), run)
    digests = [compute_digest(path.read_bytes()) for path in paths]
    write_prediction_table(run, replace(result, digests=digests), None)


@pytest.mark.parametrize("options", [[], ["--data", "colors"]])
def test_compare_scores_only_images_that_no_run_trained_on(options, image_paths, tmp_path):
    data = tmp_path / "colors"
    write_color_run(tmp_path / "a", data, image_paths[:2], labels=["red", "other", "green"])
    write_color_run(tmp_path / "b", data, image_paths[1:4] + image_paths[-1:])

    result = run_cli("compare", "a", "b/", "--json", *options, cwd=tmp_path)

    comparison = json.loads(result.stdout)
    assert comparison["images"] == 15
    assert [(run["run"], run["top1"]) for run in comparison["runs"]] == [("a", 6 / 15), ("b/", 1)]
    assert (comparison["best"], comparison["significant"]) == ("b/", True)
    assert "Leaving out 5 photos" in result.stderr
    assert "2 classes that some of the runs lack: 'blue', 'other'" in result.stderr
    text = run_cli("compare", "a", "b", *options, cwd=tmp_path).stdout
    assert "b is better than a on 15 photos (McNemar's test, p = 0.0039)." in text
    assert "green 9 9 0 0.0% to 100.0% significant" in " ".join(text.split())


def test_out_of_fold_predictions_stand_in_for_training_images(image_paths, tmp_path, caplog):
    data = tmp_path / "colors"
    first = write_color_run(tmp_path / "a", data, image_paths[:4])
    store_predictions(first, image_paths[:4], [(0, 1)] * 3 + [(0, 0)])
    second = write_color_run(tmp_path / "b", data, image_paths[:10])
    store_predictions(second, image_paths[:10], [(0, 2)] + [(0, 0)] * 9)

    comparison = tellapart.compare([first, tellapart.load(second)])

    assert [run.top1 for run in comparison.runs] == [17 / 20, 19 / 20]
    assert "too close to call" in comparison.describe_verdict()
    shutil.rmtree(data)
    assert [run.top1 for run in tellapart.compare([first, second]).runs] == [1 / 4, 3 / 4]
    assert "Cannot find the photos" in caplog.text


def test_compare_leaves_out_the_groups_of_training_images(image_paths, tmp_path):
    rows = [f"{path},{path.parent.name},{index // 5}" for index, path in enumerate(image_paths)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,group", *rows]))
    run = write_color_run(tmp_path / "a", training_paths=image_paths[:1])
    assert tellapart.compare([run, run], tmp_path / "labels.csv").images == 15


def test_compare_agrees_with_evaluate_for_runs_of_every_format(model, photos):
    runs = [RUN_FIXTURES / "1", RUN_FIXTURES / "2", model.path]
    comparison = tellapart.compare(runs, photos)
    assert comparison.images == 30
    expected = [tellapart.load(run).evaluate(photos).top1 for run in runs]
    assert [run.top1 for run in comparison.runs] == expected
    assert comparison.best == str(model.path)


def test_compare_refuses_what_cannot_be_compared(image_paths, tmp_path):
    write_color_run(tmp_path / "a", tmp_path / "colors", image_paths)
    write_color_run(tmp_path / "multi", task="multi-label")
    write_color_run(tmp_path / "other", labels=["x", "y", "z"])
    for arguments, message in (
        (["a"], "at least two runs"),
        (["a", "a"], "No photo is left"),
        (["a", "multi"], "must have the same task"),
        (["a", "other"], "no class in common"),
        (["a", "a/model.onnx"], "Give the run's directory"),
    ):
        assert_cli_error(run_cli("compare", *arguments, cwd=tmp_path), message)
    with pytest.raises(tellapart.ConfigError, match="'runs' must be a list"):
        tellapart.compare("a")
