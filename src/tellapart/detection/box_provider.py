"""Select one box for each image, from a detector or a table."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tellapart.config.schema import TrainConfig
from tellapart.detection.base import DEFAULT_DETECTOR, Detector, get_class_indices
from tellapart.detection.box_table import BoxTable
from tellapart.detection.cache import detect_with_cache
from tellapart.errors import ConfigError
from tellapart.imaging.boxes import Boxes, compute_box_area
from tellapart.imaging.decoding import DEFAULT_OPTIONS, Box, DecodeOptions
from tellapart.utils.extras import require_full_distribution


def select_box(candidates: Boxes, config: TrainConfig) -> Box | None:
    """Select from rows of a box and its score, `[K, 5]`, by the `crop_` settings of `config`."""
    boxes = candidates[:, :4].clip(0, 1)
    scores = candidates[:, 4]
    areas = compute_box_area(boxes)
    is_eligible = (scores >= config.crop_confidence) & (areas > config.crop_min_share)
    if not is_eligible.any():
        return None
    priorities = areas if config.crop_pick == "largest" else scores
    left, top, right, bottom = boxes[np.where(is_eligible, priorities, -1).argmax()].tolist()
    return left, top, right, bottom


class BoxProvider:
    """A source of boxes.

    Attributes:
        name: A repository on the hub, or a file's name without its directory.
        digest: Identifies the source's content. Runs store it.
    """

    def __init__(self, config: TrainConfig, source: BoxTable | Detector, name: str) -> None:
        self.name = name
        self.digest = hashlib.sha256(source.identity.encode()).hexdigest()[:20]
        self._config = config
        self._source = source
        if not isinstance(source, BoxTable):
            self._class_indices = get_class_indices(config.crop, source.class_names)

    def find_boxes(
        self, paths: Sequence[Path], options: DecodeOptions = DEFAULT_OPTIONS
    ) -> list[Box | None]:
        """Return each image's box, or None. A detector decodes the images with `options`."""
        if isinstance(self._source, BoxTable):
            candidates = [
                np.array([(*box, 1.0) for box in boxes]).reshape(-1, 5)
                for boxes in self._source.iter_boxes(paths)
            ]
        else:
            candidates = detect_with_cache(self._source, paths, self._class_indices, options)
        return [select_box(rows, self._config) for rows in candidates]


def open_box_provider(
    config: TrainConfig,
    root: Path,
    detector: str | os.PathLike[str] | None,
    boxes: Path | None,
    device: str | None,
) -> BoxProvider | None:
    """Open the table `boxes` or the `detector`. Return None if `config` needs neither."""
    if detector and (boxes or config.crop in ("", "auto")):
        raise ConfigError("--detector needs a subject to look for, and cannot go with --boxes.")
    if config.crop in ("", "auto"):
        return None
    if boxes:
        return BoxProvider(config, BoxTable(boxes, root), boxes.name)
    name = os.fspath(detector or DEFAULT_DETECTOR)
    public_name = Path(name).name if Path(name).expanduser().exists() else name
    return BoxProvider(config, _open_detector(name, device), public_name)


def _open_detector(name: str, device: str | None) -> Detector:
    path = Path(name).expanduser()
    if path.suffix.lower() == ".csv":
        raise ConfigError(f"{path} is not a detector. Give a table of boxes with --boxes.")
    if path.suffix.lower() == ".onnx" or path.is_file():
        if not path.is_file():
            raise ConfigError(f"{path} is not a file.")
        from tellapart.detection.yolo import YoloDetector

        return YoloDetector(path)
    require_full_distribution("A DETR detector")
    from tellapart.detection.detr import DetrDetector

    return DetrDetector(str(path) if path.is_dir() else name, device)
