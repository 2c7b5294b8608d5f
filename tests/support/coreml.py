"""An interpreter for a saved Core ML package, because Core ML itself runs only on Apple systems.

It reads the package back from disk, and evaluates each operation with the constant-folding
implementation in coremltools, or with PyTorch where there is none. It shares no code with the
exporter.
"""

import coremltools
import numpy as np
import torch
from coremltools.converters.mil import Builder
from coremltools.converters.mil.frontend.milproto.load import load as load_program
from coremltools.converters.mil.mil import Function
from torch.nn import functional


class CoreMlInterpreter:
    def __init__(self, path):
        model = coremltools.models.MLModel(str(path), skip_model_load=True)
        self.spec = model.get_spec()
        program = load_program(self.spec, self.spec.specificationVersion, model.weights_dir)
        self.function = program.functions["main"]

    def run_model(self, pixels):
        """Return the outputs for uint8 RGB `pixels` `[H, W, 3]`, as Core ML would name them."""
        values = {"image": pixels.transpose(2, 0, 1)[None].astype(np.float32)}

        def get_value(variable):
            if isinstance(variable, list | tuple):
                return [get_value(item) for item in variable]
            return values.get(variable.name, variable.val)

        for operation in self.function.operations:
            if operation.op_type != "const":
                inputs = {name: get_value(value) for name, value in operation.inputs.items()}
                results = self._evaluate_operation(operation, inputs)
                assert all(result is not None for result in results), operation
                values.update(zip((v.name for v in operation.outputs), results, strict=True))
        return {output.name: values[output.name] for output in self.function.outputs}

    def _evaluate_operation(self, operation, inputs):
        if operation.op_type == "classify":
            labels = list(inputs["classes"])
            scores = dict(zip(labels, inputs["probabilities"].ravel().tolist(), strict=True))
            return max(scores, key=scores.get), scores
        if operation.op_type == "constexpr_affine_dequantize":
            return [operation.materialized_val_inference()]
        if operation.op_type == "silu":
            return [functional.silu(torch.tensor(inputs["x"])).numpy()]
        if operation.op_type.startswith("reduce_"):  # Its folding fails with current NumPy.
            reduce = getattr(np, operation.op_type.removeprefix("reduce_"))
            return [reduce(inputs["x"], tuple(inputs["axes"]), keepdims=bool(inputs["keep_dims"]))]
        if operation.op_type in ("conv", "avg_pool", "max_pool"):
            return [_evaluate_window_operation(operation.op_type, inputs)]
        with Function({}, opset_version=self.function.opset_version):
            result = getattr(Builder, operation.op_type)(**inputs)
        if operation.op_type == "dequantize":
            return [result.op.materialized_val_inference()]
        return [v.val for v in (result if isinstance(result, list | tuple) else [result])]


def _evaluate_window_operation(op_type, inputs):
    """Compute in PyTorch what coremltools does not fold, and round to the input's dtype."""
    source, weight, bias = (
        torch.tensor(inputs[name], dtype=torch.float32) if name in inputs else None
        for name in ("x", "weight", "bias")
    )
    assert inputs["pad_type"] in ("custom", "valid")
    top, bottom, left, right = inputs["pad"].tolist()
    strides = inputs["strides"].tolist()
    if op_type == "conv":
        source = functional.pad(source, (left, right, top, bottom))
        dilations = inputs["dilations"].tolist()
        result = functional.conv2d(source, weight, bias, strides, 0, dilations, inputs["groups"])
    else:
        pool = getattr(functional, f"{op_type}2d")
        result = pool(source, inputs["kernel_sizes"].tolist(), strides, (top, left))
    return result.numpy().astype(inputs["x"].dtype)
