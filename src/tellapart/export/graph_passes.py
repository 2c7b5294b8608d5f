"""Folding and lowering passes that keep a graph's outputs, in operators that mobile runtimes fuse.

After `simplify_graph`, every layer with weights is a `Conv` that includes the scaling around it.
"""

import numpy as np

from tellapart.errors import ExportError
from tellapart.export.graph import Array, Node, OnnxGraph


def simplify_graph(graph: OnnxGraph) -> None:
    """Apply every pass to `graph`, in place."""
    examples = graph.compute_example_tensors()
    _fold_constants(graph, examples)
    for conv in graph.find_nodes("Conv"):
        if examples[conv.output].ndim != 4 or len(graph.get_variable_inputs(conv)) > 1:
            raise ExportError(
                "This model has a one-dimensional convolution, or one with computed weights, so "
                "it exports only as float ONNX."
            )
    _fold_batch_norms(graph)
    graph.nodes = [
        lowered_node
        for node in graph.nodes
        for lowered_node in _lower_node(graph, node, examples[node.output].ndim)
    ]
    _remove_flatten_before_conv(graph)
    _fold_scalars(graph)


def find_fused_activations(graph: OnnxGraph) -> dict[Node, Node]:
    """Map each `Conv` or `Add` to the ReLU or ReLU6 after it, which runtimes fuse into it."""
    consumers = graph.get_consumers()
    fused_activations = {}
    for node in graph.nodes:
        if node.op in ("Conv", "Add") and len(consumers[node.output]) == 1:
            (consumer,) = consumers[node.output]
            bounds = [graph.constants.get(name) for name in consumer.inputs[1:]]
            if consumer.op == "Relu" or (consumer.op == "Clip" and bounds == [0, 6]):
                fused_activations[node] = consumer
    return fused_activations


def _fold_constants(graph: OnnxGraph, examples: dict[str, Array]) -> None:
    for node in list(graph.nodes):
        if not graph.get_variable_inputs(node):
            graph.constants.update({name: examples[name] for name in node.outputs})
            graph.nodes.remove(node)


def _fold_batch_norms(graph: OnnxGraph) -> None:
    """Fold the head's BatchNorm into the dense layer that follows it."""
    consumers = graph.get_consumers()
    for batch_norm in graph.find_nodes("BatchNormalization"):
        dense, *other_consumers = consumers[batch_norm.output]
        if not other_consumers and _is_dense(graph, dense):
            scale, shift = _compute_batch_norm_affine(graph, batch_norm)
            kernel, bias = _get_dense_weights(graph, dense)
            graph.set_weights(dense, kernel * scale, bias + kernel @ shift)
            dense.attributes = {"transB": 1}
            dense.inputs[0] = batch_norm.inputs[0]
            graph.nodes.remove(batch_norm)


def _compute_batch_norm_affine(graph: OnnxGraph, batch_norm: Node) -> tuple[Array, Array]:
    """Return the per-channel scale and shift that are equivalent to `batch_norm`."""
    weight, bias, mean, variance = (graph.constants[name] for name in batch_norm.inputs[1:])
    scale = weight / np.sqrt(variance + batch_norm.attributes.get("epsilon", 1e-5))
    return scale, bias - mean * scale


def _is_dense(graph: OnnxGraph, node: Node) -> bool:
    is_scaled = any(node.attributes.get(name, 1) != 1 for name in ("alpha", "beta"))
    has_constant_weights = graph.get_variable_inputs(node) == node.inputs[:1]
    return node.op == "Gemm" and has_constant_weights and not is_scaled


def _get_dense_weights(graph: OnnxGraph, dense: Node) -> tuple[Array, Array]:
    """Return the kernel `[out_features, in_features]` and the bias."""
    kernel = graph.constants[dense.inputs[1]]
    kernel = kernel if dense.attributes.get("transB") else kernel.T
    return kernel, graph.constants[dense.inputs[2]] if dense.inputs[2:] else np.zeros(len(kernel))


