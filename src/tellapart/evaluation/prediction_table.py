"""A run's predictions.csv: each held-out image's prediction by a model that did not train on it."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tellapart.errors import RunError
from tellapart.evaluation.predictions import LabeledPredictions, Mask, encode_targets
from tellapart.evaluation.results import EvaluationResult
from tellapart.runs.directory import PREDICTIONS_FILE
from tellapart.tasks import MULTI_LABEL, Task
from tellapart.utils.csv_io import escape_csv_label, format_csv, unescape_csv_cell, write_csv

VALIDATION_SPLIT = "validation"
TEST_SPLIT = "test"
_COLUMNS = (
    "path",
    "split",
    "true_label",
    "predicted_label",
    "confidence",
    "unknown_score",
    "digest",
    "probabilities",
)
# A row stores the likeliest classes, and the true and predicted ones. The rest are read as 0.
_MAX_STORED_CLASSES = 100
_MAX_CELL_LENGTH = 2**31 - 1


@dataclass(frozen=True)
class HeldOutSplit:
    """The rows of one split: relative file names, file digests and predictions."""

    names: Sequence[str]
    digests: Sequence[str]
    predictions: LabeledPredictions

    @classmethod
    def from_result(cls, result: EvaluationResult) -> Self:
        """Take the rows of `result`."""
        names = [result.get_image_name(index) for index in range(len(result.records))]
        return cls(names, result.digests, result.predictions)


def format_label_cell(names: Sequence[str], is_multi_label: bool) -> str:
    """Format an image's classes as a label table's cell: one name, or a JSON list of them."""
    return json.dumps(list(names), ensure_ascii=False) if is_multi_label else names[0]


def _format_probabilities(predictions: LabeledPredictions, row: int) -> str:
    """Format a JSON object of probabilities by class index, each exact in float32."""
    probabilities = predictions.probabilities[row]
    is_stored = predictions.target_mask[row] | predictions.predicted_mask[row]
    count = min(_MAX_STORED_CLASSES, len(probabilities))
    is_stored[np.argpartition(-probabilities, count - 1)[:count]] = True
    entries = (f'"{index}":{probabilities[index]!s}' for index in np.flatnonzero(is_stored))
    return "{" + ",".join(entries) + "}"


def _format_rows(split_name: str, split: HeldOutSplit) -> Iterator[list[str]]:
    predictions = split.predictions
    for row, (name, digest) in enumerate(zip(split.names, split.digests, strict=True)):
        label_cells = (
            format_label_cell(predictions.get_names(mask[row]), predictions.is_multi_label)
            for mask in (predictions.target_mask, predictions.predicted_mask)
        )
        yield [
            escape_csv_label(name),
            split_name,
            *map(escape_csv_label, label_cells),
            f"{predictions.confidences[row]:.4f}" if predictions.predicted_mask[row].any() else "",
            "" if predictions.unknown_scores is None else str(predictions.unknown_scores[row]),
            escape_csv_label(digest),
            _format_probabilities(predictions, row),
        ]


def write_held_out_splits(run_directory: Path, splits: Mapping[str, HeldOutSplit]) -> None:
    """Write predictions.csv from the rows of each split, by the split's name."""
    rows = (row for name, split in splits.items() for row in _format_rows(name, split))
    write_csv(run_directory / PREDICTIONS_FILE, format_csv([_COLUMNS]) + format_csv(rows))


def write_prediction_table(
    run_directory: Path, validation: EvaluationResult | None, test: EvaluationResult | None
) -> None:
    """Write predictions.csv. A run without held-out images gets only the header."""
    results = {VALIDATION_SPLIT: validation, TEST_SPLIT: test}
    splits = {name: HeldOutSplit.from_result(result) for name, result in results.items() if result}
    write_held_out_splits(run_directory, splits)


def _parse_label_cells(cells: Iterable[str], labels: Sequence[str], task: Task) -> Mask:
    texts = map(unescape_csv_cell, cells)
    image_labels = [json.loads(text) if task == MULTI_LABEL else [text] for text in texts]
    unmatched_names = {name for names in image_labels for name in names}.difference(labels)
    if unmatched_names:
        raise ValueError(f"the run has no class {min(unmatched_names)!r}")
    return encode_targets(image_labels, labels)


def _parse_split(rows: list[dict[str, str]], labels: Sequence[str], task: Task) -> HeldOutSplit:
    probabilities = np.zeros((len(rows), len(labels)), np.float32)
    for probability_row, row in zip(probabilities, rows, strict=True):
        stored = json.loads(row["probabilities"])
        probability_row[list(map(int, stored))] = list(stored.values())
    unknown_cells = [row["unknown_score"] for row in rows]
    predictions = LabeledPredictions(
        labels,
        task,
        _parse_label_cells((row["true_label"] for row in rows), labels, task),
        probabilities,
        _parse_label_cells((row["predicted_label"] for row in rows), labels, task),
        np.array(unknown_cells, np.float32) if any(unknown_cells) else None,
    )
    names = [unescape_csv_cell(row["path"]) for row in rows]
    return HeldOutSplit(names, [unescape_csv_cell(row["digest"]) for row in rows], predictions)


def read_prediction_table(
    run_directory: Path, labels: Sequence[str], task: Task
) -> dict[str, HeldOutSplit]:
    """Read the splits of a run's predictions.csv by name. Runs of formats 1 and 2 have none.

    Raises:
        RunError: The file is damaged.
    """
    path = run_directory / PREDICTIONS_FILE
    if not path.exists():
        return {}
    csv.field_size_limit(_MAX_CELL_LENGTH)  # A cell may list thousands of classes.
    rows_by_split: dict[str, list[dict[str, str]]] = {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                rows_by_split.setdefault(row["split"], []).append(row)
        return {name: _parse_split(rows, labels, task) for name, rows in rows_by_split.items()}
    except (csv.Error, AttributeError, LookupError, TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
