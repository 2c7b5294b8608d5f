"""A project's labels.csv, which is its only record of images and labels."""

import csv
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tellapart.errors import DatasetError
from tellapart.utils.csv_io import escape_csv_label, format_csv, unescape_csv_cell, write_csv
from tellapart.utils.files import compute_digest

COLUMNS = ("file", "label", "split", "group", "sha256")
_IMAGE_ID = re.compile("[0-9a-f]{16}")

Labels = tuple[str, ...] | None  # Sorted class names, or None for an unlabelled image.


class ImageEntry(NamedTuple):
    """One row of the table."""

    id: str  # The digest of the file's content.
    file: str  # Relative to the project directory, with forward slashes, or absolute.
    labels: Labels
    split: str = ""
    group: str = ""


def compute_image_id(path: Path) -> str:
    """Return `compute_digest` of the file's content, without holding the file in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def parse_label_cell(cell: str) -> Labels:
    """Parse a blank cell as unlabelled, a JSON list of strings as such, and the rest as a name."""
    if cell.startswith("["):
        with suppress(ValueError):
            names = json.loads(cell)
            if all(isinstance(name, str) for name in names):
                return tuple(sorted(set(names)))
    return (cell,) if cell else None


def read_label_table(path: Path) -> list[ImageEntry]:
    """Read a project's table. A row that was added without a `sha256` gets it from its file."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, strict=True)
            if tuple(next(rows, ())) != COLUMNS:
                raise ValueError(f"its first line is not {','.join(COLUMNS)}")
            return [_parse_row(row, path.parent) for row in rows if any(row)]
    except (ValueError, csv.Error) as error:
        raise DatasetError(
            f"{path} is not a project's label table in UTF-8: {error}. Restore it, or open a new "
            "project directory and add this table to it."
        ) from error


def _parse_row(row: list[str], directory: Path) -> ImageEntry:
    if len(row) > len(COLUMNS):
        raise ValueError(f"the row of '{row[0]}' has {len(row)} cells")
    cells = [unescape_csv_cell(cell) if cell[:1] == "'" else cell for cell in row]
    file, label_cell, split, group, image_id = cells + [""] * (len(COLUMNS) - len(row))
    if not _IMAGE_ID.fullmatch(image_id):
        path = directory / file
        image_id = compute_image_id(path) if path.is_file() else compute_digest(file.encode())
    return ImageEntry(image_id, file, parse_label_cell(label_cell), split, group)


class LabelTableWriter:
    """Writes a table atomically. It formats only the rows that have changed since its last write.

    `file_prefix` leads from the table's directory to the project's.
    """

    def __init__(self, path: Path, file_prefix: str = "") -> None:
        self._path = path
        self._file_prefix = file_prefix
        self._lines: dict[bool, dict[ImageEntry, str]] = {}

    def write(self, entries: Iterable[ImageEntry], is_multi_label: bool) -> None:
        old_lines = self._lines.get(is_multi_label, {})
        lines = {
            entry: old_lines.get(entry) or format_csv([self._format_cells(entry, is_multi_label)])
            for entry in entries
        }
        write_csv(self._path, format_csv([COLUMNS]) + "".join(lines.values()))
        self._lines = {is_multi_label: lines}

    def _format_cells(self, entry: ImageEntry, is_multi_label: bool) -> Iterator[str]:
        if entry.labels is None:
            label_cell = ""
        elif is_multi_label:
            label_cell = json.dumps(entry.labels, ensure_ascii=False)
        else:
            (label_cell,) = entry.labels
        file = entry.file if os.path.isabs(entry.file) else self._file_prefix + entry.file
        return map(escape_csv_label, (file, label_cell, entry.split, entry.group, entry.id))
