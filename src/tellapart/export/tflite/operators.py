"""Translation of the ONNX operators of a convolutional model to TFLite's built-in operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tellapart.errors import ExportError
from tellapart.export.graph import Node, OnnxGraph
from tellapart.export.graph_passes import find_fused_activations
from tellapart.export.quantization.plan import QuantizationPlan
from tellapart.export.tflite.flatbuffer import TfliteBuilder, build_options, build_quantization
from tellapart.export.tflite.tensors import CHANNELS_LAST, AxisOrder, StoredTensor, TensorTable

_ELEMENTWISE = {
    "Add": "ADD",
    "Sub": "SUB",
    "Mul": "MUL",
    "Div": "DIV",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Relu": "RELU",
    "HardSwish": "HARD_SWISH",
    "Sigmoid": "LOGISTIC",
    "Floor": "FLOOR",
    "Sqrt": "SQRT",
    "Log": "LOG",
    "Abs": "ABS",
    "Neg": "NEG",
}
_REDUCTIONS = {
    "GlobalAveragePool": "MEAN",
    "ReduceMean": "MEAN",
    "ReduceSum": "SUM",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
}
_POOLS = {"AveragePool": "AVERAGE_POOL_2D", "MaxPool": "MAX_POOL_2D"}
_ACTIVATIONS = {
    "Relu": schema.ActivationFunctionType.RELU,
    "Clip": schema.ActivationFunctionType.RELU6,
}
# On a CPU, a float convolution with int8 weights quantizes its input dynamically. Small kernels
# are sensitive to that and are little of the file, so they are stored as float16 instead.
_MIN_HYBRID_KERNEL_SIZE = 2**14


class _NodeTranslator:
    """Translates one node, and its fused activation, from tensor `source` to tensor `result`."""

    def __init__(
        self, tensors: TensorTable, graph: OnnxGraph, node: Node, activation: Node | None
    ) -> None:
        self.tensors = tensors
        self.builder = tensors.builder
        self.graph = graph
        self.node = node
        self.source = node.inputs[0]
        self.result = (activation or node).output
        self.is_int8 = node in tensors.plan.int8_nodes
        self.activation = _ACTIVATIONS[activation.op] if activation else 0

    @property
    def order(self) -> AxisOrder:
        """The axis order of the largest variable input, which minimizes transposes."""
        names = [name for name in self.node.inputs if name in self.tensors.stored]
        largest = max(names, key=lambda name: self.tensors.examples[name].size)
        has_same_rank = (
            self.tensors.examples[largest].ndim == self.tensors.examples[self.result].ndim
        )
        return (
            self.tensors.stored[largest].order
            if has_same_rank
            else self.tensors.get_onnx_order(self.result)
        )

    def get_input(self, order: AxisOrder, name: str | None = None) -> int:
        return self.tensors.get_input(name or self.source, order, self.is_int8)

    def get_static_input(self, index: int) -> Any:
        """Return a static input as Python numbers, or None if it is omitted."""
        name = self.node.inputs[index] if index < len(self.node.inputs) else ""
        if name and name not in self.tensors.static_tensors:
            raise _create_unsupported_error(f"{self.node.op} with computed parameters")
        return self.tensors.examples[name].tolist() if name else None

    def get_axis(self, default: int) -> int:
        axis: int = self.node.attributes.get("axis", default)
        return axis % self.tensors.examples[self.source].ndim

    def emit_operator(
        self, name: str, inputs: Sequence[int], order: AxisOrder, options: Any = None
    ) -> None:
        output = self.tensors.add_output(self.result, order, self.is_int8)
        self.builder.add_operator(name, inputs, output, options)

    def translate_elementwise(self) -> None:
        op = self.node.op
        order = self.order
        options = None
        if op in ("Add", "Sub", "Mul", "Div"):
            options = build_options(op, fusedActivationFunction=self.activation)
        inputs = [self.get_input(order, name) for name in self.node.inputs]
        self.emit_operator(_ELEMENTWISE[op], inputs, order, options)

    def translate_clip(self) -> None:
        order = self.order
        tensor = self.get_input(order)
        shape = self.tensors.get_shape(self.source, order)
        for name, bound in zip(("MAXIMUM", "MINIMUM"), self.node.inputs[1:], strict=False):
            if bound:
                output = self.tensors.add_tensor_like(self.result, shape, False)
                tensor = self.builder.add_operator(
                    name, [tensor, self.get_input(order, bound)], output
                )
        self.tensors.stored[self.result] = StoredTensor(tensor, order, False)

    def translate_cast(self) -> None:
        name = "CAST"
        if self.tensors.examples[self.source].dtype == np.uint8:  # accelerators lack CAST
            name = "QUANTIZE" if self.is_int8 else "DEQUANTIZE"
        self.emit_operator(name, [self.get_input(self.order)], self.order)

    def translate_transpose(self) -> None:
        stored_order = self.order
        permutation = self.node.attributes["perm"]
        is_int8 = self.is_int8 and self.tensors.examples[self.source].dtype == np.float32
        order = tuple(permutation.index(axis) for axis in stored_order)
        self.tensors.stored[self.result] = StoredTensor(
            self.get_input(stored_order), order, is_int8
        )

    def translate_reshape(self) -> None:
        order = self.tensors.get_onnx_order(self.result)
        shape = self.builder.add_int32_constant(self.tensors.get_shape(self.result, order))
        stored_order = self.tensors.stored[self.source].order
        onnx_order = self.tensors.get_onnx_order(self.source)
        source = self.get_input(
            stored_order
            if self.tensors.has_same_layout(self.source, stored_order, onnx_order)
            else onnx_order
        )
        self.emit_operator("RESHAPE", [source, shape], order)

    def _prepare_window(self, kernel: Sequence[int]) -> tuple[int, dict[str, Any]]:
        """Return the input, padded unless TFLite's SAME padding matches, and the window options."""
        top, left, bottom, right = self.node.attributes.get("pads", [0] * 4)
        stride_height, stride_width = self.node.attributes.get("strides", [1, 1])
        options = {
            "strideH": stride_height,
            "strideW": stride_width,
            "padding": schema.Padding.VALID,
        }
        tensor = self.get_input(CHANNELS_LAST)
        is_centered = [top + bottom + 1, left + right + 1] == list(kernel) and top == bottom
        if (
            self.node.op == "Conv"
            and is_centered
            and left == right
            and stride_height == stride_width == 1
        ):
            return tensor, options | {"padding": schema.Padding.SAME}
        if top or left or bottom or right:
            tensor = self._add_padding(
                CHANNELS_LAST, [[0, 0], [top, bottom], [left, right], [0, 0]]
            )
        return tensor, options

    def _add_padding(self, order: AxisOrder, pads: list[list[int]]) -> int:
        shape = self.tensors.get_shape(self.source, order) + np.sum(pads, axis=1)
        output = self.tensors.add_tensor_like(self.source, shape.tolist(), self.is_int8)
        return self.builder.add_operator(
            "PAD", [self.get_input(order), self.builder.add_int32_constant(pads)], output
        )

    def translate_pad(self) -> None:
        if self.node.attributes.get("mode", b"constant") != b"constant" or self.get_static_input(2):
            raise _create_unsupported_error("padding with anything but zeros")
        order = self.order
        pads = np.reshape(self.get_static_input(1), (2, -1)).T
        tensor = self._add_padding(order, pads[list(order)].tolist())
        self.tensors.stored[self.result] = StoredTensor(tensor, order, self.is_int8)

    def translate_pool(self) -> None:
        height, width = self.node.attributes["kernel_shape"]
        producer = self.graph.get_producers()[self.source]
        # Zero padding does not change the maximum of a ReLU's output.
        is_zero_padding_exact = self.node.op == "MaxPool" and producer.op == "Relu"
        is_padded = any(self.node.attributes.get("pads", []))
        spans = np.array(self.tensors.examples[self.source].shape[2:]) - (height, width)
        has_partial_window = (spans % self.node.attributes.get("strides", 1)).any()
        if (self.node.attributes.get("ceil_mode") and has_partial_window) or (
            is_padded and not is_zero_padding_exact
        ):
            raise _create_unsupported_error(f"a padded {self.node.op}")
        tensor, window = self._prepare_window([height, width])
        options = build_options("Pool2D", filterHeight=height, filterWidth=width, **window)
        self.emit_operator(_POOLS[self.node.op], [tensor], CHANNELS_LAST, options)

    def translate_conv(self) -> None:
        kernel, _ = self.graph.get_weights(self.node)
        groups = self.node.attributes.get("group", 1)
        if set(self.node.attributes.get("dilations", [1])) != {1}:
            raise _create_unsupported_error("a dilated convolution")
        tensor, window = self._prepare_window(kernel.shape[2:])
        window["fusedActivationFunction"] = self.activation
        layout: AxisOrder
        if groups > 1 and kernel.shape[1] == 1:
            name = "DEPTHWISE_CONV_2D"
            layout = (1, 2, 3, 0)
            options = build_options(
                "DepthwiseConv2D", depthMultiplier=len(kernel) // groups, **window
            )
        else:
            name = "CONV_2D"
            layout = CHANNELS_LAST
            options = build_options("Conv2D", **window)
        self.emit_operator(name, [tensor, *self._add_weights(layout)], CHANNELS_LAST, options)

    def _add_weights(self, layout: AxisOrder) -> tuple[int, int]:
        """Add the kernel and the bias, in forms that the GPU delegate reads as constants.

        That excludes a DEQUANTIZE of int8 weights: per-channel it is version 5, which the
        delegate rejects, and per-tensor it makes the kernel a runtime input.
        """
        builder = self.builder
        plan = self.tensors.plan
        kernel, bias = self.graph.get_weights(self.node)
        quantized = plan.weights.get(self.node)
        if quantized is None:
            return builder.add_constant(kernel.transpose(layout)), builder.add_constant(
                bias.astype(np.float32)
            )
        is_grouped = self.node.attributes.get("group", 1) > 1  # XNNPACK has no hybrid depthwise
        if not self.is_int8 and (is_grouped or kernel.size < _MIN_HYBRID_KERNEL_SIZE):
            stored_kernel = builder.add_float16_constant(kernel.transpose(layout))
            return stored_kernel, builder.add_constant(bias.astype(np.float32))
        int8_kernel = quantized.kernel.transpose(layout)
        stored_kernel = builder.add_constant(
            int8_kernel, build_quantization(quantized.scales, axis=layout.index(0))
        )
        if self.is_int8:
            bias, scales = quantized.quantize_bias(plan.tensor_params[self.source])
            return stored_kernel, builder.add_constant(bias, build_quantization(scales))
        return stored_kernel, builder.add_constant(quantized.bias)

    def translate_matmul(self) -> None:
        matrix = self.node.inputs[1]
        order = self.tensors.get_onnx_order(self.source)
        if matrix not in self.tensors.static_tensors or len(order) != 2:
            raise _create_unsupported_error("attention, or another product of two tensors")
        if self.tensors.plan.weights and not self.tensors.plan.int8_nodes:
            weights = self.builder.add_float16_constant(self.tensors.examples[matrix].T)
        else:
            weights = self.get_input((1, 0), matrix)
        inputs = [self.get_input(order), weights, -1]  # -1: no bias
        self.emit_operator("FULLY_CONNECTED", inputs, order, build_options("FullyConnected"))

    def translate_reduce(self) -> None:
        stored_order = self.tensors.stored[self.source].order
        rank = self.tensors.examples[self.source].ndim
        axes = [2, 3] if self.node.op == "GlobalAveragePool" else self.node.attributes.get("axes")
        axes = [axis % rank for axis in axes or self.get_static_input(1) or range(rank)]
        keep_dims = bool(self.node.attributes.get("keepdims", 1))
        kept_axes = [axis for axis in stored_order if keep_dims or axis not in axes]
        inputs = [
            self.get_input(stored_order),
            self.builder.add_int32_constant(sorted(map(stored_order.index, axes))),
        ]
        order = tuple(sorted(kept_axes).index(axis) for axis in kept_axes)
        self.emit_operator(
            _REDUCTIONS[self.node.op], inputs, order, build_options("Reducer", keepDims=keep_dims)
        )

    def translate_softmax(self) -> None:
        axis = self.get_axis(-1)
        order = (*(a for a in self.order if a != axis), axis)
        self.emit_operator(
            "SOFTMAX", [self.get_input(order)], order, build_options("Softmax", beta=1.0)
        )

    def translate_concat(self) -> None:
        order = self.order
        options = build_options("Concatenation", axis=order.index(self.get_axis(0)))
        self.emit_operator(
            "CONCATENATION", [self.get_input(order, n) for n in self.node.inputs], order, options
        )

    def _add_slice(self, starts: dict[int, int]) -> None:
        """Slice the source from `starts`, by axis. The GPU delegate needs rank 3 or 4 for it."""
        order = self.order
        tensor = self.get_input(order)
        source_shape = self.tensors.get_shape(self.source, order)
        shape = self.tensors.get_shape(self.result, order)
        if shape != source_shape:
            leading = [1] * (4 - len(order)) if len(order) < 3 else []
            if leading:
                tensor = self.tensors.add_reshape(
                    tensor, self.source, leading + source_shape, False
                )
            begin = [0] * len(leading) + [starts.get(axis, 0) for axis in order]
            inputs = [
                tensor,
                self.builder.add_int32_constant(begin),
                self.builder.add_int32_constant(leading + shape),
            ]
            output = self.tensors.add_tensor_like(self.result, leading + shape, False)
            tensor = self.builder.add_operator("SLICE", inputs, output)
            if leading:
                tensor = self.tensors.add_reshape(tensor, self.result, shape, False)
        self.tensors.stored[self.result] = StoredTensor(tensor, order, False)

    def translate_slice(self) -> None:
        if set(self.get_static_input(4) or [1]) != {1}:
            raise _create_unsupported_error("a slice with a step")
        shape = self.tensors.examples[self.source].shape
        starts = self.get_static_input(1)
        axes = [axis % len(shape) for axis in self.get_static_input(3) or range(len(starts))]
        self._add_slice(
            {axis: start % shape[axis] for axis, start in zip(axes, starts, strict=True)}
        )

    def translate_split(self) -> None:
        axis = self.get_axis(0)
        start = 0
        for name in self.node.outputs:
            self.result = name
            self._add_slice({axis: start})
            start += self.tensors.examples[self.result].shape[axis]

    def translate_gather(self) -> None:
        inputs = [
            self.get_input(self.tensors.get_onnx_order(name), name) for name in self.node.inputs
        ]
        options = build_options("Gather", axis=self.get_axis(0))
        self.emit_operator("GATHER", inputs, self.tensors.get_onnx_order(self.result), options)


