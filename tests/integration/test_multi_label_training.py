"""Multi-label training, on images that show any combination of three shapes."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import tellapart
from support.runs import SMOKE_CONFIG
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import MODEL_FILE, read_finished_manifest

COLORS = {"blue disc": "blue", "green square": "green", "red triangle": "red"}
SIDE_COUNTS = (30, 4, 3)
IMAGE_SIZE = 128


def draw_shapes(is_present, rng):
    """Return the image, and the center of each class's shape."""
    image = Image.fromarray(rng.integers(150, 255, (8, 8, 3), np.uint8)).resize((IMAGE_SIZE,) * 2)
    centers = rng.permutation([(32, 32), (96, 32), (32, 96), (96, 96)])[:3] + rng.integers(
        -6, 7, (3, 2)
    )
    for present, center, color, side_count in zip(
        is_present, centers, COLORS.values(), SIDE_COUNTS, strict=True
    ):
        if present:
            circle = (*center.tolist(), int(rng.integers(16, 26)))
            ImageDraw.Draw(image).regular_polygon(circle, side_count, rng.uniform(0, 360), color)
    return image, centers


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    rng = np.random.default_rng(0)
    rows = [",".join(["file", "split", *COLORS])]
    for index in range(170):
        is_present = rng.random(3) < (0.5, 0.4, 0.25)
        draw_shapes(is_present, rng)[0].save(root / f"{index}.png")
        cells = [
            f"{index}.png",
            "train" if index < 130 else "test",
            *map(str, is_present.astype(int)),
        ]
        rows.append(",".join(cells))
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def shapes_model(table, tmp_path_factory):
    options = SMOKE_CONFIG | {"size": IMAGE_SIZE, "epochs": 6, "val_share": 0.25, "min_area": 0.9}
    return tellapart.train(table, tmp_path_factory.mktemp("shapes-run"), **options)


def test_model_learns_every_label_including_none(shapes_model, table):
    assert read_finished_manifest(shapes_model.path)["task"] == shapes_model.task == "multi-label"
    assert shapes_model.scores.test.micro_f1 > 0.9
    assert shapes_model.evaluate(table) == shapes_model.scores.test
    rng = np.random.default_rng(1)
    images = [draw_shapes(is_present, rng)[0] for is_present in ([1, 0, 1], [0, 0, 0])]
    predicted = [set(prediction.labels) for prediction in shapes_model.predict(images)]
    assert predicted == [{"blue disc", "red triangle"}, set()]


def test_heatmap_of_each_class_peaks_at_its_own_shape(shapes_model):
    predictor = Predictor(shapes_model.path / MODEL_FILE)
    rng = np.random.default_rng(2)
    hits = []
    for _ in range(10):
        image, centers = draw_shapes([1, 1, 1], rng)
        for heatmap, center in zip(
            predictor.run_model(np.asarray(image))["heatmap"], centers, strict=True
        ):
            row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
            hits.append((column // 2, row // 2) == tuple(center // 64))
    assert np.mean(hits) > 0.6  # Chance is 0.25.


def test_rebuilt_module_has_the_calibrated_probabilities(shapes_model):
    pixels = np.asarray(draw_shapes([1, 1, 0], np.random.default_rng(3))[0])
    with torch.no_grad():
        actual = shapes_model.to_torch()(torch.tensor(pixels)[None])["probabilities"]
    np.testing.assert_allclose(actual, shapes_model.predict_proba([pixels]), atol=1e-3)


@pytest.mark.parametrize(
    ("export_format", "precision"),
    [("tflite", "int8-weights"), pytest.param("onnx", "int8", marks=pytest.mark.slow)],
)
def test_exports_keep_micro_f1(shapes_model, table, tmp_path, export_format, precision):
    exported = tellapart.load(shapes_model.export(export_format, precision, tmp_path))
    expected = shapes_model.scores.test.micro_f1
    assert exported.evaluate(table).micro_f1 == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 2, "teachers": True, "mixup": 0.4},
        {"folds": 2, "crop": "auto"},
        {"preset": "best", "teachers": False},
        {"preset": "mixup-v3"},
        {"preset": "staged-v2", "parts": "none"},
    ],
    ids=str,
)
def test_other_techniques_train_multi_label_models(table, tmp_path, settings):
    model = tellapart.train(table, tmp_path, **SMOKE_CONFIG | {"epochs": 4} | settings)
    assert model.scores.test.mean_average_precision > 0.7  # Chance is 0.38.
    assert model.export("tflite", "float", all_outputs=True).agreement == 1


@pytest.mark.slow
def test_fine_tuning_with_unlabelled_images(shapes_model, table, tmp_path):
    rng = np.random.default_rng(4)
    for index in range(30):
        draw_shapes(rng.random(3) < 0.4, rng)[0].save(tmp_path / f"{index}.png")
    options = {"from_run": shapes_model.path, "unlabelled": list(tmp_path.glob("*.png"))}
    model = tellapart.train(table, tmp_path / "run", epochs=2, progress=False, **options)
    assert model.scores.test.micro_f1 > 0.9
