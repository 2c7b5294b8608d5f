"""Read and write boxes.csv: `path,x_min,y_min,x_max,y_max`, in pixels of the upright image."""

import hashlib
import logging
import math
import os
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tellapart.data.naming import normalize_heading
from tellapart.data.tables.columns import FILE_HEADINGS
from tellapart.data.tables.csv_file import DELIMITERS, CsvFile
from tellapart.data.tables.path_resolution import ImageIndex
from tellapart.data.tables.table import create_line_error
from tellapart.errors import DatasetError, UnreadableImageError
from tellapart.imaging.decoding import Box, read_upright_size
from tellapart.imaging.discovery import Directory
from tellapart.utils.csv_io import escape_csv_formula, format_csv, write_csv
from tellapart.utils.text import format_count

logger = logging.getLogger(__name__)


BOX_TABLE_FILE = "boxes.csv"
BOX_COLUMNS = ("path", "x_min", "y_min", "x_max", "y_max")

_NAMES_IGNORE_CASE = sys.platform in ("win32", "darwin")
_EDGE_TOLERANCE = 0.05  # A fraction of the image. Annotated boxes often overshoot its edge.


def _decode_file_name(name: str) -> str:
    """Reinterpret a file name as UTF-8, the table's encoding, whatever the locale."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def write_box_table(path: Path, rows: Iterable[tuple[str, Sequence[int]]]) -> None:
    records = [[_format_path(name), *map(str, box)] for name, box in rows]
    write_csv(path, format_csv([BOX_COLUMNS, *records]))


def _format_path(name: str) -> str:
    """Prefix "./" where a name would be run as a formula or lose its leading whitespace."""
    is_safe = escape_csv_formula(name) == name and name == name.lstrip()
    return _decode_file_name(name if is_safe else f"./{name}")


def _normalize_path(path: str | Path) -> str:
    key = unicodedata.normalize("NFC", _decode_file_name(os.path.abspath(path)))
    return key.lower() if _NAMES_IGNORE_CASE else key


def _read_box_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Return the line number and the BOX_COLUMNS cells of each row."""
    file = CsvFile(path)
    expected = [normalize_heading(column) for column in BOX_COLUMNS]
    for delimiter in DELIMITERS:
        rows = file.iter_rows(delimiter)
        for header_row in rows:
            headings = list(map(normalize_heading, header_row.cells))
            if "path" not in headings:
                headings = ["path" if name in FILE_HEADINGS else name for name in headings]
            if set(expected) <= set(headings):
                if any(headings.count(name) > 1 for name in expected):
                    raise create_line_error(path, header_row.line, "a column is named twice.")
                columns = [headings.index(name) for name in expected]
                return ((row.line, list(map(row.get_cell, columns))) for row in rows)
    raise DatasetError(f"{path} has no header with the columns {','.join(BOX_COLUMNS)}.")


class BoxTable:
    """The user's boxes. Paths are relative to `root` or to the table, or are unique names."""

    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        self._root = root
        self.identity = hashlib.sha256(path.read_bytes()).hexdigest()
        self._rows: list[tuple[str, int, list[float]]] = []
        for line, (name, *cells) in _read_box_rows(path):
            if not any(cells):  # a photo without a box
                continue
            try:
                box = [float(cell.replace(",", ".")) for cell in cells]
            except ValueError:
                box = [math.nan] * 4
            if not (box[0] < box[2] < math.inf and box[1] < box[3] < math.inf):
                raise DatasetError(
                    f"{path}, line {line}: {', '.join(cells)} is not a box. It needs four numbers, "
                    "with x_min below x_max and y_min below y_max."
                )
            if any(cell[-4:-3] == "," for cell in cells):
                raise DatasetError(
                    f"{path}, line {line}: the comma in {'; '.join(cells)} could mark thousands or "
                    "decimals. Save the numbers without separators."
                )
            self._rows.append((name.replace("\\", "/"), line, box))
        if self._rows and max(max(box) for _, _, box in self._rows) <= 1 + _EDGE_TOLERANCE:
            raise DatasetError(f"{path} holds fractions of the photo. Give the boxes in pixels.")

    def iter_boxes(self, paths: Sequence[Path]) -> Iterator[list[Box]]:
        """Yield the boxes of each of `paths`, in fractions of the image."""
        keys = [_normalize_path(path) for path in paths]
        index = ImageIndex(Directory(self._root))

        def find_by_name(name: str) -> str | Path:
            matches = index.find(name)
            return matches[0] if len(matches) == 1 else self._root / name

        for resolve_name in (self._root.joinpath, self._path.parent.joinpath, find_by_name):
            rows_by_key = defaultdict(list)
            for name, line, box in self._rows:
                rows_by_key[_normalize_path(resolve_name(name))].append((line, box))
            if not rows_by_key.keys().isdisjoint(keys):
                break
        else:
            raise DatasetError(
                f"No row of {self._path} names one of these photos. Its paths should be relative "
                f"to {self._root}, or to the table's own folder."
            )
        missing_keys = [key for key in rows_by_key.keys() - keys if not os.path.exists(key)]
        if missing_keys:
            line = min(rows_by_key[key][0][0] for key in missing_keys)
            count = format_count(len(missing_keys), "file")
            logger.warning(
                f"{self._path} names {count} that cannot be found, first on line {line}."
            )
        for path, key in zip(paths, keys, strict=True):
            try:
                yield [
                    self._normalize_box(path, line, box) for line, box in rows_by_key.get(key, [])
                ]
            except UnreadableImageError:
                yield []

    def _normalize_box(self, image_path: Path, line: int, box: list[float]) -> Box:
        width, height = read_upright_size(image_path)
        fractions = (box[0] / width, box[1] / height, box[2] / width, box[3] / height)
        if min(fractions) < -_EDGE_TOLERANCE or max(fractions) > 1 + _EDGE_TOLERANCE:
            raise DatasetError(
                f"{self._path}, line {line}: the box lies outside {image_path.name}, which is "
                f"{width} x {height} upright. Were the photos resized or rotated after annotation?"
            )
        return fractions
