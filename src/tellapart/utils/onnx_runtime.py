"""Open and run a model in ONNX Runtime."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime

from tellapart.errors import ModelError
from tellapart.utils.concurrency import map_in_order

# ORT_DISABLE_TELEMETRY (see `environment`) has no effect if the caller imported ONNX Runtime
# before Tellapart, or on its Windows TraceLogging backend.
onnxruntime.disable_telemetry_events()


def create_session(content: bytes) -> Any:
    """Create a thread-safe session whose calls use one core each, for the best throughput."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors reach the user as exceptions
    # For int8 files with full-range weights, on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def run_onnx_model(
    content: bytes, images: Iterable[npt.NDArray[Any]]
) -> dict[str, npt.NDArray[Any]]:
    """Return each of a model's outputs by name, with a row for each of `images`."""
    try:
        session = create_session(content)
    except Exception as error:  # such as an operator that it does not implement
        cause = str(error).partition("\n")[0]
        raise ModelError(f"ONNX Runtime cannot load this model: {cause}") from error
    name = session.get_inputs()[0].name
    rows = map_in_order(lambda pixels: session.run(None, {name: pixels[None]}), images)
    columns = zip(session.get_outputs(), zip(*rows, strict=True), strict=True)
    return {output.name: np.concatenate(column) for output, column in columns}


def open_session(path: Path, content: bytes | None = None) -> Any:
    """Create a session of the model file at `path`, or of `content`, a modified copy of it."""
    content = path.read_bytes() if content is None else content
    try:
        return create_session(content)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ModelError(f"{path} is damaged, or is not an ONNX model.") from error
