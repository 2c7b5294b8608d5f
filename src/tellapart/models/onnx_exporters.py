"""PyTorch's two ONNX exporters: the deprecated tracing one, and the one based on torch.export."""

import io
import logging
import warnings
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

_OPSET = 17  # has HardSwish and LayerNormalization, and runs on ONNX Runtime 1.13 and later
_TORCH_EXPORT_OPSET = 18  # the lowest that the newer exporter implements; ONNX Runtime 1.14
_BATCH_AXIS = "N"


def export_module(
    module: nn.Module, example: Tensor, input_name: str, output_names: list[str]
) -> onnx.ModelProto:
    """Convert `module` to ONNX, with a dynamic batch size.

    The tracing exporter is several times faster, so it is tried first. If both exporters fail,
    a RuntimeError gives both causes.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # notes on tracing, and deprecations inside PyTorch
        try:
            model = _export_by_tracing(module, example, input_name, output_names)
        except Exception as tracing_error:  # the type that its removal will raise is unknown
            try:
                model = _export_by_torch_export(module, example, input_name, output_names)
            except Exception as error:
                raise RuntimeError(
                    f"tracing failed ({_get_first_line(tracing_error)}), and so did "
                    f"torch.export ({_get_first_line(error.__cause__ or error)})"
                ) from error
    _remove_debug_metadata(model.graph)
    return model


def _get_first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _export_by_tracing(
    module: nn.Module, example: Tensor, input_name: str, output_names: list[str]
) -> onnx.ModelProto:
    buffer = io.BytesIO()
    # On failure this exporter prints its whole graph to stdout, regardless of `verbose`.
    with mock.patch.object(torch._C, "_jit_onnx_log", create=True):
        torch.onnx.export(
            module,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=output_names,
            dynamic_axes={name: {0: _BATCH_AXIS} for name in (input_name, *output_names)},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _export_by_torch_export(
    module: nn.Module, example: Tensor, input_name: str, output_names: list[str]
) -> onnx.ModelProto:
    program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    _convert_clamp_bounds_to_float(program)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        onnx_program = torch.onnx.export(
            program,
            input_names=[input_name],
            output_names=output_names,
            dynamic_shapes=({0: _BATCH_AXIS},),
            opset_version=_TORCH_EXPORT_OPSET,
            verbose=False,
        )
    finally:
        logger.setLevel(level)
    assert onnx_program is not None
    return onnx_program.model_proto


def _convert_clamp_bounds_to_float(program: torch.export.ExportedProgram) -> None:
    """Work around the newer exporter's failure on a clamp with one int and one float bound."""
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        tensor, *bounds = node.args
        if node.meta["val"].is_floating_point():
            node.args = (tensor, *(float(b) if isinstance(b, int) else b for b in bounds))


def _remove_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the stack traces, with source paths, that the newer exporter attaches to nodes."""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for proto in (graph, *graph.node, *values):
        proto.ClearField("metadata_props")