_TRANSLATIONS: dict[str, Callable[[_NodeTranslator], None]] = {
    **dict.fromkeys(_ELEMENTWISE, _NodeTranslator.translate_elementwise),
    **dict.fromkeys(_REDUCTIONS, _NodeTranslator.translate_reduce),
    **dict.fromkeys(_POOLS, _NodeTranslator.translate_pool),
    **dict.fromkeys(
        ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"),
        _NodeTranslator.translate_reshape,
    ),
    "Cast": _NodeTranslator.translate_cast,
    "Clip": _NodeTranslator.translate_clip,
    "Concat": _NodeTranslator.translate_concat,
    "Conv": _NodeTranslator.translate_conv,
    "Gather": _NodeTranslator.translate_gather,
    "MatMul": _NodeTranslator.translate_matmul,
    "Pad": _NodeTranslator.translate_pad,
    "Slice": _NodeTranslator.translate_slice,
    "Softmax": _NodeTranslator.translate_softmax,
    "Split": _NodeTranslator.translate_split,
    "Transpose": _NodeTranslator.translate_transpose,
}


def _create_unsupported_error(feature: str) -> ExportError:
    return ExportError(
        f"This model uses {feature}, which cannot be written as TFLite. Export it as ONNX, or "
        "train a MobileNet, an EfficientNet or a ResNet."
    )


def translate_graph(
    graph: OnnxGraph, plan: QuantizationPlan, outputs: Mapping[str, str]
) -> TfliteBuilder:
    """Translate every node. `outputs` maps the file's output names to tensors of `graph`."""
    tensors = TensorTable(graph, plan)
    fused_activations = find_fused_activations(graph)
    for node in graph.nodes:
        if node.output in tensors.static_tensors or node in fused_activations.values():
            continue
        if node.op not in _TRANSLATIONS:
            raise _create_unsupported_error(f"the operator {node.op}")
        _TRANSLATIONS[node.op](_NodeTranslator(tensors, graph, node, fused_activations.get(node)))
    for output_name, name in outputs.items():
        tensor = tensors.get_input(name, tensors.get_onnx_order(name), False)
        tensors.builder.mark_output(tensor, output_name)
    return tensors.builder
