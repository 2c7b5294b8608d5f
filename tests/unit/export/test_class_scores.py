"""The one-output encoding, on a model whose outputs are a lookup of prepared values."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from support.exports import classify_with_mediapipe
from tellapart.export.class_scores import choose_unknown_label
from tellapart.export.graph import OnnxGraph
from tellapart.export.quantization.plan import QuantizationPlan
from tellapart.export.tflite.writer import write_tflite
from tellapart.inference.predictor import Predictor
from tellapart.tasks import MULTI_LABEL, DecisionRule

LABELS = ["a", "b", "c"]
IMAGE_SIZE = 4


def write_lookup_model(path, rule, probabilities, unknown, opset=17):
    """Write a TFLite file that gives row `i` of the arrays for the `i`th image it returns."""
    nodes = [
        helper.make_node("Cast", ["pixels"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["float", "shape"], ["flat"]),
        helper.make_node("Slice", ["flat", "start", "end"], ["first"]),
        helper.make_node("Cast", ["first"], ["index"], to=TensorProto.INT32),
        helper.make_node("Gather", ["probability_table", "index"], ["probabilities"]),
        helper.make_node("Gather", ["unknown_table", "index"], ["unknown"]),
    ]
    constants = {"shape": np.int64([-1]), "start": np.int64([0]), "end": np.int64([1])}
    constants["probability_table"] = np.float32(probabilities)
    constants["unknown_table"] = np.float32(unknown)
    graph = helper.make_graph(
        nodes,
        "lookup",
        [
            helper.make_tensor_value_info(
                "pixels", TensorProto.UINT8, [1, IMAGE_SIZE, IMAGE_SIZE, 3]
            )
        ],
        [helper.make_empty_tensor_value_info(name) for name in ("probabilities", "unknown")],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    metadata = {"labels": json.dumps(LABELS), "resample": "bilinear"}
    helper.set_model_props(model, metadata | rule.to_metadata())
    parsed = OnnxGraph.parse(model.SerializeToString())
    path.write_bytes(write_tflite(parsed, QuantizationPlan(), all_outputs=False))
    return [np.full((IMAGE_SIZE, IMAGE_SIZE, 3), i, np.uint8) for i in range(len(unknown))]


def assert_outputs_are_recovered(path, images, probabilities, unknown):
    predictor = Predictor(path)
    outputs = [predictor.run_model(pixels) for pixels in images]
    assert np.array_equal([output["probabilities"] for output in outputs], probabilities)
    assert [output["unknown"] > 0.5 for output in outputs] == (unknown > 0.5).tolist()


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [(0, [1, 0]), (0.5, [1, 0]), (0.50000006, [0.5, 0.50000006]), (1, [0.5, 1])],
)
def test_unknown_class_wins_strictly_above_threshold(unknown, expected, tmp_path):
    (pixels,) = write_lookup_model(tmp_path / "m.tflite", DecisionRule(), [[1, 0, 0]], [unknown])
    runner = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    (scores,) = runner(pixels=pixels[None])["probabilities"]
    assert scores.tolist() == np.float32([expected[0], 0, 0, expected[1]]).tolist()


@pytest.mark.parametrize(
    ("thresholds", "opset"),
    [
        ((None, 0.25, None), 17),
        ((0.75, 0.125, 0.25), 18),
        ((None, None, 1e-6), 17),
        ((1, 0.6, 1), 17),
    ],
)
def test_top_category_follows_single_label_thresholds(thresholds, opset, tmp_path):
    rng = np.random.default_rng(0)
    boundary_rows = [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [1, 0, 0], [0, 0, 1], [0.3, 0.55, 0.15]]
    probabilities = np.float32([*boundary_rows, *rng.dirichlet([1, 1, 1], 100)])
    unknown = np.float32([0] * len(boundary_rows) + rng.uniform(0, 0.7, 100).tolist())
    rule = DecisionRule(thresholds=thresholds)
    path = tmp_path / "m.tflite"
    images = write_lookup_model(path, rule, probabilities, unknown, opset)

    top_categories = [categories[0] for categories in classify_with_mediapipe(path, images)]

    expected = np.where(unknown > 0.5, len(LABELS), rule.predict_top_class(probabilities))
    assert [category.index for category in top_categories] == expected.tolist()
    assert_outputs_are_recovered(path, images, probabilities, unknown)


def test_mediapipe_returns_only_predicted_multi_label_classes(tmp_path):
    rng = np.random.default_rng(0)
    thresholds = np.float32([0.1, 0.5, 0.83])
    boundary_rows = [thresholds, np.nextafter(thresholds, np.float32(0)), [0, 0, 0], [1, 1, 1]]
    probabilities = np.float32([*boundary_rows, *rng.random((100, 3))])
    unknown = np.float32([0.5, 0.50000006, 0, 1, *rng.random(100)])
    rule = DecisionRule(MULTI_LABEL, tuple(thresholds.tolist()))
    path = tmp_path / "m.tflite"
    images = write_lookup_model(path, rule, probabilities, unknown)

    results = classify_with_mediapipe(path, images)

    for categories, row, unknown_score in zip(results, probabilities, unknown, strict=True):
        expected = {LABELS[index]: row[index] for index in np.flatnonzero(rule.predict_mask(row))}
        expected |= {"unknown": unknown_score} if unknown_score > 0.5 else {}
        actual = {category.category_name: category.score for category in categories}
        assert actual == pytest.approx(expected, abs=1e-5)
    assert_outputs_are_recovered(path, images, probabilities, unknown)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["a"], "unknown"), (["Unknown "], "_unknown"), (["unknown", "_UNKNOWN"], "__unknown")],
)
def test_unknown_label_differs_from_class_names(labels, expected):
    assert choose_unknown_label(labels) == expected
