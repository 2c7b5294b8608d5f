"""A DETR detector from the Hugging Face hub, or from a directory that holds a copy of one."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from tellapart.detection.base import COCO_CLASSES, Detections
from tellapart.errors import ModelError, UnreadableImageError
from tellapart.imaging.boxes import convert_center_boxes
from tellapart.imaging.decoding import DecodeOptions, Pixels, decode_image
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.devices import (
    keep_freed_memory,
    limit_torch_threads,
    select_compute_dtype,
    select_device,
)
from tellapart.utils.extras import require_extra
from tellapart.utils.hub import download_hub_file

# The side of a square with the input's area. It is small because the subject is usually large.
INPUT_SIZE = 384
_READ_AHEAD_COUNT = 64  # Images of the same shape among these are batched together.
_BATCH_SIZE = 8
_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406])
_STD = 255 * torch.tensor([0.229, 0.224, 0.225])
_LOG_ASPECT_STEP = 0.36  # Between neighboring aspect-ratio buckets.
_MAX_BUCKET = 3


def _resolve_model_directory(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    alternative = "--detector also takes a folder or a YOLO .onnx file."
    download_hub_file(name, "config.json", alternative)
    return download_hub_file(name, "model.safetensors", alternative).parent


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each frozen BatchNorm into its convolution, which it would cost as much as."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and "FrozenBatchNorm" in type(norm).__name__:
                state: Any = norm
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    *(conv.weight, conv.bias, state.running_mean, state.running_var),
                    *(1e-5, state.weight, state.bias),
                )
                setattr(parent, name, nn.Identity())


def _load_bucketed_image(path: Path, options: DecodeOptions) -> Pixels | None:
    """Load an image, stretched to an aspect-ratio bucket so that batches need no padding."""
    try:
        image = decode_image(path, INPUT_SIZE * 3 // 4, options=options)
    except UnreadableImageError:
        return None
    bucket = round(math.log(image.width / image.height) / _LOG_ASPECT_STEP)
    stretch = math.exp(min(max(bucket, -_MAX_BUCKET), _MAX_BUCKET) * _LOG_ASPECT_STEP / 2)
    width = 32 * round(INPUT_SIZE * stretch / 32)
    height = 32 * round(INPUT_SIZE / stretch / 32)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


class DetrDetector:
    """A detection transformer (DETR), run by the transformers library."""

    def __init__(self, name: str, device: str | None) -> None:
        require_extra("detect", "A DETR detector", "or give a YOLO file with --detector FILE.onnx")
        self._directory = _resolve_model_directory(name)
        self._device = select_device(device)
        config = json.loads((self._directory / "config.json").read_bytes())
        if config.get("model_type") != "detr":
            raise ModelError(f"{name} is not a DETR model. Use one, or a YOLO .onnx file.")
        names = {int(index): name for index, name in config["id2label"].items()}
        if set(COCO_CLASSES) <= set(names.values()):
            # COCO's category list has 11 more entries, which were never annotated.
            names = {index: name for index, name in names.items() if name in COCO_CLASSES}
        self.class_names = names
        weights = (self._directory / "model.safetensors").resolve()
        self.identity = f"{weights}|{weights.stat().st_mtime_ns}|{INPUT_SIZE}"

    def _load_model(self, dtype: torch.dtype) -> Any:
        from transformers import DetrForObjectDetection, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        keep_freed_memory()
        model = DetrForObjectDetection.from_pretrained(self._directory, use_safetensors=True).eval()
        _fold_batch_norms(model)
        model.to(self._device).model.backbone.to(dtype, memory_format=torch.channels_last)
        return model

    def detect_objects(
        self, paths: Sequence[Path], class_indices: list[int], options: DecodeOptions
    ) -> Iterator[Detections | None]:
        dtype = select_compute_dtype(self._device)
        model = self._load_model(dtype)
        read_image = partial(_load_bucketed_image, options=options)
        for window_start in range(0, len(paths), _READ_AHEAD_COUNT):
            window = list(
                map_in_order(read_image, paths[window_start : window_start + _READ_AHEAD_COUNT])
            )
            images_by_shape = defaultdict(list)
            results: dict[int, Detections] = {}
            for index, pixels in enumerate(window):
                if pixels is not None:
                    images_by_shape[pixels.shape].append((index, pixels))
            for group in images_by_shape.values():
                for start in range(0, len(group), _BATCH_SIZE):
                    indices, batch = zip(*group[start : start + _BATCH_SIZE], strict=True)
                    detections = self._detect_batch(model, np.stack(batch), class_indices, dtype)
                    results.update(zip(indices, detections, strict=True))
            yield from map(results.get, range(len(window)))

    @limit_torch_threads()
    def _detect_batch(
        self, model: Any, batch: Pixels, class_indices: list[int], dtype: torch.dtype
    ) -> list[Detections]:
        inputs = ((torch.from_numpy(batch) - _MEAN) / _STD).permute(0, 3, 1, 2).to(self._device)
        with torch.no_grad(), torch.autocast(self._device.type, dtype, dtype != inputs.dtype):
            hidden = model.model(pixel_values=inputs).last_hidden_state.float()
        with torch.no_grad():  # in float32: bfloat16 has too few digits for coordinates
            scores = model.class_labels_classifier(hidden).softmax(2)[..., class_indices].sum(2)
            boxes = convert_center_boxes(model.bbox_predictor(hidden).sigmoid().cpu().numpy())
        return list(map(Detections, boxes, scores.cpu().numpy()))
