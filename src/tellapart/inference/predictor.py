"""A model file, loaded in ONNX Runtime or LiteRT."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.errors import ModelError
from tellapart.imaging.decoding import DecodeOptions, ImageSource, Pixels, Resample, load_image
from tellapart.inference.embedding import EMBEDDING_OUTPUT, add_embedding_output
from tellapart.inference.litert import UNKNOWN_THRESHOLD, LiteRtSession, is_tflite
from tellapart.runs.directory import MODEL_FILE, check_format, read_finished_manifest
from tellapart.tasks import DecisionRule
from tellapart.utils.onnx_runtime import open_session

Probabilities = npt.NDArray[np.float32]


def is_unknown(outputs: dict[str, Any]) -> bool | None:
    """Return whether one image's `outputs` flag it as out of distribution, or None without one."""
    return bool(outputs["unknown"].item() > UNKNOWN_THRESHOLD) if "unknown" in outputs else None


class _OnnxSession:
    def __init__(self, path: Path, content: bytes | None) -> None:
        self._session = open_session(path, content)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.outputs = [output.name for output in self._session.get_outputs()]

    @property
    def size(self) -> int:
        return int(self._session.get_inputs()[0].shape[1])

    def __call__(self, pixels: Pixels) -> dict[str, Any]:
        return dict(zip(self.outputs, self._session.run(None, {"pixels": pixels}), strict=True))


class Predictor:
    """The model file at `path`, or its modified ONNX `content`. Its methods are thread-safe.

    Attributes:
        labels: The class names, in the order of the probabilities.
        decision_rule: The task and thresholds.
        size: The side of the square input, in pixels.
        outputs: The names of the file's outputs.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        self._session = LiteRtSession(path) if is_tflite(path) else _OnnxSession(path, content)
        metadata = self._session.metadata
        check_format(json.loads(metadata.get("tellapart_format", "null")), path)
        self.labels: list[str] = json.loads(metadata["labels"])
        self.decision_rule = DecisionRule.from_metadata(metadata, len(self.labels))
        self.resample: Resample = metadata["resample"]  # type: ignore[assignment]
        self.decode_options = DecodeOptions.from_dict(json.loads(metadata.get("decoding", "{}")))
        self.size = self._session.size
        self.outputs = self._session.outputs

    def run_model(self, pixels: Pixels) -> dict[str, Any]:
        """Return every output by name, without a batch axis, for one preprocessed image."""
        return {name: batch[0] for name, batch in self._session(pixels[None]).items()}

    def predict_probabilities(self, pixels: Pixels) -> Probabilities:
        """Return the probabilities `[C]` of one preprocessed image."""
        probabilities: Probabilities = self.run_model(pixels)["probabilities"]
        return probabilities

    def preprocess_image(self, source: ImageSource) -> Pixels:
        """Decode `source`, and resize it to `[size, size, 3]` as in training."""
        return load_image(source, self.size, self.resample, options=self.decode_options)

    def with_embedding(self) -> "Predictor":
        """Return this predictor, or a copy of it that has the `embedding` output."""
        if EMBEDDING_OUTPUT in self.outputs:
            return self
        if is_tflite(self.path):
            raise ModelError(f"{self.path} has no embedding output. Load its run directory.")
        return Predictor(self.path, add_embedding_output(self.path))


def open_predictor(path: Path) -> Predictor:
    """Load a model file, or the model.onnx of a finished run directory."""
    if path.is_file():
        return Predictor(path)
    read_finished_manifest(path)
    if not (path / MODEL_FILE).is_file():
        raise ModelError(f"{path} is damaged: it has no {MODEL_FILE}.")
    return Predictor(path / MODEL_FILE)
