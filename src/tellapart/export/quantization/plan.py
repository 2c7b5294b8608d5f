"""The quantization plan: what is stored and computed in int8. Every format follows one plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tellapart.export.graph import INPUT_NAME, Array, Node, OnnxGraph
from tellapart.export.graph_passes import find_fused_activations
from tellapart.export.quantization.equalization import (
    broadcast_to_kernel,
    decompose_hard_swish,
    equalize_channels,
)
from tellapart.export.quantization.observers import (
    QuantizationParams,
    choose_quantization_params,
    measure_channel_statistics,
)
from tellapart.imaging.decoding import Pixels

PIXEL_PARAMS = QuantizationParams(1.0, 0)
FULL_RANGE = 127
# On x86 without VNNI, ONNX Runtime adds pairs of products in 16 bits, which saturate past this.
SAFE_RANGE = 2**15 // (2 * 255)

# These move or average values, and runtimes require equal parameters for input and output.
_SAME_SCALE_OPS = ("Cast", "Transpose", "Reshape", "Flatten", "Pad", "MaxPool", "AveragePool")
_RESCALING_OPS = (
    *("Add", "Mul", "Relu", "Clip", "HardSwish", "Sigmoid"),
    *("ReduceMean", "GlobalAveragePool"),
)
_SIGMOID_PARAMS = QuantizationParams(1 / 256, 0)  # the only ones that TFLite allows for it


class QuantizedWeights(NamedTuple):
    """A convolution's int8 kernel with one scale per output channel, and its float bias."""

    kernel: Array
    scales: Array
    bias: Array

    def quantize_bias(self, input_params: QuantizationParams) -> tuple[Array, Array]:
        """Return the bias in int32, and its scales."""
        scales = (self.scales * input_params.scale).astype(np.float32)
        return np.rint(self.bias / scales).astype(np.int32), scales


@dataclass(frozen=True)
class QuantizationPlan:
    """What to quantize in a graph. The default plan leaves everything in float.

    Attributes:
        weights: The convolutions whose kernels are stored in int8.
        int8_nodes: The nodes that compute in int8.
        tensor_params: The parameters of the inputs and outputs of `int8_nodes`.
    """

    weights: dict[Node, QuantizedWeights] = field(default_factory=dict)
    int8_nodes: set[Node] = field(default_factory=set)
    tensor_params: dict[str, QuantizationParams] = field(default_factory=dict)


def plan_int8_weights(graph: OnnxGraph, images: Sequence[Pixels]) -> QuantizationPlan:
    """Equalize `graph` in place, and plan weight-only quantization."""
    convs = graph.find_nodes("Conv")
    _equalize_graph(graph, _list_materialized_tensors(graph, convs), images)
    input_names = list(dict.fromkeys(conv.inputs[0] for conv in convs))
    statistics = measure_channel_statistics(graph, input_names, images)
    return QuantizationPlan(
        {conv: _quantize_weights(graph, conv, statistics[conv.inputs[0]].mean) for conv in convs}
    )


def plan_full_int8(
    graph: OnnxGraph, images: Sequence[Pixels], max_weight: int = FULL_RANGE
) -> QuantizationPlan:
    """Equalize `graph` in place, and plan static quantization of weights and activations.

    `max_weight` is the largest integer weight of a convolution that is not depthwise.
    """
    for conv in graph.find_nodes("Conv"):
        decompose_hard_swish(graph, conv)
    nodes = find_backbone_nodes(graph)
    _tile_normalization_constants(graph, nodes)
    same_scale_outputs = {node.output for node in nodes if node.op in _SAME_SCALE_OPS}
    observed_names = [
        name for name in _list_materialized_tensors(graph, nodes) if name not in same_scale_outputs
    ]
    _equalize_graph(graph, observed_names, images)

    convs = graph.find_nodes("Conv")
    measured_names = list(dict.fromkeys(observed_names + [conv.inputs[0] for conv in convs]))
    statistics = measure_channel_statistics(graph, measured_names, images)
    ranges = {
        name: (float(statistics[name].minimum.min()), float(statistics[name].maximum.max()))
        for name in observed_names
    }
    params = {INPUT_NAME: PIXEL_PARAMS} | choose_quantization_params(graph, ranges, images)
    for node in nodes:
        if node.op in _SAME_SCALE_OPS:
            params[node.output] = params[node.inputs[0]]
        elif node.op == "Sigmoid":
            params[node.output] = _SIGMOID_PARAMS
        elif node.op in ("Add", "Mul"):
            for name in set(node.inputs) & graph.constants.keys():
                constant = graph.constants[name]
                params[name] = QuantizationParams.from_range(constant.min(), constant.max())

    weights = {}
    for conv in convs:
        source = conv.inputs[0]
        weights[conv] = _quantize_weights(
            graph, conv, statistics[source].mean, params[source].scale, max_weight
        )
    return QuantizationPlan(weights, set(nodes), params)


