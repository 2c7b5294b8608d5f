"""A .tflite file, loaded in LiteRT."""

import io
import json
import queue
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tellapart.errors import ModelError
from tellapart.imaging.decoding import Pixels
from tellapart.tasks import MULTI_LABEL
from tellapart.utils.extras import require_extra

METADATA_FILE = "tellapart.json"  # packed in the file: the same entries as model.onnx's metadata
UNKNOWN_LABEL_KEY = "unknown_label"  # an entry of DETAILS, if the last class stands for `unknown`
UNKNOWN_THRESHOLD = 0.5
FLAGGED_SCALE = 0.5  # multiplies the other classes' scores when the last exceeds the threshold


def is_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def require_litert() -> None:
    require_extra("tflite", "A TFLite file")


class LiteRtSession:
    """Safe to run from many threads: each run borrows an interpreter, and uses one core."""

    def __init__(self, path: Path) -> None:
        require_litert()
        self._content = path.read_bytes()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
                self.metadata: dict[str, str] = json.loads(archive.read(METADATA_FILE))
            runner = self._runner()
        except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError) as error:
            raise ModelError(f"{path} is damaged, or was not made by Tellapart.") from error
        self.size = int(runner.get_input_details()["pixels"]["shape"][1])
        self.outputs = list(runner.get_output_details())
        self._has_unknown_class = UNKNOWN_LABEL_KEY in self.metadata
        if self._has_unknown_class:
            self.outputs.append("unknown")
        self._idle.put(runner)

    def _runner(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(model_content=self._content, num_threads=1).get_signature_runner()

    def __call__(self, pixels: Pixels) -> dict[str, Any]:
        try:
            runner = self._idle.get_nowait()
        except queue.Empty:
            runner = self._runner()
        outputs: dict[str, Any] = runner(pixels=pixels)
        self._idle.put(runner)
        if self._has_unknown_class:
            return _decode_class_scores(outputs["probabilities"], self.metadata.get("task"))
        return outputs


def _decode_class_scores(scores: Any, task: str | None) -> dict[str, Any]:
    """Invert `export.class_scores` on `scores` `[N, C + 1]`. `unknown` is 0 if unflagged."""
    class_scores = np.abs(scores[:, :-1])
    is_scaled = (scores[:, -1:] > UNKNOWN_THRESHOLD) & (task != MULTI_LABEL)
    probabilities = np.where(is_scaled, class_scores / FLAGGED_SCALE, class_scores)
    return {"probabilities": probabilities, "unknown": scores[:, -1]}
