"""The images that a report shows: mistakes, confused pairs of classes, and heat maps."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tellapart.errors import UnreadableImageError
from tellapart.evaluation.predictions import Mask
from tellapart.evaluation.results import EvaluationResult
from tellapart.imaging.decoding import DecodeOptions
from tellapart.inference.heatmaps import draw_heatmap, encode_jpeg
from tellapart.inference.predictor import Predictor
from tellapart.utils.concurrency import map_in_order

_THUMBNAIL_SIZE = 240
_MAX_PAIRS = 6
_MIN_PAIR_MISTAKES = 2
_MAX_MISTAKE_THUMBNAILS = 48
_MAX_HEATMAP_IMAGES = 12  # Each costs an inference.
_MAX_HEATMAPS_PER_IMAGE = 8


def encode_data_url(image_format: str, content: bytes) -> str:
    """Return the data URL of an image file's `content`."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_thumbnail(
    path: Path, size: int, options: DecodeOptions, outputs: dict[str, Any] | None = None
) -> str | None:
    """Return a JPEG data URL of the image, or None if the file is no longer readable."""
    try:
        thumbnail = draw_heatmap(path, outputs or {}, size, options=options)
    except UnreadableImageError:
        return None
    return encode_data_url("jpeg", encode_jpeg(thumbnail))


class ImageEntry(NamedTuple):
    """One scored image.

    Attributes:
        url: The data URL of its thumbnail, if it has one.
        name: Its relative file name.
        true_labels: Its classes.
        predicted_labels: The predicted classes.
        confidence: For single-label, the predicted class's probability. For multi-label, the
            highest probability that the model gave to a wrong decision.
    """

    url: str | None
    name: str
    true_labels: list[str]
    predicted_labels: list[str]
    confidence: float


class ConfusedClass(NamedTuple):
    """One class of a confused pair, with the number of its images taken for the other."""

    label: str
    mistake_count: int
    images: list[ImageEntry]


class ClassHeatmap(NamedTuple):
    """An image with the class activation map (CAM) of one predicted class."""

    image: ImageEntry
    label: str
    probability: float


