"""A user's YOLO file, on ONNX Runtime.

The families scale and pad their input differently, and the wrong scaling silently finds nothing.
So the family is inferred from the file's output on a blank image, and any other layout is refused.
"""

import ast
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tellapart.detection.base import COCO_CLASSES, Detections
from tellapart.errors import ModelError, UnreadableImageError
from tellapart.imaging.boxes import Boxes, convert_center_boxes
from tellapart.imaging.decoding import DecodeOptions, decode_image
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.onnx_runtime import open_session

_STRIDES = (8, 16, 32)
_P6_STRIDE = 64  # of the fourth detection layer in models such as YOLOv5n6
_V5_ANCHORS_PER_CELL = 3
_MAX_RAW_COORDINATE = 20  # grid offsets and normalized coordinates are smaller; pixels are larger
_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def _has_pixel_boxes(rows: Boxes) -> bool:
    return bool(np.abs(rows[:, :4]).max() >= _MAX_RAW_COORDINATE)


def _has_class_ids(rows: Boxes) -> bool:
    """Return whether `[K, 6]` rows end in a probability and a non-negative integer."""
    scores = rows[:, 4]
    class_ids = rows[:, 5]
    has_probabilities = ((scores >= 0) & (scores <= 1)).all()
    return bool(has_probabilities and (class_ids == np.abs(class_ids).round()).all())


def _is_ranked_corner_list(rows: Boxes) -> bool:
    """Return whether `[K, 6]` rows are sorted by score and hold x1, y1, x2, y2 in pixels."""
    if not rows.any():  # NMS pads its output with zeros
        return True
    is_sorted = (np.diff(rows[:, 4]) <= 0).all()
    has_corners = (rows[:, 2:4] >= rows[:, :2]).all(axis=1)
    return bool(is_sorted and has_corners.mean() > 0.9 and _has_pixel_boxes(rows))


