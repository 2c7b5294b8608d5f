"""Compare int8 with float on one core: the whole model, and each of its convolutions alone.

python -m benchmarks.export.int8_speed RUN

A convolution alone has no conversion, activation or layout change around it, so the sum over all
convolutions is what the model would take if all its other operators were free.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import tellapart
from benchmarks.common import harness
from tellapart.export.graph import OnnxGraph
from tellapart.export.graph_passes import simplify_graph
from tellapart.export.tflite.flatbuffer import TfliteBuilder, build_options, build_quantization

REPEAT_COUNT = 30
RUNTIMES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}


def measure_cpu_milliseconds(function):
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.thread_time()
        function()
        durations.append(time.thread_time() - start_time)
    return 1000 * min(durations)


def create_session(model, profile_directory=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if profile_directory:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_directory / "profile")
    return onnxruntime.InferenceSession(model, options)


def time_model(path, pixels):
    if path.suffix == ".onnx":
        session = create_session(path)
        return measure_cpu_milliseconds(lambda: session.run(None, {"pixels": pixels}))
    runner = Interpreter(str(path), num_threads=1).get_signature_runner()
    return measure_cpu_milliseconds(lambda: runner(pixels=pixels))


def time_litert_conv(conv, kernel, source, output, is_int8):
    """Time a TFLite file whose only operator is `conv`, with per-channel weights in int8."""
    builder = TfliteBuilder()
    dtype = np.int8 if is_int8 else np.float32
    is_depthwise = conv.attributes.get("group", 1) > 1
    layout = (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1)
    per_tensor = build_quantization(1.0) if is_int8 else None
    scales = np.full(len(kernel), 0.01)
    input_tensor, output_tensor = (
        builder.add_tensor(example.transpose(0, 2, 3, 1).shape, dtype, per_tensor)
        for example in (source, output)
    )
    weights = builder.add_constant(
        np.ones_like(kernel, dtype).transpose(layout),
        build_quantization(scales, axis=layout.index(0)) if is_int8 else None,
    )
    bias = builder.add_constant(
        np.zeros(len(kernel), np.int32 if is_int8 else np.float32),
        build_quantization(scales) if is_int8 else None,
    )
    stride = conv.attributes.get("strides", [1])[0]
    window = {"strideH": stride, "strideW": stride, "padding": schema.Padding.SAME}
    name = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"
    if is_depthwise:
        options = build_options("DepthwiseConv2D", depthMultiplier=1, **window)
    else:
        options = build_options("Conv2D", **window)
    builder.add_operator(name, [input_tensor, weights, bias], output_tensor, options)
    builder.mark_input(input_tensor, "input")
    builder.mark_output(output_tensor, "output")
    interpreter = Interpreter(model_content=builder.serialize(b"-"), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.tensor(input_tensor)().fill(1)
    return measure_cpu_milliseconds(interpreter.invoke)


def time_onnx_conv(conv, kernel, source, is_int8, directory):
    """Time the convolution's own kernel, with the profiler, which leaves out layout changes."""
    source = np.ones_like(source, np.uint8 if is_int8 else np.float32)
    constants = {"w": np.ones_like(kernel, np.int8 if is_int8 else np.float32)}
    if is_int8:
        constants |= {"scale": np.float32(1), "zero": np.uint8(0), "w_zero": np.int8(0)}
        inputs = ["x", "scale", "zero", "w", "scale", "w_zero", "scale", "zero"]
        node = helper.make_node("QLinearConv", inputs, ["y"], **conv.attributes)
    else:
        node = helper.make_node("Conv", ["x", "w"], ["y"], **conv.attributes)
    input_type = helper.np_dtype_to_tensor_dtype(source.dtype)
    graph = helper.make_graph(
        [node],
        "conv",
        [helper.make_tensor_value_info("x", input_type, source.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = create_session(model.SerializeToString(), directory)
    for _ in range(REPEAT_COUNT):
        session.run(None, {"x": source})
    events = json.loads(Path(session.end_profiling()).read_text())
    return min(e["dur"] for e in events if "Conv" in e["args"].get("op_name", "")) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run_directory = parser.parse_args().run
    graph = OnnxGraph.parse((run_directory / "model.onnx").read_bytes(), ["probabilities"])
    simplify_graph(graph)
    examples = graph.compute_example_tensors()
    convs = graph.find_nodes("Conv")
    largest_conv = max(
        convs, key=lambda c: examples[c.output].size * graph.get_weights(c)[0][0].size
    )

    milliseconds = defaultdict(lambda: {"float": 0.0, "int8": 0.0})
    with harness.create_temporary_directory() as directory:
        for export_format, runtime in RUNTIMES.items():
            paths = {
                precision: tellapart.load(run_directory)
                .export(export_format, precision, directory, progress=False)
                .path
                for precision in ("float", "int8")
            }
            for precision, path in paths.items():
                duration = time_model(path, examples["pixels"] + 100)
                milliseconds[runtime, "the whole model"][precision] = duration
            for conv in convs:
                kernel, _ = graph.get_weights(conv)
                source = examples[conv.inputs[0]]
                for precision in paths:
                    is_int8 = precision == "int8"
                    if export_format == "onnx":
                        duration = time_onnx_conv(conv, kernel, source, is_int8, directory)
                    else:
                        output = examples[conv.output]
                        duration = time_litert_conv(conv, kernel, source, output, is_int8)
                    milliseconds[runtime, "every convolution alone, summed"][precision] += duration
                    if conv is largest_conv:
                        shapes = f"{list(kernel.shape)} on {list(source.shape[2:])}"
                        milliseconds[runtime, f"the largest, {shapes}"][precision] = duration
    rows = [
        [*key, f"{row['float']:.2f}", f"{row['int8']:.2f}", f"{row['float'] / row['int8']:.2f}"]
        for key, row in milliseconds.items()
    ]
    harness.print_table(["Runtime", "Measured", "float ms", "int8 ms", "Speed-up"], rows)


if __name__ == "__main__":
    main()