def find_backbone_nodes(graph: OnnxGraph) -> list[Node]:
    """Return the convolutions and the nodes between them, which tolerate reduced precision.

    The output activation, the `unknown` score and a crop's arithmetic are not among them.
    """
    fused_activations = find_fused_activations(graph)
    reachable_tensors = {INPUT_NAME}
    reachable_nodes = []
    for node in graph.nodes:
        inputs = _get_data_inputs(graph, node)
        is_supported = node.op in _SAME_SCALE_OPS + _RESCALING_OPS and (
            node.op != "Clip" or node in fused_activations.values()
        )
        if node.op == "Conv" or (is_supported and inputs and reachable_tensors.issuperset(inputs)):
            reachable_tensors.add(node.output)
            reachable_nodes.append(node)

    required_tensors = {
        activation.output for node, activation in fused_activations.items() if node.op == "Conv"
    }
    required_nodes = []
    for node in reversed(reachable_nodes):
        if node.op == "Conv" or node.output in required_tensors:
            required_tensors.update(node.inputs)
            required_nodes.append(node)
    return required_nodes[::-1]


def _tile_normalization_constants(graph: OnnxGraph, nodes: Sequence[Node]) -> None:
    """Repeat the per-channel constants of the input normalization along the image's width.

    int8 kernels are channels last, and are not vectorized when they broadcast over 3 channels.
    """
    examples = graph.compute_example_tensors()
    for node in (node for node in nodes if node.op in ("Add", "Mul")):
        constant = graph.constants.get(node.inputs[1])
        if constant is not None and constant.shape == (1, 3, 1, 1):
            width = examples[node.output].shape[3]
            node.inputs[1] = graph.add_constant(constant.repeat(width, axis=3))


def _equalize_graph(graph: OnnxGraph, names: Sequence[str], images: Sequence[Pixels]) -> None:
    magnitudes = {
        name: np.maximum(-statistics.minimum, statistics.maximum)
        for name, statistics in measure_channel_statistics(graph, names, images).items()
    }
    equalize_channels(graph, set(find_backbone_nodes(graph)), magnitudes)


def _get_data_inputs(graph: OnnxGraph, node: Node) -> list[str]:
    """Return the node's variable inputs, without any that only give a shape."""
    return graph.get_variable_inputs(node)[: 1 if node.op in _SAME_SCALE_OPS else None]


def _list_materialized_tensors(graph: OnnxGraph, nodes: Sequence[Node]) -> list[str]:
    """List the tensors that `nodes` read or write, except the inputs of fused activations."""
    fused_activations = find_fused_activations(graph)
    excluded_names = {INPUT_NAME} | {node.output for node in fused_activations}
    names = (
        name
        for node in nodes
        for name in [*_get_data_inputs(graph, node), fused_activations.get(node, node).output]
    )
    return [name for name in dict.fromkeys(names) if name not in excluded_names]


def _quantize_weights(
    graph: OnnxGraph,
    conv: Node,
    input_mean: Array,
    input_scale: float = 1,
    max_weight: int = FULL_RANGE,
) -> QuantizedWeights:
    """Quantize symmetrically per output channel, with bias correction (Nagel et al., 2019)."""
    kernel, bias = graph.get_weights(conv)
    is_depthwise = kernel.shape[:2] == (conv.attributes.get("group", 1), 1)
    if is_depthwise:
        max_weight = FULL_RANGE
    # A dead channel's weights are so small that its bias would overflow int32 at their scale.
    min_scales = np.maximum(np.abs(bias) / (input_scale * 2**28), 1e-7)
    scales = np.maximum(np.abs(kernel).max((1, 2, 3)) / max_weight, min_scales).astype(np.float32)
    quantized_kernel = np.rint(kernel / scales[:, None, None, None]).astype(np.int8)
    rounding_error = kernel - quantized_kernel * scales[:, None, None, None]
    bias = bias + (rounding_error * broadcast_to_kernel(input_mean, kernel)).sum((1, 2, 3))
    return QuantizedWeights(quantized_kernel, scales, bias.astype(np.float32))
