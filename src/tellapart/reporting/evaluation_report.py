"""report.html, for a training run or for an evaluation on new images."""

import base64
import importlib.util
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tellapart.evaluation.intervals import ClassRates, Estimate
from tellapart.evaluation.metrics import Evaluation
from tellapart.evaluation.multi_label import compute_average_precision
from tellapart.evaluation.precision_recall import PrecisionRecallCurve
from tellapart.evaluation.prediction_table import format_label_cell
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import EvaluationResult, Scores
from tellapart.imaging.decoding import Pixels
from tellapart.inference.heatmaps import encode_jpeg
from tellapart.inference.predictor import Predictor
from tellapart.reporting.curves import format_curve_points
from tellapart.reporting.gallery import Gallery, ImageEntry, encode_data_url
from tellapart.reporting.recommendations import (
    describe_error_rate,
    recommend_images_to_collect,
    sweep_confidence,
)
from tellapart.reporting.rendering import render_template
from tellapart.runs.history import EpochMetrics
from tellapart.utils.csv_io import escape_csv_label, format_csv

_MAX_MATRIX_CLASSES = 20
_MAX_CURVES = 500
_MAX_TABLE_MISTAKES = 500  # The embedded CSV file has them all.
_TABLE_CONFIDENCE_LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class TrainingSummary:
    """The parts that only the report of a run has.

    Attributes:
        manifest: The content of run.json.
        history: The metrics of each epoch of the saved model.
        validation: The validation scores, or None if no image was held out.
        views: Augmented training images, each with its caption.
    """

    manifest: Mapping[str, Any]
    history: Sequence[EpochMetrics]
    validation: Scores | None
    views: Sequence[tuple[Pixels, str]]


class _ClassRow(NamedTuple):
    label: str
    class_index: int
    rates: ClassRates


class _ClassCurve(NamedTuple):
    label: str
    points: str
    average_precision: Estimate
    rates: ClassRates


def select_matrix_classes(scores: Evaluation) -> list[str]:
    """Return all classes if they fit, or else those of the most frequent mistakes, in pairs."""
    if len(scores.classes) <= _MAX_MATRIX_CLASSES:
        return list(scores.classes)
    pair_counts: Counter[tuple[str, ...]] = Counter()
    for target, row in scores.confusion.items():
        for predicted, count in row.items():
            if predicted != target:
                pair_counts[tuple(sorted((target, predicted)))] += count
    names = dict.fromkeys(name for pair, _ in pair_counts.most_common() for name in pair)
    return list(names)[:_MAX_MATRIX_CLASSES]


def _get_class_rows(predictions: LabeledPredictions) -> list[_ClassRow]:
    """Return each class with its rates, by ascending F1. Those without images come last."""
    class_rates = predictions.get_class_rates().items()
    rows = [_ClassRow(label, index, rates) for index, (label, rates) in enumerate(class_rates)]
    return sorted(rows, key=lambda row: row.rates.f1.value if row.rates.recall.total else np.inf)


def _create_curve(predictions: LabeledPredictions, row: _ClassRow) -> _ClassCurve:
    curve = PrecisionRecallCurve.from_probabilities(
        predictions.target_mask[:, row.class_index], predictions.probabilities[:, row.class_index]
    )
    average_precision = compute_average_precision(curve).estimate
    return _ClassCurve(row.label, format_curve_points(curve), average_precision, row.rates)


def _encode_mistakes_csv(mistakes: Sequence[ImageEntry], is_multi_label: bool) -> str:
    """Return the base64 of a CSV file of `mistakes`, with a byte-order mark for spreadsheets."""
    rows = [["file", "true_label", "predicted_label", "confidence"]]
    for mistake in mistakes:
        cells = [
            mistake.name,
            format_label_cell(mistake.true_labels, is_multi_label),
            format_label_cell(mistake.predicted_labels, is_multi_label),
        ]
        rows.append([*map(escape_csv_label, cells), f"{mistake.confidence:.4f}"])
    content = format_csv(rows).encode("utf-8-sig", errors="backslashreplace")
    return base64.b64encode(content).decode()


