"""Translation of ONNX operators to MIL, the intermediate language of coremltools.

Both are channels first and broadcast as NumPy does, so most operators map one to one.
"""

from typing import Any

import numpy as np
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types

from tellapart.errors import ExportError
from tellapart.export.graph import INPUT_NAME, Node, OnnxGraph
from tellapart.export.quantization.plan import QuantizationPlan, find_backbone_nodes

Variable = Any  # a MIL `Var`

_ELEMENTWISE = {
    **{op: op.lower() for op in ("Abs", "Add", "Floor", "Mul", "Relu", "Sigmoid", "Sqrt", "Sub")},
    "Div": "real_div",
    "MatMul": "matmul",
    "Max": "maximum",
    "Min": "minimum",
}
_REDUCTIONS = {
    "GlobalAveragePool": "reduce_mean",
    "ReduceMax": "reduce_max",
    "ReduceMean": "reduce_mean",
    "ReduceMin": "reduce_min",
    "ReduceSum": "reduce_sum",
}
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MIL_TYPES: dict[type, str] = {np.float16: "fp16", np.float32: "fp32", np.int32: "int32"}


class MilTranslator:
    """Adds a graph's nodes to the MIL function under construction, for a batch size of 1.

    In a quantized model the backbone computes in float16, which the Neural Engine requires.
    Calibration, the `unknown` score and cropping always compute in float32.
    """

    def __init__(self, graph: OnnxGraph, plan: QuantizationPlan) -> None:
        self._graph = graph
        self._plan = plan
        self._examples = graph.constants | graph.compute_example_tensors()
        self._static_tensors = graph.find_static_tensors()
        self._float16_nodes = set(find_backbone_nodes(graph) if plan.weights else ())
        self._variables: dict[str, Variable] = {}

    def translate_graph(self, image: Variable, outputs: dict[str, str]) -> list[Variable]:
        """Translate every node, for `image` `[1, 3, H, W]`. `outputs` maps names to tensors."""
        self._variables[INPUT_NAME] = Builder.transpose(x=image, perm=[0, 2, 3, 1])
        for node in self._graph.nodes:
            if node.output not in self._static_tensors:
                results = self._translate_node(node)
                results = results if isinstance(results, list | tuple) else [results]
                self._variables.update(zip(node.outputs, results, strict=True))
        return [
            Builder.identity(x=self._get_tensor(tensor, np.float32), name=name)
            for name, tensor in outputs.items()
        ]

    def _get_tensor(self, name: str, float_type: type) -> Variable:
        """Return tensor `name` as int32 if it holds indices, and otherwise as `float_type`."""
        dtype = np.int32 if self._examples[name].dtype.kind == "i" else float_type
        if name in self._static_tensors:
            return np.asarray(self._examples[name]).astype(dtype)
        variable = self._variables[name]
        if types.builtin_to_string(variable.dtype) == _MIL_TYPES[dtype]:
            return variable
        return Builder.cast(x=variable, dtype=_MIL_TYPES[dtype])

    def _get_input(self, node: Node, index: int) -> Variable:
        """Return an input of `node` in the node's precision."""
        name = node.inputs[index]
        float_type = np.float16 if node in self._float16_nodes else np.float32
        tensor = self._get_tensor(name, float_type)
        is_quantized = node in self._plan.int8_nodes and name in self._plan.tensor_params
        if not is_quantized or name in self._static_tensors:
            return tensor
        scale, zero_point = self._plan.tensor_params[name]
        scale = max(scale, float(np.finfo(np.float16).smallest_subnormal))
        params = {"scale": float_type(scale), "zero_point": np.uint8(zero_point)}
        quantized = Builder.quantize(input=tensor, output_dtype="uint8", **params)
        return Builder.dequantize(input=quantized, **params)

    def _get_static_input(self, node: Node, index: int, default: Any = None) -> Any:
        """Return a static input of `node` as Python numbers, or `default` if it is omitted."""
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name and name not in self._static_tensors:
            raise _create_unsupported_error(f"{node.op} with computed parameters")
        return self._examples[name].tolist() if name else default

    def _translate_node(self, node: Node) -> Any:
        source = self._get_input(node, 0)
        attributes = node.attributes
        if node.op in _ELEMENTWISE:
            second = {"y": self._get_input(node, 1)} if node.inputs[1:] else {}
            return getattr(Builder, _ELEMENTWISE[node.op])(x=source, **second)
        if node.op in _REDUCTIONS:
            axes = [2, 3] if node.op == "GlobalAveragePool" else attributes.get("axes")
            return getattr(Builder, _REDUCTIONS[node.op])(
                x=source,
                axes=axes or self._get_static_input(node, 1),
                keep_dims=bool(attributes.get("keepdims", 1)),
            )
        if node.op in _RESHAPES:
            return Builder.reshape(x=source, shape=self._examples[node.output].shape)
        float_type = types.nptype_from_builtin(source.dtype)
        match node.op:
            case "AveragePool" | "MaxPool":
                return _translate_pool(node, source)
            case "Cast":
                is_index = self._examples[node.output].dtype.kind == "i"
                return Builder.cast(x=source, dtype="int32") if is_index else source
            case "Clip":
                limits = np.finfo(float_type)
                minimum = float_type(self._get_static_input(node, 1, limits.min))
                maximum = float_type(self._get_static_input(node, 2, limits.max))
                return Builder.clip(x=source, alpha=minimum, beta=maximum)
            case "Concat":
                others = [self._get_input(node, i) for i in range(1, len(node.inputs))]
                return Builder.concat(values=[source, *others], axis=attributes["axis"])
            case "Conv":
                return self._translate_conv(node, source)
            case "Gather":
                indices = self._get_input(node, 1)
                return Builder.gather(x=source, indices=indices, axis=attributes.get("axis", 0))
            case "HardSwish":
                gate = Builder.sigmoid_hard(x=source, alpha=float_type(1 / 6), beta=float_type(0.5))
                return Builder.mul(x=source, y=gate)
            case "Log":
                return Builder.log(x=source)
            case "Neg":
                return Builder.mul(x=source, y=float_type(-1))
            case "Pad" if attributes.get("mode", b"constant") == b"constant":
                pads = np.reshape(self._get_static_input(node, 1), (2, -1)).T.ravel().tolist()
                value = float_type(self._get_static_input(node, 2, 0))
                return Builder.pad(x=source, pad=pads, constant_val=value)
            case "Slice" if set(self._get_static_input(node, 4, [1])) == {1}:
                return self._translate_slice(node, source)
            case "Softmax":
                return Builder.softmax(x=source, axis=attributes.get("axis", -1))
            case "Split":
                axis = attributes.get("axis", 0)
                sizes = [self._examples[name].shape[axis] for name in node.outputs]
                return Builder.split(x=source, split_sizes=sizes, axis=axis)
            case "Transpose":
                return Builder.transpose(x=source, perm=attributes["perm"])
        raise _create_unsupported_error(f"the operator {node.op}")

    def _translate_conv(self, node: Node, source: Variable) -> Variable:
        float_type = types.nptype_from_builtin(source.dtype)
        kernel, bias = (array.astype(float_type) for array in self._graph.get_weights(node))
        weights = self._plan.weights.get(node)
        if weights:
            bias = weights.bias.astype(float_type)
            kernel = Builder.constexpr_affine_dequantize(
                quantized_data=weights.kernel,
                zero_point=np.int8(0),
                scale=weights.scales.astype(float_type),
                axis=0,
            )
        return Builder.conv(
            x=source,
            weight=kernel,
            bias=bias,
            dilations=node.attributes.get("dilations", [1, 1]),
            groups=node.attributes.get("group", 1),
            **_get_window_arguments(node),
        )

    def _translate_slice(self, node: Node, source: Variable) -> Variable:
        starts = self._get_static_input(node, 1)
        axes = self._get_static_input(node, 3, range(len(starts)))
        begin = [0] * source.rank
        for axis, start in zip(axes, starts, strict=True):
            begin[axis] = start % source.shape[axis]
        return Builder.slice_by_size(x=source, begin=begin, size=self._examples[node.output].shape)


def _translate_pool(node: Node, source: Variable) -> Variable:
    arguments = _get_window_arguments(node) | {
        "kernel_sizes": node.attributes["kernel_shape"],
        "ceil_mode": bool(node.attributes.get("ceil_mode")),
    }
    if node.op == "MaxPool":
        return Builder.max_pool(x=source, **arguments)
    excludes_padding = not node.attributes.get("count_include_pad")
    return Builder.avg_pool(x=source, exclude_padding_from_average=excludes_padding, **arguments)


def _get_window_arguments(node: Node) -> dict[str, Any]:
    top, left, bottom, right = node.attributes.get("pads", [0] * 4)
    strides = node.attributes.get("strides", [1, 1])
    return {"strides": strides, "pad_type": "custom", "pad": [top, bottom, left, right]}


def _create_unsupported_error(feature: str) -> ExportError:
    return ExportError(
        f"This model uses {feature}, which cannot be written as Core ML. Export it as ONNX, or "
        "train a MobileNet, an EfficientNet or a ResNet."
    )
