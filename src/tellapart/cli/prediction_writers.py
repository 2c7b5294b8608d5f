"""Write predictions one at a time as a table, CSV or JSON Lines."""

import json
import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Protocol, TextIO

from rich.cells import cell_len

from tellapart.cli.formatting import pad_cell
from tellapart.errors import ConfigError
from tellapart.inference.predictions import (
    NO_LABEL_TEXT,
    Prediction,
    describe_source,
    get_predicted_classes,
)
from tellapart.utils.csv_io import escape_csv_formula, format_csv
from tellapart.utils.text import escape_control_chars

_UNSUPPORTED_SUFFIXES = ("json", "ndjson", "tsv", "xls", "xlsx", "ods", "parquet", "html")


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


def infer_output_format(output: Path | None) -> OutputFormat:
    """Return the format that the suffix of `output` names, or else the table."""
    suffix = output.suffix[1:].lower() if output else ""
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ConfigError(
            f"Results cannot be written as .{suffix}. Name the file .csv, .jsonl or .txt."
        )
    return OutputFormat.__members__.get(suffix, OutputFormat.table)


def format_relative_path(path: str, directory: Path) -> str:
    """Return a path with forward slashes that refers to `path` from `directory`."""
    try:
        relative_path = os.path.relpath(path, directory)
        if os.path.realpath(directory / relative_path) != os.path.realpath(path):
            # relpath is lexical, but the system resolves ".." after following a symbolic link.
            parent, name = os.path.split(path)
            physical_path = os.path.join(os.path.realpath(parent), name)
            relative_path = os.path.relpath(physical_path, os.path.realpath(directory))
    except ValueError:  # On Windows, the two are on different drives.
        return os.path.abspath(path)
    return relative_path.replace(os.sep, "/")


@dataclass(frozen=True)
class OutputLayout:
    """What a writer must know before the first prediction.

    Attributes:
        base_directory: The directory that CSV paths are relative to. None keeps them as typed.
    """

    labels: list[str]
    top: int = 1
    is_multi_label: bool = False
    has_heatmaps: bool = False
    has_timestamps: bool = False
    base_directory: Path | None = None


class PredictionWriter(Protocol):
    def write_prediction(self, prediction: Prediction) -> None: ...


class JsonLinesWriter:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write_prediction(self, prediction: Prediction) -> None:
        print(json.dumps(prediction.to_dict()), file=self._file)


class CsvWriter:
    """Writes a label table that `train` can read. A list of labels is a JSON cell."""

    def __init__(self, file: TextIO, layout: OutputLayout) -> None:
        self._file = file
        self._layout = layout
        ranks = range(1, min(layout.top, len(layout.labels)) + 1)
        if layout.is_multi_label:
            # No column is named "label", so that `labels` is unambiguous as training data.
            suffixes = [f"_{rank}" for rank in ranks if layout.top > 1]
            self._rank_columns = [(f"top{suffix}", f"confidence{suffix}") for suffix in suffixes]
        else:
            suffixes = ["" if rank == 1 else f"_{rank}" for rank in ranks]
            self._rank_columns = [(f"label{suffix}", f"confidence{suffix}") for suffix in suffixes]
        self._columns = ["path"]
        if layout.has_timestamps:
            self._columns.append("timestamp")
        if layout.is_multi_label:
            self._columns += ["labels", "label_confidences"]
        self._columns += [column for pair in self._rank_columns for column in pair]
        self._columns += ["error", "unknown"]
        if layout.has_heatmaps:
            self._columns.append("explanations" if layout.is_multi_label else "explanation")
        file.write(format_csv([self._columns]))

    def write_prediction(self, prediction: Prediction) -> None:
        cells = {
            "path": self._format_path(prediction.path),
            "error": prediction.error or "",
            "explanation": self._format_path(prediction.explanation),
        }
        if prediction.timestamp is not None:
            cells["timestamp"] = f"{prediction.timestamp:.3f}"
        if prediction.unknown is not None:
            cells["unknown"] = json.dumps(prediction.unknown)
        if prediction.labels is not None:
            confidences = [round(value, 4) for value in prediction.label_confidences]
            explanations = [self._format_path(path) for path in prediction.explanations]
            cells["labels"] = json.dumps(prediction.labels, ensure_ascii=False)
            cells["label_confidences"] = json.dumps(confidences)
            cells["explanations"] = json.dumps(explanations, ensure_ascii=False)
        for columns, guess in zip(self._rank_columns, prediction.top, strict=False):
            cells.update(zip(columns, (guess.label, f"{guess.confidence:.4f}"), strict=True))
        row = [escape_csv_formula(cells.get(column, "")) for column in self._columns]
        self._file.write(format_csv([row]))

    def _format_path(self, path: str | None) -> str:
        if path and self._layout.base_directory:
            return format_relative_path(path, self._layout.base_directory)
        return path or ""


class TableWriter:
    """Writes a line for each class. Only the first line of an image has its path."""

    def __init__(self, file: TextIO, layout: OutputLayout) -> None:
        self._file = file
        self._top = layout.top
        heading = "labels" if layout.is_multi_label else "label"
        names = [*layout.labels, heading]
        self._label_width = max(cell_len(escape_control_chars(name)) for name in names)
        self._write_line(heading, "confidence", "path")

    def write_prediction(self, prediction: Prediction) -> None:
        source = describe_source(prediction)
        if prediction.error is not None:
            self._write_line("-", "-", f"{source} ({prediction.error})")
            return
        predicted = get_predicted_classes(prediction)
        heatmap_paths = prediction.explanations or [prediction.explanation]
        notes = [f"  -> {path}" if path else "" for path in heatmap_paths]
        notes += [""] * (len(predicted) - len(notes))
        notes[0] = source + notes[0]
        if prediction.unknown:
            notes[0] += "  (unknown: unlike the training photos)"
        cells = [(label, f"{confidence:.1%}") for label, confidence in predicted]
        for (label, confidence), note in zip(cells or [(NO_LABEL_TEXT, "-")], notes, strict=True):
            self._write_line(label, confidence, note)
        if self._top > 1:
            note = "" if prediction.labels is None else "(below its threshold)"
            for guess in prediction.top[len(predicted) :]:
                self._write_line(guess.label, f"{guess.confidence:.1%}", note)

    def _write_line(self, label: str, confidence: str, note: str) -> None:
        label_cell = pad_cell(escape_control_chars(label), self._label_width)
        line = f"{label_cell}  {confidence:>10}  {escape_control_chars(note)}"
        print(line.rstrip(), file=self._file)


def create_prediction_writer(
    file: TextIO, output_format: OutputFormat, layout: OutputLayout
) -> PredictionWriter:
    """Return the writer of `output_format`, which has written its header to `file`."""
    if output_format == OutputFormat.jsonl:
        return JsonLinesWriter(file)
    if output_format == OutputFormat.csv:
        return CsvWriter(file, layout)
    return TableWriter(file, layout)
