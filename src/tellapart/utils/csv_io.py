"""Write CSV that spreadsheets neither execute nor reinterpret."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from tellapart.utils.files import write_atomic

# Text that a spreadsheet converts to a number or a date, and saves differently.
_CONVERTIBLE_TEXT = re.compile(r"0\d+|\d{12,}|\d+([-/:.eE]\d+)+")


def unescape_csv_cell(cell: str) -> str:
    """Undo `escape_csv_formula` or `escape_csv_label`."""
    return cell[1:] if escape_csv_label(cell[1:]) == cell else cell


def escape_csv_label(text: str) -> str:
    """Escape a formula, and also text that a spreadsheet would convert, such as 007 or 1-2."""
    return "'" + text if _CONVERTIBLE_TEXT.fullmatch(text) else escape_csv_formula(text)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV with LF line endings, quoting every cell that contains CR or LF."""
    lines = []
    for row in rows:
        buffer = io.StringIO()
        # csv.writer can leave a line break unquoted unless it occurs in `lineterminator`.
        csv.writer(buffer, lineterminator="\r\n").writerow(row)
        lines.append(buffer.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def write_csv(path: Path, text: str) -> None:
    """Write UTF-8, with the byte-order mark (BOM) that Excel needs only if it is not ASCII."""
    write_atomic(path, text if text.isascii() else "\ufeff" + text)


def escape_csv_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula (CSV injection)."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
