"""Terminal tables of rates with their intervals."""

import math
from collections.abc import Sequence

from rich.cells import cell_len

from tellapart.cli.formatting import pad_cell
from tellapart.evaluation.intervals import UNDEFINED, Estimate, Rate, format_percent
from tellapart.utils.text import escape_control_chars

UNDEFINED_CELL = f"{UNDEFINED:>6}"


def format_estimate_cell(estimate: Estimate) -> str:
    """Format a value and its interval, whose limits are rounded outwards to whole percentages."""
    interval = f"({math.floor(100 * estimate.low)}-{math.ceil(100 * estimate.high)})"
    return f"{format_percent(estimate.value):>6} {interval:8}"


def format_rate_cell(rate: Rate) -> str:
    """Format a rate, its interval and its count."""
    if not rate.total:
        return UNDEFINED_CELL
    return f"{format_estimate_cell(rate.estimate)} {rate.count:,}/{rate.total:,}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` in aligned columns, with control characters escaped."""
    escaped_rows = [list(map(escape_control_chars, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        print("  ".join(map(pad_cell, row, widths)).rstrip())