def _lower_node(graph: OnnxGraph, node: Node, rank: int) -> list[Node]:
    """Return simpler nodes that are equivalent to `node`, whose output has `rank` axes."""

    def add_float(value: Array | float) -> str:
        return graph.add_constant(np.asarray(value, np.float32))

    def chain_nodes(*steps: tuple[str, list[str]]) -> list[Node]:
        names = [node.inputs[0], *(f"{node.output}.{i}" for i in range(1, len(steps))), node.output]
        return [Node(op, [names[i], *rest], [names[i + 1]]) for i, (op, rest) in enumerate(steps)]

    if node.op == "HardSigmoid":  # TFLite lacks it, but fuses ReLU6 into a convolution.
        return chain_nodes(
            ("Mul", [add_float(6 * node.attributes.get("alpha", 0.2))]),
            ("Add", [add_float(6 * node.attributes.get("beta", 0.5))]),
            ("Clip", [add_float(0), add_float(6)]),
            ("Mul", [add_float(1 / 6)]),
        )
    if node.op == "BatchNormalization":
        channel_shape = [-1] + [1] * (rank - 2)
        scale, shift = _compute_batch_norm_affine(graph, node)
        return chain_nodes(
            ("Mul", [add_float(scale.reshape(channel_shape))]),
            ("Add", [add_float(shift.reshape(channel_shape))]),
        )
    if _is_dense(graph, node):  # Older runtimes have per-channel scales only for convolutions.
        kernel, bias = _get_dense_weights(graph, node)
        shape = graph.add_constant(np.array([-1, kernel.shape[1], 1, 1], np.int64))
        reshape, conv, flatten = chain_nodes(("Reshape", [shape]), ("Conv", []), ("Flatten", []))
        graph.set_weights(conv, kernel[:, :, None, None], bias)
        return [reshape, conv, flatten]
    if node.op == "ReduceMean" and rank == 4 and node.attributes.get("axes") == [2, 3]:
        return chain_nodes(("GlobalAveragePool", []))  # ONNX Runtime has no int8 ReduceMean.
    if node.op == "Div" and node.inputs[1] in graph.constants:
        divisor = graph.constants[node.inputs[1]]
        if divisor.dtype == np.float32:
            return chain_nodes(("Mul", [add_float(1 / divisor)]))
    return [node]


def _remove_flatten_before_conv(graph: OnnxGraph) -> None:
    """Connect a lowered dense layer directly to the global pooling before it."""
    producers = graph.get_producers()
    for conv in graph.find_nodes("Conv"):
        path = [producers[conv.inputs[0]]]
        while path[-1].op in ("Reshape", "Flatten") and path[-1].inputs[0] in producers:
            path.append(producers[path[-1].inputs[0]])
        if [node.op for node in path] == ["Reshape", "Flatten", "GlobalAveragePool"]:
            conv.inputs[0] = path[-1].output
    graph.remove_dead_nodes()


def _fold_scalars(graph: OnnxGraph) -> None:
    """Fold each `Add` or `Mul` with a scalar operand into the convolution before it."""
    consumers = graph.get_consumers()
    for conv in graph.find_nodes("Conv"):
        while len(consumers[conv.output]) == 1:
            (consumer,) = consumers[conv.output]
            if consumer.op == "Flatten" and len(consumers[consumer.output]) == 1:
                (next_consumer,) = consumers[consumer.output]
                if _has_scalar_operand(graph, next_consumer):
                    consumer.outputs = next_consumer.outputs
                    _fold_scalar_into_conv(graph, conv, next_consumer)
                break
            if not _has_scalar_operand(graph, consumer):
                break
            conv.outputs = consumer.outputs
            _fold_scalar_into_conv(graph, conv, consumer)


def _has_scalar_operand(graph: OnnxGraph, node: Node) -> bool:
    return node.op in ("Mul", "Add") and np.size(graph.constants.get(node.inputs[1], ())) == 1


def _fold_scalar_into_conv(graph: OnnxGraph, conv: Node, scalar_node: Node) -> None:
    scalar = graph.constants[scalar_node.inputs[1]].item()
    kernel, bias = graph.get_weights(conv)
    if scalar_node.op == "Mul":
        graph.set_weights(conv, kernel * scalar, bias * scalar)
    else:
        graph.set_weights(conv, kernel, bias + scalar)
    graph.nodes.remove(scalar_node)
