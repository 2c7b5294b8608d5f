"""Expose the embedding of a model.onnx that has no `embedding` output, as in formats 1 and 2."""

from pathlib import Path

from tellapart.errors import ModelError
from tellapart.utils.extras import require_modules

EMBEDDING_OUTPUT = "embedding"
# The weight of the head's first layer, whose input is the backbone's pooled features.
_HEAD_WEIGHT = "classifier.head.0.weight"


def add_embedding_output(path: Path) -> bytes:
    """Return the ONNX model at `path`, with the input of its head as one more output."""
    require_modules({"onnx": "onnx"}, f"{path} has no embedding output, and adding one needs onnx")
    import onnx

    model = onnx.load_model_from_string(path.read_bytes())
    # The heat map applies the head's layers a second time, later in the graph.
    head_node = next((node for node in model.graph.node if _HEAD_WEIGHT in node.input[1:]), None)
    if head_node is None:
        raise ModelError(f"{path} has no embedding output. Load its run directory instead.")
    model.graph.node.append(
        onnx.helper.make_node("Identity", [head_node.input[0]], [EMBEDDING_OUTPUT])
    )
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(EMBEDDING_OUTPUT, onnx.TensorProto.FLOAT, None)
    )
    content: bytes = model.SerializeToString()
    return content
