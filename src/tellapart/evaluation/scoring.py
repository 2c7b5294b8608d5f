"""Run a model file over labelled images, matching classes by name."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy.typing as npt

from tellapart.data.dataset import ImageRecord, format_leak_notice, format_relative_name
from tellapart.data.duplicates.descriptors import compute_descriptor
from tellapart.data.training_record import ImageQuery, TrainingRecord
from tellapart.errors import DatasetError, UnreadableImageError
from tellapart.evaluation.predictions import LabeledPredictions, encode_targets
from tellapart.evaluation.results import EvaluationResult, compute_scores
from tellapart.events import track_progress
from tellapart.imaging.decoding import FULL_BOX, Pixels, load_image_with_aspect_ratio
from tellapart.inference.predictor import Predictor, Probabilities
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.files import compute_file_digest
from tellapart.utils.text import format_count, format_list

logger = logging.getLogger(__name__)


class NothingToScoreError(DatasetError):
    """Every image is unreadable, of a class that the model lacks, or a training image."""


class _ModelOutput(NamedTuple):
    probabilities: Probabilities
    unknown_score: float | None


class _ImageOutcome(NamedTuple):
    """The result for one file. A known training image has neither an `output` nor an `error`."""

    query: ImageQuery | None = None
    output: _ModelOutput | None = None
    error: str | None = None


def _run_model(predictor: Predictor, pixels: Pixels) -> _ModelOutput:
    outputs = predictor.run_model(pixels)
    unknown_score = outputs["unknown"].item() if "unknown" in outputs else None
    return _ModelOutput(outputs["probabilities"], unknown_score)


def _collect_predictions(
    predictor: Predictor, outputs: Iterable[_ModelOutput], targets: npt.ArrayLike
) -> LabeledPredictions:
    probabilities, unknown_scores = zip(*outputs, strict=True)
    return LabeledPredictions.from_probabilities(
        predictor.labels,
        predictor.decision_rule,
        targets,
        probabilities,
        None if unknown_scores[0] is None else unknown_scores,
    )


def predict_pixels(
    predictor: Predictor, images: Iterable[Pixels], targets: npt.ArrayLike
) -> LabeledPredictions:
    """Run `predictor` in threads on `images` of its input size.

    `targets` is class indices `[N]` or multi-hot `[N, C]`.
    """
    outputs = map_in_order(lambda pixels: _run_model(predictor, pixels), images)
    return _collect_predictions(predictor, outputs, targets)


def load_image_query(
    predictor: Predictor, record: ImageRecord, training_record: TrainingRecord | None
) -> tuple[Pixels, ImageQuery]:
    """Return an image as the model's input, and what `training_record` needs to recognise it."""
    pixels, aspect_ratio = load_image_with_aspect_ratio(
        record.path, predictor.size, predictor.resample, FULL_BOX, predictor.decode_options
    )
    digest = compute_file_digest(record.path)
    if training_record is None or training_record.match_digest(digest) is not None:
        return pixels, ImageQuery(record, digest)
    return pixels, ImageQuery(record, digest, compute_descriptor(pixels, aspect_ratio))


def _match_classes(
    predictor: Predictor, records: Sequence[ImageRecord]
) -> tuple[list[ImageRecord], dict[str, int]]:
    """Return the records that can be scored, and the image count of each class the model lacks."""
    class_names = set(predictor.labels)
    unmatched = Counter(
        name for record in records for name in record.labels if name not in class_names
    )
    if predictor.decision_rule.is_multi_label:
        has_match = any(class_names.intersection(record.labels) for record in records)
        matched = list(records) if has_match or not unmatched else []
        ignored = format_count(unmatched.total(), "label")
    else:
        matched = [record for record in records if record.label in class_names]
        ignored = format_count(unmatched.total(), "photo")
    if unmatched:
        logger.warning(
            f"The model lacks {format_count(len(unmatched), 'class')}, so the score leaves out "
            f"{ignored}: {format_list(list(unmatched))}."
        )
    return matched, dict(unmatched)


def _describe_empty_set(predictor: Predictor, root: Path, duplicate_count: int) -> str:
    if duplicate_count:
        return (
            f"No photo is left to score: the model was trained on all {duplicate_count:,} that it "
            "could read, or on duplicates of them. Give it photos that it has not seen."
        )
    return (
        f"{root} has no readable photo of any of the model's classes: "
        f"{format_list(predictor.labels)}."
    )


def score_images(
    predictor: Predictor,
    root: Path,
    records: Sequence[ImageRecord],
    training_record: TrainingRecord | None = None,
    train_groups: Set[str] = frozenset(),
) -> EvaluationResult:
    """Score `records`, leaving out those in `training_record` or in one of `train_groups`.

    Raises:
        NothingToScoreError: No image is left.
    """

    def process_record(record: ImageRecord) -> _ImageOutcome:
        try:
            pixels, query = load_image_query(predictor, record, training_record)
        except UnreadableImageError as error:
            return _ImageOutcome(error=str(error))
        except OSError as error:  # The file was removed after it was decoded.
            return _ImageOutcome(error=error.strerror or repr(error))
        if record.group in train_groups or (
            training_record and training_record.match_digest(query.digest)
        ):
            return _ImageOutcome(query)
        return _ImageOutcome(query, _run_model(predictor, pixels))

    matched, unmatched_classes = _match_classes(predictor, records)
    outcomes = track_progress(map_in_order(process_record, matched), "Scoring", len(matched))
    scored_rows = []
    unreadable = {}
    duplicate_count = 0
    for outcome, record in zip(outcomes, matched, strict=True):
        if outcome.query and outcome.output:
            scored_rows.append((outcome.query, outcome.output))
        elif outcome.error is None:
            duplicate_count += 1
        else:
            name = format_relative_name(root, record.path)
            unreadable[name] = outcome.error
            logger.warning(f"Skipping {name}: {outcome.error}")
    if training_record:
        is_copy = training_record.find_training_images([query for query, _ in scored_rows])
        duplicate_count += int(is_copy.sum())
        scored_rows = list(compress(scored_rows, ~is_copy))
    if not scored_rows:
        raise NothingToScoreError(_describe_empty_set(predictor, root, duplicate_count))
    if duplicate_count:
        logger.info(format_leak_notice(duplicate_count, "test"))

    queries, outputs = zip(*scored_rows, strict=True)
    scored_records, digests, _ = zip(*queries, strict=True)
    targets = encode_targets([record.labels for record in scored_records], predictor.labels)
    predictions = _collect_predictions(predictor, outputs, targets)
    scores = replace(
        compute_scores(predictions),
        unmatched_classes=unmatched_classes,
        unreadable=unreadable,
        duplicates=duplicate_count,
    )
    return EvaluationResult(
        scores,
        predictions,
        root,
        scored_records,
        digests,
        checked_for_training_images=training_record is not None,
    )
