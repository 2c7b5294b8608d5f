"""The ONNX writer. int8 is written in the QDQ form, which most runtimes accept."""

from dataclasses import replace

import numpy as np
import onnx

from tellapart.export.graph import Array, OnnxGraph
from tellapart.export.quantization.plan import QuantizationPlan


def write_onnx(graph: OnnxGraph, plan: QuantizationPlan) -> bytes:
    """Serialize `graph`, quantized as `plan` specifies."""
    result = replace(graph, nodes=[], constants=dict(graph.constants))
    examples = graph.compute_example_tensors()
    qdq_outputs: dict[str, str] = {}

    def insert_qdq(name: str) -> str:
        """Return the tensor after a QuantizeLinear and DequantizeLinear pair, if it needs one."""
        params = plan.tensor_params.get(name)
        if params is None or (name in examples and examples[name].dtype != np.float32):
            return name
        if name not in qdq_outputs:
            scale = result.add_constant(np.array(params.scale, np.float32))
            zero_point = result.add_constant(np.array(params.zero_point, np.uint8))
            quantized: str | Array
            if name in graph.constants:
                quantized = params.quantize(graph.constants[name])
            else:
                quantized = result.add_node("QuantizeLinear", name, scale, zero_point)
            qdq_outputs[name] = result.add_node("DequantizeLinear", quantized, scale, zero_point)
        return qdq_outputs[name]

    for node in graph.nodes:
        is_int8 = node in plan.int8_nodes
        inputs = [insert_qdq(n) if is_int8 else qdq_outputs.get(n, n) for n in node.inputs]
        weights = plan.weights.get(node)
        if weights and is_int8:
            zero_points = np.zeros(len(weights.scales), np.int8)
            bias = weights.quantize_bias(plan.tensor_params[node.inputs[0]])
            inputs[1:] = [
                result.add_node(
                    "DequantizeLinear", weights.kernel, weights.scales, zero_points, axis=0
                ),
                result.add_node("DequantizeLinear", *bias, axis=0),
            ]
        elif weights:  # ONNX Runtime constant-folds Cast and Mul, but not DequantizeLinear.
            unscaled_kernel = result.add_node("Cast", weights.kernel, to=onnx.TensorProto.FLOAT)
            kernel = result.add_node("Mul", unscaled_kernel, weights.scales[:, None, None, None])
            inputs[1:] = [kernel, result.add_constant(weights.bias)]
        result.nodes.append(replace(node, inputs=inputs))
        if is_int8:
            insert_qdq(node.output)
    return result.serialize()
