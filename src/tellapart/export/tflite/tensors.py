"""The TFLite tensors of a graph, in whichever axis order and dtype each consumer needs.

ONNX convolves channels first and TFLite channels last. A tensor keeps the order in which it was
produced until an operator needs another, so a whole MobileNet has no transpose.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tellapart.export.graph import INPUT_NAME, OnnxGraph
from tellapart.export.quantization.plan import PIXEL_PARAMS, QuantizationPlan
from tellapart.export.tflite.flatbuffer import TfliteBuilder, build_quantization

AxisOrder = tuple[int, ...]  # the ONNX axes, in the order in which TFLite stores them

CHANNELS_LAST: AxisOrder = (0, 2, 3, 1)


class StoredTensor(NamedTuple):
    """The TFLite tensor that an operator wrote for an ONNX tensor."""

    tensor_index: int
    order: AxisOrder
    is_int8: bool


class TensorTable:
    """Maps ONNX tensor names to TFLite tensor indices, and inserts conversions on demand."""

    def __init__(self, graph: OnnxGraph, plan: QuantizationPlan) -> None:
        self.builder = TfliteBuilder()
        self.plan = plan
        self.examples = graph.constants | graph.compute_example_tensors()
        self.static_tensors = graph.find_static_tensors()  # The batch size is fixed at 1.
        self.stored: dict[str, StoredTensor] = {}
        self._conversions: dict[tuple[str, AxisOrder, bool], int] = {}
        pixels = self.add_output(INPUT_NAME, self.get_onnx_order(INPUT_NAME), False)
        self.builder.mark_input(pixels, INPUT_NAME)

    def get_onnx_order(self, name: str) -> AxisOrder:
        return tuple(range(self.examples[name].ndim))

    def get_shape(self, name: str, order: AxisOrder) -> list[int]:
        """Return the shape in `order`, after padding it with leading ones to that rank."""
        shape = self.examples[name].shape
        shape = (1,) * (len(order) - len(shape)) + shape
        return [shape[axis] for axis in order]

    def has_same_layout(self, name: str, first: AxisOrder, second: AxisOrder) -> bool:
        """Return whether two orders differ only in the positions of axes of length 1."""
        sizes = dict(zip(first, self.get_shape(name, first), strict=True))
        return [a for a in first if sizes[a] > 1] == [a for a in second if sizes[a] > 1]

    def add_tensor_like(self, name: str, shape: Sequence[int], is_int8: bool) -> int:
        """Add an intermediate tensor with the dtype and quantization of `name`."""
        return self.builder.add_tensor(shape, *self._get_type(name, is_int8))

    def add_output(self, name: str, order: AxisOrder, is_int8: bool) -> int:
        """Add the tensor that the producer of `name` writes."""
        is_int8 = is_int8 and self.examples[name].dtype == np.float32
        tensor = self.add_tensor_like(name, self.get_shape(name, order), is_int8)
        self.stored[name] = StoredTensor(tensor, order, is_int8)
        return tensor

    def get_input(self, name: str, order: AxisOrder, is_int8: bool) -> int:
        """Return the tensor that a consumer of `name` reads, converting it if necessary."""
        key = (name, order, is_int8 and self.examples[name].dtype == np.float32)
        if key not in self._conversions:
            convert = self._add_constant if name in self.static_tensors else self._convert_tensor
            self._conversions[key] = convert(*key)
        return self._conversions[key]

    def add_reshape(self, tensor: int, name: str, shape: Sequence[int], is_int8: bool) -> int:
        """Reshape `tensor`, which holds the values of `name`."""
        inputs = [tensor, self.builder.add_int32_constant(shape)]
        output = self.add_tensor_like(name, shape, is_int8)
        return self.builder.add_operator("RESHAPE", inputs, output)

    def _get_type(self, name: str, is_int8: bool) -> tuple[Any, Any]:
        """Return the TFLite dtype and quantization parameters of `name`."""
        dtype = self.examples[name].dtype
        if dtype == np.uint8:
            return dtype, build_quantization(*PIXEL_PARAMS)
        if is_int8:
            scale, zero_point = self.plan.tensor_params[name]
            return np.int8, build_quantization(scale, zero_point - 128)
        return np.int32 if dtype == np.int64 else dtype, None

    def _add_constant(self, name: str, order: AxisOrder, is_int8: bool) -> int:
        values = self.examples[name]
        if is_int8:
            values = self.plan.tensor_params[name].quantize(values).astype(np.int32) - 128
        values = np.asarray(values)[(None,) * (len(order) - values.ndim)].transpose(order)
        dtype, quantization = self._get_type(name, is_int8)
        return self.builder.add_constant(values.astype(dtype), quantization)

    def _convert_tensor(self, name: str, order: AxisOrder, is_int8: bool) -> int:
        tensor, stored_order, is_stored_as_int8 = self.stored[name]
        if is_stored_as_int8 != is_int8:
            output = self.add_tensor_like(name, self.get_shape(name, stored_order), is_int8)
            operator = "QUANTIZE" if is_int8 else "DEQUANTIZE"
            tensor = self.builder.add_operator(operator, [tensor], output)
        missing_rank = len(order) - len(stored_order)
        if missing_rank:  # for broadcasting
            stored_order = (*range(missing_rank), *(axis + missing_rank for axis in stored_order))
            tensor = self.add_reshape(tensor, name, self.get_shape(name, stored_order), is_int8)
        if stored_order == order:
            return tensor
        shape = self.get_shape(name, order)
        if self.has_same_layout(name, stored_order, order):
            return self.add_reshape(tensor, name, shape, is_int8)
        permutation = self.builder.add_int32_constant([stored_order.index(axis) for axis in order])
        output = self.add_tensor_like(name, shape, is_int8)
        return self.builder.add_operator("TRANSPOSE", [tensor, permutation], output)