class YoloDetector:
    """A YOLO model in an ONNX file. `family` names its output layout."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._session = open_session(path)
        self.identity = hashlib.sha256(path.read_bytes()).hexdigest()
        inputs = sorted(self._session.get_inputs(), key=lambda i: -len(i.shape))
        self._inputs = inputs
        ranks = [len(i.shape) for i in inputs]
        if ranks not in ([4], [4, 2]) or any(i.type not in _INPUT_DTYPES for i in inputs):
            raise self._create_layout_error(f"its inputs are {[(i.type, i.shape) for i in inputs]}")
        default_size = 416 if len(inputs) == 2 else 640  # For dynamic input shapes.
        self._height, self._width = (
            n if isinstance(n, int) else default_size for n in inputs[0].shape[2:]
        )
        self._cells = np.array(
            [
                (x, y, stride)
                for stride in _STRIDES
                for y in range(self._height // stride)
                for x in range(self._width // stride)
            ]
        )

        # Declared shapes are often symbolic, so look at real outputs.
        try:
            outputs = self._run_model(np.full((self._height, self._width, 3), 0.5))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise self._create_layout_error(
                f"it fails on one float NCHW image ({error})"
            ) from error
        self.family, count = self._infer_family(outputs)
        self.class_names = self._read_class_names(count)

    def _create_layout_error(self, reason: str) -> ModelError:
        return ModelError(
            f"{self._path} is not a YOLO file that Tellapart can read: {reason}. It reads v3 and "
            "tiny v3 from the ONNX model zoo, v5, v8 and 11, end-to-end files such as v10 and "
            "YOLO26, and YOLOX with raw outputs."
        )

    def _run_model(self, image: Any) -> list[Any]:
        feed = [image.transpose(2, 0, 1)[None], np.array([[self._height, self._width]])]
        arrays = {
            model_input.name: np.ascontiguousarray(array, dtype=_INPUT_DTYPES[model_input.type])
            for model_input, array in zip(self._inputs, feed, strict=False)
        }
        return [np.asarray(output, np.float32) for output in self._session.run(None, arrays)]

    def _infer_family(self, outputs: list[Any]) -> tuple[str, int | None]:
        """Return the family, and the class count if the layout shows it."""
        shapes = [output.shape for output in outputs]
        cell_count = len(self._cells)
        p6_cell_count = cell_count + (self._height // _P6_STRIDE) * (self._width // _P6_STRIDE)
        v5_row_counts = (_V5_ANCHORS_PER_CELL * cell_count, _V5_ANCHORS_PER_CELL * p6_cell_count)
        task = self._session.get_modelmeta().custom_metadata_map.get("task", "detect")
        if task != "detect":
            raise self._create_layout_error(f"its task is '{task}'")
        match len(self._inputs), shapes:
            case 2, [(1, boxes, 4), (1, class_count, score_count), (*_, 3)] if boxes == score_count:
                return "v3", class_count
            case 1, [(1, rows, columns)] if columns == cell_count and rows > 4:
                return "v8", rows - 4
            case 1, [(1, _, 6)] if self._is_end_to_end(outputs[0][0], (cell_count, *v5_row_counts)):
                detections = outputs[0][0]
                if detections[:, 4].any() and not _has_pixel_boxes(detections):
                    raise self._create_layout_error("its boxes are not in pixels")
                return "end-to-end", None
            case 1, [(1, rows, columns)] if rows == cell_count and columns > 5:
                # v6, and YOLOX with decoding built in, have this shape too and scale differently.
                if _has_pixel_boxes(outputs[0][0]):
                    raise self._create_layout_error("its boxes are already decoded")
                return "yolox", columns - 5
            case 1, [(1, rows, columns), *others] if rows in v5_row_counts and columns > 5:
                # Older exports append each detection layer's raw output. Masks have rank 4.
                if all(len(shape) == 5 for shape in others):
                    if not _has_pixel_boxes(outputs[0][0]):
                        raise self._create_layout_error("its boxes are not in pixels")
                    return "v5", columns - 5
        raise self._create_layout_error(
            f"its outputs have shapes {[list(shape) for shape in shapes]}"
        )

    def _is_end_to_end(self, rows: Boxes, grid_row_counts: tuple[int, ...]) -> bool:
        """Tell a list of detections from a one-class v5 or YOLOX grid, which also has 6 columns.

        A small input can give a list as long as the grid, and a single class's probability can
        round to 1, so neither the row count nor the last column decides alone.
        """
        if not _has_class_ids(rows):
            return False
        is_declared = self._session.get_modelmeta().custom_metadata_map.get("end2end") == "True"
        return is_declared or len(rows) not in grid_row_counts or _is_ranked_corner_list(rows)

    def _read_class_names(self, count: int | None) -> dict[int, str]:
        text = self._session.get_modelmeta().custom_metadata_map.get("names")
        if text is None:  # Unless they are COCO's 80, the classes are named by index.
            index_names = map(str, range(count or len(COCO_CLASSES)))
            return dict(enumerate(COCO_CLASSES if count == len(COCO_CLASSES) else index_names))
        try:
            parsed_names = ast.literal_eval(text)
            pairs = (
                enumerate(parsed_names) if isinstance(parsed_names, list) else parsed_names.items()
            )
            names = {int(index): str(name) for index, name in pairs}
        except (ValueError, SyntaxError, AttributeError) as error:
            raise self._create_layout_error("its class names cannot be read") from error
        if count is not None and sorted(names) != list(range(count)):
            raise self._create_layout_error(f"it names {len(names)} classes but scores {count}")
        return names

    def detect_objects(
        self, paths: Sequence[Path], class_indices: list[int], options: DecodeOptions
    ) -> Iterator[Detections | None]:
        return map_in_order(lambda path: self._detect_image(path, class_indices, options), paths)

    def _detect_image(
        self, path: Path, class_indices: list[int], options: DecodeOptions
    ) -> Detections | None:
        try:
            image = decode_image(path, min(self._height, self._width) // 2, options=options)
        except UnreadableImageError:
            return None
        scale = min(self._width / image.width, self._height / image.height)
        width, height = (max(round(side * scale), 1) for side in image.size)
        # Letterboxing: YOLOX pads the right and the bottom, and the others center the image.
        left = 0 if self.family == "yolox" else (self._width - width) // 2
        top = 0 if self.family == "yolox" else (self._height - height) // 2
        padding_value = 128 if self.family == "v3" else 114
        canvas = np.full((self._height, self._width, 3), padding_value, np.float32)
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        canvas[top : top + height, left : left + width] = np.asarray(resized)

        outputs = self._run_model(canvas[..., ::-1] if self.family == "yolox" else canvas / 255)
        boxes, scores = self._decode_outputs(outputs, class_indices)
        return Detections((boxes - [left, top] * 2) / ([width, height] * 2), scores)

    def _decode_outputs(self, outputs: list[Any], class_indices: list[int]) -> tuple[Boxes, Boxes]:
        """Return `[K, 4]` boxes in canvas pixels, and each one's best score in `class_indices`."""
        rows = outputs[0][0]
        if self.family == "end-to-end":  # x1, y1, x2, y2, score, class id
            return rows[:, :4], rows[:, 4] * np.isin(rows[:, 5], class_indices)
        if self.family == "v3":
            return rows[:, [1, 0, 3, 2]], outputs[1][0][class_indices].max(0)
        if self.family == "v8":
            return convert_center_boxes(rows[:4].T), rows[4:][class_indices].max(0)
        scores = rows[:, 4] * rows[:, 5:][:, class_indices].max(1)  # objectness x class probability
        if self.family == "v5":
            return convert_center_boxes(rows[:, :4]), scores
        center_boxes = np.hstack([rows[:, :2] + self._cells[:, :2], np.exp(rows[:, 2:4])])
        return convert_center_boxes(center_boxes * self._cells[:, 2:]), scores
