"""Cross-layer equalization (Nagel et al., 2019), driven by the measured activation ranges.

An int8 tensor has one scale. MobileNet's channels differ a hundredfold in range, so the narrow
ones would be quantized to one or two levels. Where only linear operators and ReLUs connect two
convolutions, a channel can be scaled up by its producers and down by its consumers, which leaves
the model's outputs unchanged.
"""

from collections.abc import Mapping

import numpy as np

from tellapart.export.graph import Array, Node, OnnxGraph

_MAX_GAIN = 8  # A channel that is small on the calibration images may be large on others.
_SCALE_EQUIVARIANT_OPS = ("Relu", "GlobalAveragePool", "MaxPool")


def decompose_hard_swish(graph: OnnxGraph, conv: Node) -> None:
    """Rewrite a hard-swish after `conv` as `x / 6 * ReLU6(x + 3)`.

    That form can be equalized, and more accelerators support it in int8.
    """
    hard_swish, *other_consumers = graph.get_consumers()[conv.output]
    if other_consumers or hard_swish.op != "HardSwish":
        return
    kernel, bias = graph.get_weights(conv)
    graph.set_weights(conv, kernel / 6, bias / 6)
    output = hard_swish.output
    gate_input = _create_affine_conv(graph, conv.output, f"{output}.1", len(bias), 6, 3)
    bounds = [graph.add_constant(np.array(bound, np.float32)) for bound in (0, 6)]
    gate = Node("Clip", [gate_input.output, *bounds], [f"{output}.2"])
    new_nodes = [gate_input, gate, Node("Mul", [conv.output, gate.output], [output])]
    for residual_add in (node for node in graph.get_consumers()[output] if node.op == "Add"):
        # An identity convolution, so that the sum's ranges do not limit these channels' gains.
        identity = _create_affine_conv(graph, output, f"{residual_add.output}.1", len(bias), 1, 0)
        residual_add.inputs[residual_add.inputs.index(output)] = identity.output
        new_nodes.append(identity)
    index = graph.nodes.index(hard_swish)
    graph.nodes[index : index + 1] = new_nodes


def _create_affine_conv(
    graph: OnnxGraph, source: str, output: str, channel_count: int, scale: float, shift: float
) -> Node:
    """Return a 1 x 1 depthwise convolution that computes `source * scale + shift`."""
    conv = Node("Conv", [source], [output], {"group": channel_count})
    graph.set_weights(conv, np.full((channel_count, 1, 1, 1), scale), np.full(channel_count, shift))
    return conv


def find_activation_floors(graph: OnnxGraph) -> dict[str, Array]:
    """Map each hard-swish input to the per-channel value below which the output is 0.

    Most of the input's range lies below that value, and needs no quantization levels.
    """
    floors: dict[str, Array] = {}
    for name, consumers in graph.get_consumers().items():
        if [node.op for node in consumers] == ["HardSwish"]:
            floors[name] = np.array(-3, np.float32)
        elif consumers[0].op == "Conv" and consumers[0].output == f"{consumers[-1].output}.1":
            kernel, bias = graph.get_weights(consumers[0])  # the gate of `decompose_hard_swish`
            floors[name] = -bias[:, None, None] / kernel[:, 0]
    return floors


