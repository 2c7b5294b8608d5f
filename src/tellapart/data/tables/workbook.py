"""Spreadsheet workbooks, read with python-calamine."""

from pathlib import Path

from tellapart.data.dataset import SPLITS
from tellapart.data.tables.csv_file import check_table_file
from tellapart.data.tables.table import Parse, Row
from tellapart.errors import DatasetError

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})


def list_worksheet_parses(path: Path) -> list[Parse]:
    """Return the rows of each worksheet. A vertically merged cell applies to all its rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    check_table_file(path)
    has_merged_cells = path.suffix.lower() != ".ods"  # The library cannot list them there.
    parses = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                worksheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                values = worksheet.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in worksheet.merged_cell_ranges or []:
                    for row_values in values[top + 1 : bottom + 1]:
                        row_values[left : left + 1] = values[top][left : left + 1]
                rows = [
                    Row(line, [_format_value(value) for value in row_values])
                    for line, row_values in enumerate(values, start=1)
                ]
                parses.append(Parse.from_rows([row for row in rows if any(row.cells)], name))
    except CalamineError as error:
        raise DatasetError(
            f"{path} cannot be read as a workbook ({error}). Save it again as XLSX or CSV."
        ) from error
    return _combine_split_worksheets(parses) or parses


def _combine_split_worksheets(parses: list[Parse]) -> list[Parse]:
    """Join worksheets that are named for splits and have one header, adding a split column."""
    rows_by_split = {
        parse.worksheet: parse.read_rows()
        for parse in parses
        if parse.worksheet.casefold() in SPLITS and parse.sample
    }
    headers = {tuple(rows[0].cells) for rows in rows_by_split.values()}
    if len(rows_by_split) < 2 or len(headers) > 1:
        return []
    combined = [Row(1, [*headers.pop(), "split"])]
    for split, rows in rows_by_split.items():
        combined += (Row(row.line, [*row.cells, split]) for row in rows[1:])
    return [Parse.from_rows(combined)]


def _format_value(value: object) -> str:
    """Format a cell as a spreadsheet shows it: every number is stored as a float."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