def _build_class_context(predictions: LabeledPredictions) -> dict[str, Any]:
    rows = _get_class_rows(predictions)
    scored_rows = [row for row in rows if row.rates.recall.total]
    return {
        "class_rows": rows,
        "scored_class_count": len(scored_rows),
        "curves": [_create_curve(predictions, row) for row in scored_rows[:_MAX_CURVES]],
    }


def _encode_confidence_plot(predictions: LabeledPredictions) -> str | None:
    """Return the plot's data URL, or None in the runtime distribution, which has no Matplotlib."""
    if not importlib.util.find_spec("matplotlib"):
        return None
    from tellapart.reporting.charts import plot_confidence_sweep

    sweep = sweep_confidence(predictions, np.linspace(0, 0.99, 100).tolist())
    return encode_data_url("svg+xml", plot_confidence_sweep(sweep))


def _build_single_label_context(
    predictions: LabeledPredictions, scores: Evaluation
) -> dict[str, Any]:
    return {
        "error_rate_description": describe_error_rate(scores),
        "confidence_levels": sweep_confidence(predictions, _TABLE_CONFIDENCE_LEVELS),
        "confidence_plot": _encode_confidence_plot(predictions),
        "matrix_classes": select_matrix_classes(scores),
    }


def _build_gallery_context(gallery: Gallery) -> dict[str, Any]:
    mistakes = gallery.list_mistakes()
    return {
        "pairs": gallery.draw_confused_pairs(),
        "class_heatmaps": gallery.draw_class_heatmaps(),
        "mistake_count": len(mistakes),
        "mistake_images": gallery.draw_mistakes(),
        "mistake_rows": mistakes[:_MAX_TABLE_MISTAKES],
        "mistakes_csv": _encode_mistakes_csv(mistakes, gallery.result.predictions.is_multi_label),
        "heatmap_count": gallery.heatmap_count,
    }


def _build_training_context(training: TrainingSummary) -> dict[str, Any]:
    from tellapart.reporting.charts import plot_history

    # The interval is binomial, which the per-epoch score of a multi-label run is not.
    validation = training.validation
    validation_count = validation.images if isinstance(validation, Evaluation) else 0
    return {
        "history_plots": {
            metric: encode_data_url(
                "svg+xml", plot_history(training.history, metric, validation_count)
            )
            for metric in ("loss", "accuracy")
        },
        "views": [
            (encode_data_url("jpeg", encode_jpeg(Image.fromarray(pixels))), caption)
            for pixels, caption in training.views
        ],
    }


def render_evaluation_report(
    predictor: Predictor,
    result: EvaluationResult | None,
    split: str,
    command: str,
    training: TrainingSummary | None = None,
) -> str:
    """Render the report as one HTML page that loads nothing.

    Args:
        predictor: The saved model.
        result: The scored images, or None for a run that held none out.
        split: The word that the page puts before "photos", such as "test" or "validation".
        command: The command that makes this report again.
        training: The parts that only the report of a run has.
    """
    data_manifest = training.manifest["data"] if training else {}
    training_counts = data_manifest.get("per_class", {})
    context = _build_training_context(training) if training else {}
    if result:
        context |= _build_class_context(result.predictions)
        context |= _build_gallery_context(Gallery(predictor, result))
        context["advice"] = recommend_images_to_collect(result.scores, training_counts)
        if isinstance(result.scores, Evaluation):
            context |= _build_single_label_context(result.predictions, result.scores)
    return render_template(
        "report.html.jinja",
        title=result.root.resolve().name if result else data_manifest["name"],
        noun=f"{split} photo",
        split=split,
        result=result,
        scores=result.scores if result else None,
        rule=predictor.decision_rule,
        training=training,
        run=training.manifest if training else None,
        training_counts=training_counts,
        skipped=data_manifest.get("skipped", {}) | (result.scores.unreadable if result else {}),
        command=command,
        **context,
    )
