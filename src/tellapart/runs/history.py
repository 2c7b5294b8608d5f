"""history.csv, which has one row for each epoch."""

import csv
import json
from collections.abc import Iterable
from dataclasses import astuple, fields
from pathlib import Path

from tellapart.errors import RunError
from tellapart.events import EpochCompleted
from tellapart.runs.directory import HISTORY_FILE
from tellapart.utils.csv_io import format_csv

EpochMetrics = EpochCompleted


def format_history_csv(history: Iterable[EpochMetrics]) -> str:
    """Format `history` as CSV. A metric that was not measured is an empty cell."""
    header = [field.name for field in fields(EpochMetrics)]
    rows = [["" if value is None else f"{value:.6g}" for value in astuple(row)] for row in history]
    return format_csv([header, *rows])


def read_history(run_directory: Path) -> list[EpochMetrics]:
    """Parse a run's history.csv, or raise RunError if it is damaged."""
    path = run_directory / HISTORY_FILE
    rows = csv.DictReader(path.read_text("utf-8").splitlines())
    try:
        # Every finite number that `format_history_csv` writes is also valid JSON.
        return [
            EpochMetrics(**{name: json.loads(cell or "null") for name, cell in row.items()})
            for row in rows
        ]
    except (TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged: {error}") from error