@dataclass
class Gallery:
    """Select and draw the images of `result`."""

    predictor: Predictor
    result: EvaluationResult
    _thumbnails: dict[int, str | None] = field(default_factory=dict, init=False)

    @property
    def _has_heatmaps(self) -> bool:
        # The saved model's heat map does not explain the prediction of a cross-validation model.
        return "heatmap" in self.predictor.outputs and not self.result.out_of_fold

    @property
    def heatmap_count(self) -> int:
        """The number of `draw_mistakes`, from the first, that have a heat map."""
        if not self._has_heatmaps or self.result.predictions.is_multi_label:
            return 0
        return min(len(self._mistake_rows), _MAX_HEATMAP_IMAGES)

    def list_mistakes(self) -> list[ImageEntry]:
        """Return every mistake without a thumbnail, in descending order of confidence."""
        return [self._create_entry(row, None) for row in self._mistake_rows]

    def draw_mistakes(self) -> list[ImageEntry]:
        """Return the most confident mistakes with their thumbnails."""
        heatmap_entries = map_in_order(self._draw_heatmap, self._mistake_rows[: self.heatmap_count])
        plain_rows = self._mistake_rows[self.heatmap_count : _MAX_MISTAKE_THUMBNAILS]
        return [*heatmap_entries, *self._draw_thumbnails(plain_rows)]

    def draw_confused_pairs(self) -> list[list[ConfusedClass]]:
        """Return the pairs of classes that a single-label model confuses most often."""
        predictions = self.result.predictions
        if predictions.is_multi_label:
            return []
        mistake_counts = Counter(
            (predictions.target_indices[row], predictions.predicted_indices[row])
            for row in sorted(self._mistake_rows)
        )
        pair_counts = Counter(tuple(sorted(pair)) for pair in mistake_counts.elements())
        pairs = []
        for (first, second), count in pair_counts.most_common(_MAX_PAIRS):
            if count >= _MIN_PAIR_MISTAKES:
                pair = [self._draw_confusion(first, second), self._draw_confusion(second, first)]
                pairs.append(sorted(pair, key=lambda entry: -entry.mistake_count))
        return pairs

    def draw_class_heatmaps(self) -> list[list[ClassHeatmap]]:
        """Return, for some images of a multi-label model, a heat map of each predicted class.

        Half are confident mistakes, and the rest are correct images with the most classes.
        """
        predictions = self.result.predictions
        if not (self._has_heatmaps and predictions.is_multi_label):
            return []
        class_counts = predictions.predicted_mask.sum(axis=1)
        wrong_rows = [row for row in self._mistake_rows if class_counts[row]]
        correct_rows = np.flatnonzero(predictions.is_correct & (class_counts > 0)).tolist()
        correct_rows.sort(key=lambda row: -class_counts[row])
        rows = (correct_rows[: _MAX_HEATMAP_IMAGES // 2] + wrong_rows)[:_MAX_HEATMAP_IMAGES]
        return [maps for maps in map_in_order(self._draw_predicted_classes, rows) if maps]

    @cached_property
    def _confidences(self) -> np.ndarray:
        predictions = self.result.predictions
        if not predictions.is_multi_label:
            return predictions.confidences
        errors = np.abs(predictions.probabilities - predictions.target_mask)
        is_wrong = predictions.target_mask != predictions.predicted_mask
        return np.asarray(errors.max(axis=1, where=is_wrong, initial=0))

    def _rank_by_confidence(self, row_mask: Mask) -> list[int]:
        return sorted(np.flatnonzero(row_mask).tolist(), key=lambda row: -self._confidences[row])

    @cached_property
    def _mistake_rows(self) -> list[int]:
        return self._rank_by_confidence(~self.result.predictions.is_correct)

    def _create_entry(self, row: int, url: str | None) -> ImageEntry:
        predictions = self.result.predictions
        return ImageEntry(
            url,
            self.result.get_image_name(row),
            predictions.get_names(predictions.target_mask[row]),
            predictions.get_names(predictions.predicted_mask[row]),
            float(self._confidences[row]),
        )

    def _encode_image(self, row: int, outputs: dict[str, Any] | None = None) -> str | None:
        path = self.result.records[row].path
        return encode_thumbnail(path, _THUMBNAIL_SIZE, self.predictor.decode_options, outputs)

    def _draw_thumbnails(self, rows: Sequence[int]) -> list[ImageEntry]:
        new_rows = [row for row in rows if row not in self._thumbnails]
        urls = map_in_order(self._encode_image, new_rows)
        self._thumbnails.update(zip(new_rows, urls, strict=True))
        return [self._create_entry(row, self._thumbnails[row]) for row in rows]

    def _draw_confusion(self, target_index: int, other_index: int) -> ConfusedClass:
        """Draw two images of a class: a correct one and one taken for the other, if both exist."""
        predictions = self.result.predictions
        has_class = predictions.target_mask[:, target_index]
        correct_rows = self._rank_by_confidence(has_class & predictions.is_correct)
        wrong_rows = self._rank_by_confidence(
            has_class & predictions.predicted_mask[:, other_index]
        )
        rows = correct_rows[:1] + wrong_rows[:1] + correct_rows[1:2] + wrong_rows[1:2]
        images = self._draw_thumbnails(rows[:2])
        return ConfusedClass(predictions.labels[target_index], len(wrong_rows), images)

    def _run_model(self, row: int) -> dict[str, Any] | None:
        try:
            pixels = self.predictor.preprocess_image(self.result.records[row].path)
        except UnreadableImageError:  # The file was removed after it was scored.
            return None
        return self.predictor.run_model(pixels)

    def _draw_heatmap(self, row: int) -> ImageEntry:
        outputs = self._run_model(row)
        return self._create_entry(row, self._encode_image(row, outputs) if outputs else None)

    def _draw_predicted_classes(self, row: int) -> list[ClassHeatmap]:
        outputs = self._run_model(row)
        if outputs is None:
            return []
        predictions = self.result.predictions
        probabilities = predictions.probabilities[row]
        class_indices = np.flatnonzero(predictions.predicted_mask[row]).tolist()
        class_indices.sort(key=lambda index: -probabilities[index])
        heatmaps = []
        for index in class_indices[:_MAX_HEATMAPS_PER_IMAGE]:
            url = self._encode_image(row, outputs | {"heatmap": outputs["heatmap"][index]})
            image = self._create_entry(row, url)
            heatmaps.append(
                ClassHeatmap(image, predictions.labels[index], float(probabilities[index]))
            )
        return heatmaps
