"""TFLite files against the classic GPU delegate's rules, as read from LiteRT's source."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tellapart.export.graph import OnnxGraph
from tellapart.export.graph_passes import simplify_graph
from tellapart.export.quantization.plan import QuantizationPlan, plan_int8_weights
from tellapart.export.tflite.flatbuffer import TfliteBuilder
from tellapart.export.tflite.writer import write_tflite
from tellapart.runs.directory import MODEL_FILE

ANY_VERSION = float("inf")
# Each operator's parser in delegates/gpu/common/model_builder.cc: CheckMaxSupportedOpVersion.
MAX_VERSIONS = {
    **dict.fromkeys(("ABS", "ADD", "DIV", "FLOOR", "LOG", "LOGISTIC", "NEG", "SUB"), 2),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "CONCATENATION", "PAD", "SLICE", "SOFTMAX"), 2),
    **dict.fromkeys(("HARD_SWISH", "MEAN", "REDUCE_MAX", "SUM"), ANY_VERSION),
    "CONV_2D": 6,
    "DEPTHWISE_CONV_2D": 6,
    "DEQUANTIZE": 3,
    "FULLY_CONNECTED": 9,
    "MUL": 3,
    "RELU": 2,
    "RESHAPE": 1,
}
OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
TYPES = schema.TensorType


def get_required_version(name, inputs):
    """Return the version that tools/versioning/op_version.cc gives a float model's operator."""
    if name == "DEQUANTIZE" and inputs[0].type == TYPES.INT8:
        return 5 if len(inputs[0].quantization.scale) > 1 else 2
    if name == "DEQUANTIZE" and inputs[0].type == TYPES.FLOAT16:
        return 3
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D") and inputs[1].type == TYPES.INT8:
        return 5 if name == "CONV_2D" else 6
    return 1


def check_gpu_compatibility(content):
    """Assert that the delegate accepts every operator, and return the operators' names."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (graph,) = model.subgraphs
    constants = {index for index, tensor in enumerate(graph.tensors) if tensor.buffer}
    names = set()
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        name = OPERATOR_NAMES[code.builtinCode]
        names.add(name)
        indices = [index for index in operator.inputs if index >= 0]
        inputs = [graph.tensors[index] for index in indices]
        assert code.version == get_required_version(name, inputs) <= MAX_VERSIONS[name], name
        if name == "DEQUANTIZE" and indices[0] in constants:
            # FP16GraphPartitionHelper folds only float16 back into a constant.
            assert inputs[0].type == TYPES.FLOAT16
            constants.add(operator.outputs[0])
            continue
        # The rest is from tools/versioning/gpu_compatibility.cc and GetOpsToReplace.
        runtime_inputs = [graph.tensors[index] for index in indices if index not in constants]
        assert runtime_inputs, name
        assert all(tensor.type in (TYPES.FLOAT32, TYPES.UINT8) for tensor in runtime_inputs), name
        assert all(len(tensor.shape) <= 4 for tensor in inputs), name
        if name in ("ADD", "MUL"):
            assert len(inputs[0].shape) == len(inputs[1].shape)
        elif name not in ("SUB", "DIV", "MAXIMUM", "MINIMUM", "CONCATENATION"):
            assert len(runtime_inputs) == 1, name
        if name == "SLICE":
            assert len(inputs[0].shape) in (3, 4)
    return names


def write_default_file(graph):
    simplify_graph(graph)
    pixels = np.random.default_rng(0).integers(
        0, 256, (graph.image_size, graph.image_size, 3), np.uint8
    )
    return write_tflite(graph, plan_int8_weights(graph, [pixels]), all_outputs=False)


def parse_graph(directory):
    return OnnxGraph.parse((directory / MODEL_FILE).read_bytes(), ["probabilities", "unknown"])


def test_gpu_delegate_accepts_every_operator_of_default_file(model):
    content = write_default_file(parse_graph(model.path))
    assert {"CONV_2D", "FULLY_CONNECTED", "FLOOR"} <= check_gpu_compatibility(content)
    assert len(content) < 0.3 * (model.path / MODEL_FILE).stat().st_size


def test_matrix_slice_is_written_at_rank_four(model):
    graph = parse_graph(model.path)
    first_slice = next(node for node in graph.nodes if node.op == "Slice")
    first_slice.inputs[1] = graph.add_constant(np.array([2], np.int64))
    graph.outputs = [first_slice.output]
    graph.remove_dead_nodes()
    pixels = np.full((graph.image_size, graph.image_size, 3), 90, np.uint8)
    expected = graph.create_runner(graph.outputs)(pixels)[first_slice.output]
    content = write_tflite(graph, QuantizationPlan(), all_outputs=True)
    assert "SLICE" in check_gpu_compatibility(content)
    outputs = Interpreter(model_content=content).get_signature_runner()(pixels=pixels[None])
    assert outputs[first_slice.output] == pytest.approx(expected, abs=1e-3)


def test_weights_beyond_float16_range_stay_float32():
    builder = TfliteBuilder()
    index = builder.add_float16_constant(np.float32([1e6]))
    assert builder.graph.tensors[index].type == TYPES.FLOAT32
    assert builder.graph.operators == []
