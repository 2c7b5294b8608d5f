"""An ONNX model whose outputs are known exactly: it has a class for each color channel."""

import json

import numpy as np
import onnx.parser
from PIL import Image

from tellapart.runs.manifest import RUN_FORMAT
from tellapart.tasks import DecisionRule

COLOR_NAMES = ["red", "green", "blue"]

# A class's probability is its channel's mean, and its heat map is that channel. An image whose
# channels are all above 240 is unknown.
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
color (uint8[N, 8, 8, 3] pixels) => (float[N, 3] probabilities, float[N] unknown, {heatmap_type}) {{
    white = Constant<value = float {{255}}>()
    offset = Constant<value = float {{0.44}}>()
    floats = Cast<to = 1>(pixels)
    scaled = Div(floats, white)
    channels = Transpose<perm = [0, 3, 1, 2]>(scaled)
    probabilities = ReduceMean<axes = [2, 3], keepdims = 0>(channels)
    darkest = ReduceMin<axes = [1], keepdims = 0>(probabilities)
    unknown = Sub(darkest, offset)
    heatmap = {heatmap_operator}(channels)
}}
"""


def write_color_model(path, task="single-label", thresholds=(), labels=COLOR_NAMES):
    """Write the model to `path`, and return `path`."""
    rule = DecisionRule(task, thresholds)
    if rule.is_multi_label:
        graph = _GRAPH.format(heatmap_type="float[N, 3, 8, 8] heatmap", heatmap_operator="Identity")
    else:
        operator = "ReduceMax<axes = [1], keepdims = 0>"
        graph = _GRAPH.format(heatmap_type="float[N, 8, 8] heatmap", heatmap_operator=operator)
    model = onnx.parser.parse_model(graph)
    metadata = {
        "tellapart_format": str(RUN_FORMAT),
        "labels": json.dumps(labels),
        "resample": "bilinear",
    }
    onnx.helper.set_model_props(model, metadata | rule.to_metadata())
    path.write_bytes(model.SerializeToString())
    return path


def create_color_array(color, width=32, height=32):
    return np.full((height, width, 3), color, np.uint8)


def write_color_image(path, color):
    """Write a PNG of one color to `path`, whatever its suffix, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(create_color_array(color)).save(path, "PNG")
    return path
