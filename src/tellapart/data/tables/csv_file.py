"""Text tables: CSV, TSV and whitespace-separated lists."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from tellapart.data.tables.table import SAMPLE_SIZE, Parse, Row, create_line_error, sample_rows
from tellapart.errors import DatasetError
from tellapart.imaging.decoding import IMAGE_SUFFIXES

DELIMITERS = ",;\t|"
MAX_TABLE_BYTES = 1_000_000_000

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.
_END_SENTINEL = "\uffff"
_SUFFIX_PATTERN = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_FILE_AND_REST = re.compile(rf"(.*?(?:{_SUFFIX_PATTERN})|\S+)\s+(.*)", re.IGNORECASE)


def check_table_file(path: Path) -> None:
    """Raise DatasetError if `path` is a pipe or a device, or is larger than MAX_TABLE_BYTES."""
    if path.exists() and not path.is_file():
        raise DatasetError(f"{path} is not a regular file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DatasetError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes, a table's limit.")


class CsvFile:
    """The decoded text of a table."""

    def __init__(self, path: Path) -> None:
        from charset_normalizer import from_bytes  # Slow to import, and needed only for tables.

        check_table_file(path)
        # The library ranks by resemblance to prose, which file names defeat, so every encoding
        # that can decode the bytes is accepted and the order of _ENCODINGS decides.
        matches = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1e9)
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None or "\0" in str(match):
            raise DatasetError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252, or has a NUL character. "
                "Give a CSV, TSV, XLSX or JSON table; a spreadsheet can save one as 'CSV UTF-8'."
            )
        self.path = path
        self.text = str(match)
        self.encoding = match.encoding

    def iter_rows(self, delimiter: str) -> Iterator[Row]:
        """Yield the rows that are not blank, with whitespace stripped from their cells."""
        # If the sentinel line ends up inside a cell, a quote was left open.
        stream = io.StringIO(f"{self.text}\n{_END_SENTINEL}", newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END_SENTINEL):
                    if cells != [_END_SENTINEL]:
                        reason = "a quote is left open, so the rest cannot be read."
                        raise create_line_error(self.path, line, reason)
                else:
                    stripped_cells = [cell.strip() for cell in cells]
                    if any(stripped_cells):
                        yield Row(line, stripped_cells, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            reason = f"this is not CSV ({error}). Is a quote left open?"
            raise create_line_error(self.path, line, reason) from error

    def list_parses(self) -> list[Parse]:
        """Return a parse for each delimiter, then for whitespace, then for a single column."""
        lines = list(enumerate(io.StringIO(self.text, newline=None), start=1))
        sample = _split_lines(lambda text: [text], sample_rows(lines))
        parses = [
            self._parse_delimited(delimiter, sample[SAMPLE_SIZE:])
            for delimiter in DELIMITERS
            if delimiter in self.text
        ]
        # Labels and file names may contain spaces, so only equally long lines are fully split.
        is_rectangular = len({len(row.cells[0].split()) for row in sample}) == 1
        splitters: list[Callable[[str], list[str]]] = [str.split] if is_rectangular else []
        splitters += [_split_after_file_name, _strip_quotes]
        for splitter in splitters:
            split_sample = _split_lines(splitter, sample_rows(lines))
            parses.append(Parse(split_sample, partial(_split_lines, splitter, lines)))
        return parses

    def _parse_delimited(self, delimiter: str, later_lines: list[Row]) -> Parse:
        sample = []
        with suppress(DatasetError, csv.Error):  # It is raised again if this delimiter is chosen.
            for row in islice(self.iter_rows(delimiter), SAMPLE_SIZE):
                sample.append(row)
            for row in later_lines:
                cells = next(csv.reader(row.cells, delimiter=delimiter, skipinitialspace=True))
                sample.append(Row(row.line, [cell.strip() for cell in cells]))
        sample = [row for row in sample if len(row.cells) > 1]
        return Parse(sample, lambda: list(self.iter_rows(delimiter)))


def _split_lines(splitter: Callable[[str], list[str]], lines: list[tuple[int, str]]) -> list[Row]:
    """Split each numbered line that is neither blank nor a comment."""
    return [
        Row(line, splitter(text.strip()))
        for line, text in lines
        if not text.isspace() and not text.startswith("#")
    ]


def _split_after_file_name(line: str) -> list[str]:
    match = _FILE_AND_REST.fullmatch(line)
    return list(match.groups()) if match else [line]


def _strip_quotes(line: str) -> list[str]:
    return [line.strip('"')]
