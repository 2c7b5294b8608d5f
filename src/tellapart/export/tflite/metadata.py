"""TFLite's standard metadata, from which MediaPipe and Android Studio read labels and thresholds.

It is a flatbuffer inside the model, with its associated files in a zip appended to the model. No
package that installs beside ours can write it, so the few tables that are needed are laid out
here, by the field numbers of metadata_schema.fbs.
"""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tellapart.export.graph import INPUT_NAME, Array
from tellapart.inference.litert import METADATA_FILE
from tellapart.utils.text import escape_control_chars

Table = dict[int, Any]  # by field number

_LABELS_FILE = "labels.txt"
_CALIBRATION_FILE = "score_calibration.txt"
# AssociatedFileType
_DESCRIPTIONS = 1
_TENSOR_AXIS_LABELS = 2
_TENSOR_AXIS_SCORE_CALIBRATION = 4
# ContentProperties
_FEATURE_PROPERTIES = 1
_IMAGE_PROPERTIES = 2
# ProcessUnitOptions
_NORMALIZATION = 1
_SCORE_CALIBRATION = 2
_SCORE_THRESHOLDING = 3
_RGB = 1  # ColorSpaceType
_INVERSE_LOGISTIC = 2  # ScoreTransformationType


def build_metadata(output_names: Sequence[str], has_thresholds: bool = False) -> bytes:
    """Build the metadata flatbuffer. The labels belong to the first of `output_names`.

    With `has_thresholds`, MediaPipe returns only the classes that reach their thresholds: score
    calibration sets the others to -1, and score thresholding drops them.
    """
    image = _describe_tensor(INPUT_NAME, {0: _IMAGE_PROPERTIES, 1: {0: _RGB}}, 255)
    image[4] = [{0: _NORMALIZATION, 1: {0: _as_vector(0), 1: _as_vector(1)}}]
    outputs = [_describe_tensor(name, {0: _FEATURE_PROPERTIES, 1: {}}, 1) for name in output_names]
    outputs[0][6] = [{0: _LABELS_FILE, 2: _TENSOR_AXIS_LABELS}]
    if has_thresholds:
        outputs[0][6].append({0: _CALIBRATION_FILE, 2: _TENSOR_AXIS_SCORE_CALIBRATION})
        outputs[0][4] = [
            {0: _SCORE_CALIBRATION, 1: {0: _INVERSE_LOGISTIC, 1: -1.0}},
            {0: _SCORE_THRESHOLDING, 1: {0: -0.5}},
        ]
    model = {
        0: "Tellapart classifier",
        1: "Give it the whole upright photo, stretched to the input's size.",
        3: [{2: [image], 3: outputs}],
        6: [{0: METADATA_FILE, 2: _DESCRIPTIONS}],
        7: "1.0.0",  # the oldest parser that reads all of this
    }
    builder = flatbuffers.Builder()
    builder.Finish(_pack_value(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())


def append_associated_files(
    model: bytes, labels: Sequence[str], metadata: Mapping[str, str], thresholds: Sequence[float]
) -> bytes:
    """Append the zip of files that the metadata refers to. `thresholds` may be empty."""
    # A line break in a label would shift every label after it.
    files = {
        _LABELS_FILE: "".join(f"{escape_control_chars(label)}\n" for label in labels),
        METADATA_FILE: json.dumps(metadata),
    }
    if thresholds:  # Scale 1, slope 1 and offset 0 leave a probability unchanged.
        files[_CALIBRATION_FILE] = "\n".join(f"1,1,0,{threshold}" for threshold in thresholds)
    buffer = io.BytesIO(model)
    with zipfile.ZipFile(buffer, "a") as archive:  # uncompressed, as readers require
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def _as_vector(value: float) -> Array:
    return np.array([value], np.float32)


def _describe_tensor(name: str, content: Table, max_value: float) -> Table:
    """Return a TensorMetadata table with a name, content and stats."""
    return {0: name, 3: content, 5: {0: _as_vector(max_value), 1: _as_vector(0)}}


def _pack_value(builder: Any, value: Any) -> Any:
    """Pack a string, a float array, a list of tables or a table. An int in a table is a byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        tables = [_pack_value(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    offsets = {
        field: _pack_value(builder, child)
        for field, child in value.items()
        if not isinstance(child, int | float)
    }
    builder.StartObject(max(value, default=-1) + 1)
    for field, child in value.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        elif isinstance(child, float):
            builder.PrependFloat32Slot(field, child, 0)
        else:
            builder.PrependUint8Slot(field, child, 0)
    return builder.EndObject()
