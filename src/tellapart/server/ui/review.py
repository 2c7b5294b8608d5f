"""A finished round's scores and held-out predictions, in the form that the Review screen shows."""

from pathlib import Path
from typing import Any

from tellapart.evaluation.intervals import Rate
from tellapart.evaluation.multi_label import MultiLabelEvaluation
from tellapart.evaluation.prediction_table import (
    TEST_SPLIT,
    VALIDATION_SPLIT,
    read_prediction_table,
)
from tellapart.evaluation.results import RunScores
from tellapart.runs.directory import read_finished_manifest
from tellapart.tasks import Task


def describe_scores(run_scores: RunScores) -> dict[str, Any]:
    """Return the headline split's name, size and metrics, the main one first."""
    if run_scores.headline is None:
        return {"split": None, "image_count": 0, "metrics": []}
    split, scores = run_scores.headline
    if isinstance(scores, MultiLabelEvaluation):
        estimates = scores.get_estimates()
    else:
        estimates = {"Accuracy": scores.accuracy.estimate, "Macro F1": scores.estimate_macro_f1()}
    metrics = [{"name": name, **estimate._asdict()} for name, estimate in estimates.items()]
    return {"split": split, "image_count": scores.images, "metrics": metrics}


def _describe_rate(rate: Rate) -> dict[str, float] | None:
    return rate.estimate._asdict() if rate.total else None


def describe_predictions(run_directory: Path, task: Task) -> dict[str, Any]:
    """Return the per-class rates and the predictions of the headline split.

    `mistakes` covers every held-out split, with the most confident first.
    """
    class_names = read_finished_manifest(run_directory)["labels"]
    splits = read_prediction_table(run_directory, class_names, task)
    rows_by_split = {
        name: [
            {
                "id": image_id,
                "labels": split.predictions.get_names(split.predictions.target_mask[row]),
                "predicted": split.predictions.get_names(split.predictions.predicted_mask[row]),
                "confidence": round(float(split.predictions.confidences[row]), 4),
            }
            for row, image_id in enumerate(split.digests)
        ]
        for name, split in splits.items()
    }
    all_rows = (row for rows in rows_by_split.values() for row in rows)
    mistakes = [row for row in all_rows if row["labels"] != row["predicted"]]
    headline = TEST_SPLIT if TEST_SPLIT in splits else VALIDATION_SPLIT
    class_rates = splits[headline].predictions.get_class_rates() if splits else {}
    return {
        "classes": [
            {
                "name": name,
                "image_count": rates.recall.total,
                "recall": _describe_rate(rates.recall),
                "precision": _describe_rate(rates.precision),
            }
            for name, rates in class_rates.items()
        ],
        "predictions": rows_by_split.get(headline, []),
        "mistakes": sorted(mistakes, key=lambda row: row["confidence"], reverse=True),
    }