def equalize_channels(
    graph: OnnxGraph, backbone_nodes: set[Node], magnitudes: Mapping[str, Array]
) -> None:
    """Rescale each tensor's channels towards the range of its widest channel.

    Args:
        graph: The graph to edit in place.
        backbone_nodes: The convolutions and the nodes between them. Any other consumer of a
            rescaled tensor gets the original scale back.
        magnitudes: Each channel's largest absolute value, by tensor.
    """
    producers = graph.get_producers()
    all_consumers = graph.get_consumers()
    consumers = {
        name: [node for node in nodes if node in backbone_nodes]
        for name, nodes in all_consumers.items()
    }
    visited: set[str] = set()
    for conv in graph.find_nodes("Conv"):
        if conv.output in visited:
            continue
        group = _find_coupled_tensors(graph, conv.output, producers, consumers)
        visited |= group
        if not _can_rescale_group(graph, group, producers, consumers):
            continue
        group_magnitudes = [magnitudes[name] for name in group if name in magnitudes]
        channel_magnitudes = np.max(group_magnitudes, axis=0, initial=1e-9)
        gains = np.minimum(channel_magnitudes.max() / channel_magnitudes, _MAX_GAIN)
        _rescale_convolutions(graph, group, gains)
        for name in sorted(group):
            external_consumers = [n for n in all_consumers[name] if n not in backbone_nodes]
            if external_consumers:
                inverse_gains = graph.add_constant((1 / gains[:, None, None]).astype(np.float32))
                inverse = Node("Mul", [name, inverse_gains], [f"{name}.0"])
                graph.nodes.insert(graph.nodes.index(producers[name]) + 1, inverse)
                for node in external_consumers:
                    node.inputs = [inverse.output if n == name else n for n in node.inputs]


def broadcast_to_kernel(input_values: Array, kernel: Array) -> Array:
    """Arrange one value per input channel so that it broadcasts with a (grouped) `kernel`."""
    group_values = input_values.reshape(-1, kernel.shape[1], 1, 1)
    return group_values.repeat(len(kernel) // len(group_values), axis=0)


def _rescale_convolutions(graph: OnnxGraph, group: set[str], gains: Array) -> None:
    """Multiply the producers of `group` by `gains`, and divide its consumers by them."""
    for conv in graph.find_nodes("Conv"):
        kernel, bias = graph.get_weights(conv)
        if conv.output in group:
            kernel = kernel * gains[:, None, None, None]
            bias = bias * gains
        if conv.inputs[0] in group:
            kernel = kernel / broadcast_to_kernel(gains, kernel)
        if conv.output in group or conv.inputs[0] in group:
            graph.set_weights(conv, kernel, bias)


def _can_rescale_group(
    graph: OnnxGraph,
    group: set[str],
    producers: Mapping[str, Node],
    consumers: Mapping[str, list[Node]],
) -> bool:
    """Return whether convolutions bound `group` on all sides, with equivariant nodes inside."""
    group_consumers = [node for name in group for node in consumers[name]]
    nodes = [producers[name] for name in group] + group_consumers
    is_equivariant = all(
        node.op == "Conv" or _get_equivariant_inputs(graph, node, producers) for node in nodes
    )
    is_gate = any(node.op != "Conv" and node.output not in group for node in group_consumers)
    return bool(group_consumers) and is_equivariant and not is_gate


def _get_equivariant_inputs(
    graph: OnnxGraph, node: Node, producers: Mapping[str, Node]
) -> list[str]:
    """Return the inputs for which scaling a channel scales the same channel of the output."""
    inputs = graph.get_variable_inputs(node)
    if node.op in _SCALE_EQUIVARIANT_OPS:
        return inputs
    if node.op == "Add" and len(inputs) == 2:
        return inputs
    if node.op == "Mul" and len(inputs) == 2:  # In squeeze-excite, the second input is the gate.
        return inputs[:1] if producers[inputs[1]].op in ("Mul", "Clip", "Sigmoid") else []
    return []


def _find_coupled_tensors(
    graph: OnnxGraph, start: str, producers: Mapping[str, Node], consumers: Mapping[str, list[Node]]
) -> set[str]:
    """Find by depth-first search the tensors that must be scaled together with `start`."""
    group: set[str] = set()
    stack = [start]
    while stack:
        name = stack.pop()
        if name in group:
            continue
        group.add(name)
        stack += _get_equivariant_inputs(graph, producers[name], producers)
        for consumer in consumers[name]:
            if name in _get_equivariant_inputs(graph, consumer, producers):
                stack.append(consumer.output)
    return group
