"""Overlay a model's class activation map (CAM) and box on an image."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from tellapart.errors import ModelError
from tellapart.imaging.decoding import (
    DEFAULT_OPTIONS,
    DecodeOptions,
    ImageSource,
    convert_box_to_pixels,
    decode_image,
)
from tellapart.imaging.discovery import HEATMAP_MARKER_FILE
from tellapart.inference.inputs import InputImage
from tellapart.inference.predictions import Prediction
from tellapart.inference.predictor import Predictor
from tellapart.runs.directory import check_empty_directory
from tellapart.utils.file_names import UniqueNames, sanitize_file_name
from tellapart.utils.files import write_atomic

HEATMAP_SIZE = 640  # The longer side of a saved heat map, in pixels.

# Lookup tables by channel and activation: a gain for the image, and a tint to add. Pixels of low
# activation are dimmed, so that the map shows on an image of any color.
_LEVELS = np.linspace(0, 1, 256)
_LOW_COLOR = np.array([[230], [30], [90]])
_HIGH_COLOR = np.array([[255], [235], [60]])
_GAIN_TABLE = (255 * (0.6 + 0.4 * np.sqrt(_LEVELS)) * (1 - 0.55 * _LEVELS)).round().tolist() * 3
_TINTS = (_LOW_COLOR + (_HIGH_COLOR - _LOW_COLOR) * _LEVELS) * 0.55 * _LEVELS
_TINT_TABLE = _TINTS.round().ravel().tolist()
_BOX_COLOR = (0, 230, 255)


def draw_heatmap(
    source: ImageSource,
    outputs: dict[str, Any],
    size: int,
    options: DecodeOptions = DEFAULT_OPTIONS,
    class_index: int | None = None,
) -> Image.Image:
    """Draw the `heatmap` and `box` of `outputs`, if any, on `source` with a longer side of `size`.

    A multi-label model has a map for each class. `class_index` selects one, and defaults to the
    likeliest class.
    """
    return _overlay_outputs(_load_preview(source, size, options), outputs, class_index)


def _load_preview(source: ImageSource, size: int, options: DecodeOptions) -> Image.Image:
    image = decode_image(source, size, options)
    width, height = (max(round(length * size / max(image.size)), 1) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _overlay_outputs(
    image: Image.Image, outputs: dict[str, Any], class_index: int | None
) -> Image.Image:
    image = image.copy()
    if "heatmap" in outputs:
        heatmap = outputs["heatmap"]
        if heatmap.ndim == 3:
            heatmap = heatmap[
                outputs["probabilities"].argmax() if class_index is None else class_index
            ]
        resized = Image.fromarray(heatmap).resize(image.size, Image.Resampling.BICUBIC)
        levels = Image.fromarray((np.asarray(resized).clip(0, 1) * 255).astype(np.uint8))
        levels = levels.convert("RGB")
        dimmed = ImageChops.multiply(image, levels.point(_GAIN_TABLE))
        image = ImageChops.add(dimmed, levels.point(_TINT_TABLE))
    if "box" in outputs:
        last_pixel = (image.width - 1, image.height - 1)
        box = convert_box_to_pixels(tuple(outputs["box"].tolist()), last_pixel)
        line_width = max(max(image.size) // 200, 2)
        ImageDraw.Draw(image).rectangle(box, outline=_BOX_COLOR, width=line_width)
    return image


def encode_jpeg(image: Image.Image, quality: int = 82) -> bytes:
    """Return `image` as the content of a JPEG file."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


class HeatmapWriter:
    """Writes heat maps into a directory, which it marks so that they are never read as photos.

    A file is named STEM.jpg, or STEM.CLASS.jpg for a multi-label model.
    """

    def __init__(self, directory: Path, predictor: Predictor) -> None:
        if "heatmap" not in predictor.outputs:
            raise ModelError(
                "This model has no heat map. A TFLite file needs exporting with --all-outputs, a "
                "run of format 1 needs training again, and a transformer never has one."
            )
        if not (directory / HEATMAP_MARKER_FILE).is_file():
            check_empty_directory(directory, "--explain")
        directory.mkdir(parents=True, exist_ok=True)
        (directory / HEATMAP_MARKER_FILE).touch()
        self._directory = directory
        self._predictor = predictor
        # A class's part of a name has no dot, so no two pairs of stem and class share a name.
        class_names = UniqueNames()
        self._class_suffixes = [
            class_names.reserve_name(sanitize_file_name(label.replace(".", "_")))
            for label in predictor.labels
        ]
        stems = [Path(name).stem for name in os.listdir(directory)]
        self._stems = UniqueNames([*stems, *(Path(stem).stem for stem in stems)])

    def reserve_stem(self, stem: str) -> str:
        """Return `stem`, numbered if the directory already has it. It is not thread-safe."""
        return self._stems.reserve_name(sanitize_file_name(stem))

    def write_heatmaps(
        self, stem: str, image: InputImage, outputs: dict[str, Any], prediction: Prediction
    ) -> Prediction:
        """Write the heat map of each predicted class, and return `prediction` with their paths."""
        preview = _load_preview(image.get_source(), HEATMAP_SIZE, self._predictor.decode_options)

        def write_heatmap(name: str, class_index: int | None) -> str:
            path = self._directory / f"{name}.jpg"
            write_atomic(path, encode_jpeg(_overlay_outputs(preview, outputs, class_index)))
            return os.fspath(path)

        if prediction.labels is None:
            return replace(prediction, explanation=write_heatmap(stem, None))
        indices = map(self._predictor.labels.index, prediction.labels or [prediction.top[0].label])
        paths = [write_heatmap(f"{stem}.{self._class_suffixes[index]}", index) for index in indices]
        explanations = tuple(paths[: len(prediction.labels)])
        return replace(prediction, explanation=paths[0], explanations=explanations)
