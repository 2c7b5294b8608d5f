"""The rows of a table, whatever its file format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from tellapart.errors import DatasetError
from tellapart.utils.text import format_list

T = TypeVar("T")

JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".manifest"})
SAMPLE_SIZE = 200


class UnrelatedTableError(DatasetError):
    """The file is not a table that names any of the images."""


class DetectionDataError(DatasetError):
    """The annotations are boxes, polygons or masks, and not labels of whole images."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"{evidence}, so this is object detection or segmentation data. Tellapart classifies "
            "whole images. Export the dataset in a classification format, or crop the objects "
            "into a directory for each class."
        )


class Row(NamedTuple):
    line: int
    cells: list[str]
    unstripped_cells: Sequence[str] = ()

    def get_cell(self, column: int) -> str:
        """Return the cell, or "" if the row is too short to have it."""
        return self.cells[column] if column < len(self.cells) else ""


class Parse(NamedTuple):
    """One way to divide a file into rows and cells, such as by one delimiter."""

    sample: list[Row]
    read_rows: Callable[[], list[Row]]
    worksheet: str = ""

    @classmethod
    def from_rows(cls, rows: list[Row], worksheet: str = "") -> "Parse":
        return cls(sample_rows(rows), lambda: rows, worksheet)


def sample_rows(rows: list[T]) -> list[T]:
    """Return the first rows, and evenly spaced ones from the remainder."""
    return rows[:SAMPLE_SIZE] + rows[SAMPLE_SIZE :: len(rows) // SAMPLE_SIZE + 1]


def format_line(path: Path, line: int) -> str:
    """Name a row's position. JSON and XML rows are numbered by record, as lines mean nothing."""
    return f"{'record' if path.suffix.lower() in JSON_SUFFIXES | {'.xml'} else 'line'} {line}"


def create_line_error(path: Path, line: int, reason: str) -> DatasetError:
    return DatasetError(f"{path}, {format_line(path, line)}: {reason}")


@dataclass
class Table:
    """The data rows of a table, and the column that names its images."""

    path: Path
    header: Row  # It has no cells if the table has no header.
    rows: list[Row]
    file_column: int = 0
    warnings: list[str] = field(default_factory=list)
    _columns: dict[int, list[str]] = field(default_factory=dict)

    @cached_property
    def width(self) -> int:
        return max(len(row.cells) for row in [self.header, *self.rows])

    def get_heading(self, column: int) -> str:
        return self.header.get_cell(column)

    def get_column(self, column: int) -> list[str]:
        """Return the column's cell in every row."""
        if column not in self._columns:
            self._columns[column] = [row.get_cell(column) for row in self.rows]
        return self._columns[column]

    def get_values(self, column: int) -> set[str]:
        """Return the column's distinct non-empty cells."""
        return set(self.get_column(column)) - {""}

    def format_columns(self, columns: Sequence[int], limit: int = 8) -> str:
        names = [self.get_heading(column) or f"column {column + 1}" for column in columns]
        return format_list(names, limit)

    def create_error(self, line: int, reason: str) -> DatasetError:
        return create_line_error(self.path, line, reason)
