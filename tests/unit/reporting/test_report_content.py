import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.color_model import COLOR_NAMES, write_color_model
from support.predictions import (
    create_predictions,
    create_result,
    score_pairs,
    simulate_multi_label,
)
from tellapart.data.dataset import ImageRecord
from tellapart.evaluation.intervals import Rate
from tellapart.evaluation.precision_recall import PrecisionRecallCurve
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.imaging.decoding import DecodeOptions
from tellapart.inference.predictor import Predictor
from tellapart.reporting.curves import format_curve_points
from tellapart.reporting.evaluation_report import (
    select_matrix_classes,
)
from tellapart.reporting.gallery import Gallery
from tellapart.reporting.recommendations import (
    describe_error_rate,
    recommend_images_to_collect,
    sweep_confidence,
)


def decode_data_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_large_matrix_pairs_the_most_confused_classes():
    pairs = [(n, n) for n in range(196)] + [(7, 150)] * 3 + [(n, n + 1) for n in range(20, 90, 2)]
    shown = select_matrix_classes(score_pairs(pairs, [f"{n:03}" for n in range(196)]))
    assert (len(shown), shown[:4]) == (20, ["007", "150", "020", "021"])


def test_confidence_sweep_counts_coverage_and_accuracy():
    pairs = [(0, 0), (0, 1), (0, 1), (0, 0)]
    predictions = create_predictions(pairs, confidences=[0.95, 0.8, 0.4, 0.6])
    assert sweep_confidence(predictions, [0.5, 0.9, 0.99]) == [
        (0.5, Rate(3, 4), Rate(2, 3)),
        (0.9, Rate(1, 4), Rate(1, 1)),
    ]


def test_advice_names_a_class_only_after_repeated_mistakes():
    correct_pairs = [(index, index) for index in range(3)] * 10
    training_counts = {"a": 21, "b": 50, "c": 50}
    lines = recommend_images_to_collect(
        score_pairs([*correct_pairs, (0, 1), (1, 2)]), training_counts
    )
    assert not any("'" in line for line in lines)

    lines = recommend_images_to_collect(score_pairs(correct_pairs + [(0, 1)] * 10), training_counts)
    assert lines[0].startswith("More photos of 'a'.")
    assert "'b', which is the answer for 50.0% of 20 photos (95% interval 29.9% to" in lines[0]
    assert lines[0].endswith("It has only 21 training photos.")


def test_verdict_claims_only_what_the_interval_supports():
    assert "wrong on 9.5% to 90.5% of" in describe_error_rate(score_pairs([(0, 0), (0, 1)]))
    assert "too often" in describe_error_rate(score_pairs([(0, 0), (0, 1)] * 100))


def test_area_under_the_drawn_curve_is_the_average_precision():
    predictions = simulate_multi_label(np.random.default_rng(0), 5_000)
    curve = PrecisionRecallCurve.from_probabilities(
        predictions.target_mask[:, 3], predictions.probabilities[:, 3]
    )
    x, y = np.array([point.split(",") for point in format_curve_points(curve).split()], int).T
    assert len(x) <= 202
    assert np.trapezoid(100 - y, x) / 100**2 == pytest.approx(curve.average_precision, abs=0.01)


def test_thumbnails_use_the_decode_options_of_the_model(tmp_path):
    predictor = Predictor(write_color_model(tmp_path / "model.onnx"))
    predictor.decode_options = DecodeOptions(version=2, white_level=65535)
    path = tmp_path / "deep.png"
    Image.fromarray(np.full((32, 32), 4000, np.uint16)).save(path)
    predictions = create_predictions([(0, 1)] * 13, COLOR_NAMES)  # The last has no heat map.
    result = replace(create_result(predictions, tmp_path), records=[ImageRecord(path, ())] * 13)
    thumbnail = decode_data_url(Gallery(predictor, result).draw_mistakes()[-1].url)
    assert thumbnail.mean() == pytest.approx(255 * 4000 / 65535, abs=2)


def test_each_predicted_class_gets_its_own_heatmap(tmp_path):
    predictor = Predictor(write_color_model(tmp_path / "model.onnx", "multi-label"))
    image = np.zeros((32, 32, 3), np.uint8)
    image[:, :16, 0] = image[:, 16:, 1] = 255
    Image.fromarray(image).save(tmp_path / "0.jpg", "PNG")
    predictions = LabeledPredictions.from_probabilities(
        COLOR_NAMES, predictor.decision_rule, [[1, 1, 0]], [[0.6, 0.7, 0]]
    )

    ((green, red),) = Gallery(predictor, create_result(predictions, tmp_path)).draw_class_heatmaps()

    assert (green.label, red.label) == ("green", "red")
    difference = decode_data_url(red.image.url).astype(int) - decode_data_url(green.image.url)
    assert difference[:, :100].mean() > 30
    assert difference[:, -100:].mean() < -30
    out_of_fold = create_result(predictions, tmp_path, out_of_fold=True)
    assert Gallery(predictor, out_of_fold).draw_class_heatmaps() == []
