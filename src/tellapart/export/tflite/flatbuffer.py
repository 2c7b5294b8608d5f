"""A TFLite flatbuffer, built tensor by tensor with LiteRT's own schema classes."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tellapart.export.graph import Array

# The operator versions that brought int8, from LiteRT's op_version.cc. For the rest it is 2.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "MUL": 3} | dict.fromkeys(
    ("HARD_SWISH", "QUANTIZE", "RESHAPE"), 1
)
# The versions that brought float16 input, and float input with per-channel int8 weights.
_FLOAT16_DEQUANTIZE_VERSION = 3
_HYBRID_CONV_VERSION = 5
_GROUPED_CONV_VERSION = 6


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: Any) -> Any:
        # The schema asks for 16 bytes, but the generated Python classes ignore that.
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _DeduplicatingBuilder(flatbuffers.Builder):
    """Stores equal lists of zero points once. They would be a tenth of an int8 file."""

    def __init__(self) -> None:
        super().__init__()
        self._zero_vectors: dict[int, int] = {}

    def CreateNumpyVector(self, x: Array) -> Any:
        if x.dtype != np.int64 or x.any():
            return super().CreateNumpyVector(x)
        if len(x) not in self._zero_vectors:
            self._zero_vectors[len(x)] = super().CreateNumpyVector(x)
        return self._zero_vectors[len(x)]


def build_options(operator: str, **fields: object) -> Any:
    """Build an operator's options table, as in `build_options("Conv2D", strideH=2)`."""
    return getattr(schema, f"{operator}OptionsT")(**fields)


def build_quantization(scales: Array | float, zero_point: int = 0, axis: int = 0) -> Any:
    """Build per-tensor quantization parameters, or per-channel ones along `axis`."""
    scales = np.atleast_1d(np.asarray(scales, np.float32))
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )


class TfliteBuilder:
    """One subgraph under construction. Each `add_` method returns a tensor index."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # the first is empty, for all computed tensors
        self._opcode_indices: dict[tuple[int, int], int] = {}

    def add_tensor(self, shape: Sequence[int], dtype: Any, quantization: Any = None) -> int:
        tensor_type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        name = f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(
            schema.TensorT(
                shape=list(shape), type=tensor_type, name=name, quantization=quantization
            )
        )
        return len(self.graph.tensors) - 1

    def _add_buffer(self, content: bytes) -> int:
        self._buffers.append(_AlignedBuffer(data=np.frombuffer(content, np.uint8)))
        return len(self._buffers) - 1

    def add_constant(self, values: Array, quantization: Any = None) -> int:
        index = self.add_tensor(values.shape, values.dtype, quantization)
        self.graph.tensors[index].buffer = self._add_buffer(values.tobytes())
        return index

    def add_int32_constant(self, values: Sequence[Any]) -> int:
        return self.add_constant(np.array(values, np.int32))

    def add_float16_constant(self, values: Array) -> int:
        """Return a float32 tensor of `values`, stored as float16 if they fit its range."""
        if np.abs(values).max() > np.finfo(np.float16).max:
            return self.add_constant(values)
        stored = self.add_constant(values.astype(np.float16))
        return self.add_operator("DEQUANTIZE", [stored], self.add_tensor(values.shape, np.float32))

    def _get_version(self, name: str, inputs: Sequence[int]) -> int:
        """Return the version of operator `name` that the types of `inputs` require."""
        input_type = self.graph.tensors[inputs[0]].type
        if name == "CONV_2D":
            source, kernel = (self.graph.tensors[index] for index in inputs[:2])
            if source.shape[3] != kernel.shape[3]:
                return _GROUPED_CONV_VERSION
            if input_type == schema.TensorType.FLOAT32 and kernel.type == schema.TensorType.INT8:
                return _HYBRID_CONV_VERSION
        if input_type == schema.TensorType.INT8:
            return _INT8_VERSIONS.get(name, 2)
        if input_type == schema.TensorType.FLOAT16:
            return _FLOAT16_DEQUANTIZE_VERSION
        return 1

    def add_operator(
        self, name: str, inputs: Sequence[int], output: int, options: Any = None
    ) -> int:
        code = getattr(schema.BuiltinOperator, name), self._get_version(name, inputs)
        options_type = type(options).__name__.removesuffix("T") if options else "NONE"
        self.graph.operators.append(
            schema.OperatorT(
                opcodeIndex=self._opcode_indices.setdefault(code, len(self._opcode_indices)),
                inputs=list(inputs),
                outputs=[output],
                builtinOptionsType=getattr(schema.BuiltinOptions, options_type),
                builtinOptions=options,
            )
        )
        return output

    def mark_input(self, index: int, name: str) -> None:
        self.graph.inputs.append(index)
        self.graph.tensors[index].name = name

    def mark_output(self, index: int, name: str) -> None:
        self.graph.outputs.append(index)
        self.graph.tensors[index].name = name

    def serialize(self, metadata: bytes) -> bytes:
        def map_tensors(indices: list[int]) -> list[Any]:
            return [schema.TensorMapT(self.graph.tensors[i].name, i) for i in indices]

        inputs = map_tensors(self.graph.inputs)
        outputs = map_tensors(self.graph.outputs)
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)
                for code, version in self._opcode_indices
            ],
            subgraphs=[self.graph],
            description="Tellapart",
            metadata=[schema.MetadataT("TFLITE_METADATA", self._add_buffer(metadata))],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(inputs, outputs, "serving_default")],
        )
        builder = _DeduplicatingBuilder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
