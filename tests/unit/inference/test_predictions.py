"""Multi-label and thresholded predictions, in Python and in each output format."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.cli import assert_cli_error, run_cli
from support.color_model import create_color_array, write_color_image, write_color_model
from support.datasets import SCRIPT_LABEL
from tellapart.data.loading import read_dataset


@pytest.fixture
def images(tmp_path):
    """For the multi-label model: red and green, no class, and an unreadable file."""
    write_color_image(tmp_path / "images/a.png", (204, 102, 153))
    write_color_image(tmp_path / "images/b.png", (51, 0, 153))
    (tmp_path / "images/c.png").touch()
    return tmp_path / "images"


def test_multi_label_jsonl_lists_classes_at_or_over_thresholds(multi_label_model, images):
    result = run_cli("predict", multi_label_model.path, images, "--format", "jsonl")
    two_labels, no_label, unreadable = map(json.loads, result.stdout.splitlines())

    assert two_labels["labels"] == ["red", "green"]
    assert two_labels["label_confidences"] == pytest.approx([0.8, 0.4], abs=1e-5)
    assert [guess["label"] for guess in two_labels["top"]] == ["red", "green", "blue"]
    assert (no_label["labels"], no_label["label"]) == ([], "blue")
    assert unreadable.keys() == {"path", "error"}


def test_multi_label_csv_has_json_cells(multi_label_model, images):
    arguments = ["predict", multi_label_model.path, ".", "--format", "csv"]

    assert list(csv.reader(io.StringIO(run_cli(*arguments, cwd=images).stdout))) == [
        ["path", "labels", "label_confidences", "error", "unknown"],
        ["./a.png", '["red", "green"]', "[0.8, 0.4]", "", "false"],
        ["./b.png", "[]", "[]", "", "false"],
        ["./c.png", "", "", "empty file", ""],
    ]
    rows = csv.DictReader(io.StringIO(run_cli(*arguments, "--top", "3", cwd=images).stdout))
    assert [(row["top_3"], row["confidence_3"]) for row in rows] == [
        ("blue", "0.6000"),
        ("green", "0.0000"),
        ("", ""),
    ]


def test_multi_label_csv_is_read_back_as_a_label_table(multi_label_model, images, tmp_path):
    write_color_image(images / "d.png", (0, 255, 255))
    output = tmp_path / "results/labels.csv"
    run_cli("predict", multi_label_model.path, images, "--top", "2", "--output", output)

    dataset = read_dataset(output)

    assert dataset.task == "multi-label"
    assert {record.path.name: set(record.labels) for record in dataset.train} == {
        "a.png": {"red", "green"},
        "b.png": set(),
        "d.png": {"green", "blue"},
    }


def test_multi_label_table_has_a_line_per_class(multi_label_model, images):
    table = run_cli("predict", multi_label_model.path, ".", cwd=images).stdout
    top_table = run_cli("predict", multi_label_model.path, "a.png", "--top", "3", cwd=images).stdout

    assert table.splitlines() == [
        "labels  confidence  path",
        "red          80.0%  ./a.png",
        "green        40.0%",
        "(none)           -  ./b.png",
        "-                -  ./c.png (empty file)",
    ]
    assert top_table.splitlines()[-1] == "blue         60.0%  (below its threshold)"


def test_each_predicted_class_gets_its_own_heatmap(multi_label_model, tmp_path):
    pixels = create_color_array((255, 0, 0), 64, 64)
    pixels[:, 40:] = (0, 255, 0)
    arguments = {"photos": [pixels, create_color_array((0, 0, 90))], "explain": tmp_path}

    two_labels, no_label = multi_label_model.predict(**arguments)
    repeated, _ = multi_label_model.predict(**arguments)

    assert two_labels.explanations == tuple(
        str(tmp_path / f"photo.{label}.jpg") for label in ("red", "green")
    )
    red_map, green_map = (np.asarray(Image.open(path), int) for path in two_labels.explanations)
    assert red_map[320, 100].sum() > green_map[320, 100].sum() + 100
    assert green_map[320, 600].sum() > red_map[320, 600].sum() + 100
    assert (no_label.explanations, no_label.explanation) == ((), f"{tmp_path / 'photo-2.blue.jpg'}")
    assert repeated.explanation == str(tmp_path / "photo-3.red.jpg")


def test_single_label_threshold_decides_the_label(tmp_path):
    model = tellapart.load(write_color_model(tmp_path / "m.onnx", thresholds=(None, 0.25, None)))

    over, under = model.predict(
        [create_color_array((178, 77, 0)), create_color_array((204, 51, 0))]
    )

    assert (over.label, over.confidence) == ("green", pytest.approx(77 / 255))
    assert [guess.label for guess in over.top] == ["green", "red", "blue"]
    assert under.label == "red"
    assert "labels" not in over.to_dict()


def test_model_of_unknown_task_is_refused(tmp_path, images):
    path = write_color_model(tmp_path / "m.onnx", task="segmentation")

    assert_cli_error(run_cli("predict", path, images), "task is 'segmentation'")


def test_uncertainty_order_puts_small_margins_first_and_errors_last(color_model, tmp_path):
    (tmp_path / "0.png").touch()
    for name, color in {"1": (240, 10, 5), "2": (130, 60, 65), "3": (0, 125, 130)}.items():
        write_color_image(tmp_path / f"{name}.png", color)
    options = ["--order", "uncertainty", "--format", "csv"]

    result = run_cli("predict", color_model.path, ".", *options, cwd=tmp_path)

    paths = [row["path"] for row in csv.DictReader(io.StringIO(result.stdout))]
    assert paths == ["./3.png", "./2.png", "./1.png", "./0.png"]


def test_multi_label_uncertainty_is_distance_from_a_threshold(multi_label_model):
    certain, near_threshold, near_half = (255, 0, 0), (255, 0, 180), (255, 0, 128)
    images = map(create_color_array, (certain, near_half, near_threshold))

    results = multi_label_model.predict(images, order="uncertainty")

    expected = [1 - (180 / 255 - 0.7) / 0.3, 128 / 255 / 0.7, 0]
    assert [result.uncertainty for result in results] == pytest.approx(expected, abs=1e-4)


def test_predict_proba_has_a_row_per_image(color_model, images):
    probabilities = color_model.predict_proba([images / "a.png", create_color_array((0, 255, 0))])

    assert probabilities.dtype == np.float32
    assert probabilities == pytest.approx(np.array([[0.8, 0.4, 0.6], [0, 1, 0]]), abs=1e-5)
    assert color_model.predict_proba([]).shape == (0, 3)
    with pytest.raises(tellapart.UnreadableImageError, match=r"index 2 .*c\.png.*empty file"):
        color_model.predict_proba(images)


def test_notebook_display_escapes_labels_and_paths(tmp_path):
    labels = [SCRIPT_LABEL, "b", "c"]
    model = tellapart.load(write_color_model(tmp_path / "m.onnx", labels=labels))
    results = model.predict([create_color_array((200, 0, 0)), "<img src=x>.jpg"] * 40)

    for displayed in (model, results, results[0]):
        assert "&lt;script&gt;alert(1)" in displayed._repr_html_()
        assert "<script" not in displayed._repr_html_()
    assert "&lt;img src=x&gt;.jpg" in results._repr_html_()
    assert "the first 50 of 80 rows" in results._repr_html_()
