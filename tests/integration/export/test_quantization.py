"""Exported ONNX and TFLite files in each precision, against their run."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema

import tellapart
from support.datasets import CLASS_NAMES
from support.runs import SMOKE_CONFIG
from tellapart.export.formats import PRECISIONS
from tellapart.export.graph import OnnxGraph
from tellapart.export.graph_passes import simplify_graph
from tellapart.export.quantization.plan import plan_full_int8
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import MODEL_FILE


def predict_test_probabilities(model, photos):
    results = tellapart.load(model).predict(photos / "test")
    return np.array([[dict(result.top)[label] for label in CLASS_NAMES] for result in results])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("export_format", ["tflite", "onnx"])
def test_export_matches_run_probabilities(model, export_model, photos, export_format, precision):
    exported = export_model(export_format, precision)
    error = np.abs(
        predict_test_probabilities(exported, photos)
        - predict_test_probabilities(model.path, photos)
    ).mean()
    assert error < {"float": 1e-4, "int8-weights": 0.005, "int8": 0.02}[precision]
    assert exported.size == exported.path.stat().st_size < (13e6 if precision == "float" else 4e6)
    assert (exported.images, exported.run_top1) == (12, pytest.approx(model.scores.validation.top1))
    assert tellapart.load(exported).evaluate(photos).images == 30
    assert str(photos.parents[1]).encode() not in exported.path.read_bytes()


def test_int8_tflite_is_float_only_in_its_softmax_and_unknown_score(export_model):
    content = export_model("tflite", "int8").path.read_bytes()
    flatbuffer = schema.ModelT.InitFromPackedBuf(content, 0)
    (graph,) = flatbuffer.subgraphs
    float_map_readers = Counter(
        flatbuffer.operatorCodes[operator.opcodeIndex].builtinCode
        for operator in graph.operators
        if graph.tensors[operator.inputs[0]].type == schema.TensorType.FLOAT32
        and len(graph.tensors[operator.inputs[0]].shape) == 4
        and graph.tensors[operator.inputs[0]].shape[1] > 1
    )
    # The three pooled feature maps of `unknown`; a MUL undoes the channel equalization of each.
    assert float_map_readers.pop(schema.BuiltinOperator.MEAN) == 3
    assert float_map_readers.pop(schema.BuiltinOperator.MUL, 0) <= 3
    assert not float_map_readers


def test_int8_onnx_accepts_batches(export_model, photos):
    path = export_model("onnx", "int8").path
    model = Predictor(path)
    batch = np.stack(
        [model.preprocess_image(photo) for photo in sorted(photos.glob("test/*/0.jpg"))]
    )
    batch_probabilities = onnxruntime.InferenceSession(path).run(
        ["probabilities"], {"pixels": batch}
    )[0]
    assert batch_probabilities == pytest.approx(
        np.stack([model.predict_probabilities(p) for p in batch]), abs=0.02
    )


def test_int8_onnx_sums_cannot_saturate_without_vnni(export_model):
    graph = onnx.load(export_model("onnx", "int8").path).graph
    arrays = map(onnx.numpy_helper.to_array, graph.initializer)
    kernels = [array for array in arrays if array.dtype == np.int8 and array.ndim == 4]
    assert {np.abs(kernel).max() for kernel in kernels if kernel.shape[1] > 1} == {64}
    assert {np.abs(kernel).max() for kernel in kernels if kernel.shape[1] == 1} == {127}


def test_int8_onnx_backbone_has_no_float_operator(export_model, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(export_model("onnx", "int8").path, options)
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node)
    assert operators["QLinearGlobalAveragePool"] == 9  # 8 squeeze-excite blocks and the head
    assert operators["Conv"] == 0
    assert operators["QuantizeLinear"] <= 3  # a float operator in between would add one each


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"model": "mobilenetv2_100", "head": "wide"}, {"model": "mobilenetv3_small_100"}],
    ids=lambda settings: settings["model"],
)
def test_other_mobilenets_export(photos, tmp_path, settings):
    model = tellapart.train(photos, tmp_path, **SMOKE_CONFIG | {"epochs": 8, "size": 96} | settings)
    for export_format, precision, tolerance in (
        ("tflite", "float", 1e-4),
        ("tflite", "int8", 0.06),
    ):
        error = predict_test_probabilities(
            model.export(export_format, precision), photos
        ) - predict_test_probabilities(model.path, photos)
        assert np.abs(error).mean() < tolerance
    assert model.export("onnx", "int8").agreement > 0.8


def test_equalization_preserves_probabilities(model, photos):
    original = Predictor(model.path / MODEL_FILE)
    images = [original.preprocess_image(path) for path in sorted(photos.glob("test/*/0.jpg"))]
    graph = OnnxGraph.parse((model.path / MODEL_FILE).read_bytes(), ["probabilities"])
    simplify_graph(graph)
    plan_full_int8(graph, images[:2])
    actual = graph.create_runner(["probabilities"])(images[2])["probabilities"][0]
    assert actual == pytest.approx(original.predict_probabilities(images[2]), abs=1e-4)
