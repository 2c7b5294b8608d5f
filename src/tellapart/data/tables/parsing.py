"""Choice of a table's format, delimiter, header row and file column, from the images it names."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

from tellapart.data.naming import normalize_heading
from tellapart.data.tables.columns import FILE_HEADINGS, LABEL_HEADINGS, find_named_column
from tellapart.data.tables.csv_file import CsvFile
from tellapart.data.tables.path_resolution import ImagePathResolver
from tellapart.data.tables.records import list_json_parses, list_xml_parses
from tellapart.data.tables.table import (
    JSON_SUFFIXES,
    SAMPLE_SIZE,
    DetectionDataError,
    Parse,
    Row,
    Table,
    UnrelatedTableError,
    sample_rows,
)
from tellapart.data.tables.workbook import WORKBOOK_SUFFIXES, list_worksheet_parses
from tellapart.imaging.discovery import has_image_suffix
from tellapart.utils.text import format_list

TABLE_SUFFIXES = (
    WORKBOOK_SUFFIXES | JSON_SUFFIXES | {".csv", ".tsv", ".txt", ".lst", ".list", ".xml"}
)

_MASK_HEADINGS = frozenset("mask maskpath maskfile segmentation".split())

ImagePredicate = Callable[[str], bool]


def parse_table(path: Path, resolver: ImagePathResolver, file_heading: str | None) -> Table:
    """Parse `path` in whichever way gives a column that names the most images.

    Raises UnrelatedTableError if no column names an image.
    """
    parses, warnings = _list_parses(path)

    @cache
    def names_image(cell: str) -> bool:
        return bool(cell) and bool(resolver.find_images(cell))

    counts = [_count_named_images(parse.sample, names_image) for parse in parses]
    scores = [max(count.values(), default=0) for count in counts]
    if not any(scores):
        cells = (cell for parse in parses for row in parse.sample for cell in row.cells)
        raise _create_unrelated_error(
            path, min(filter(has_image_suffix, cells), key=len, default="")
        )
    best_index = scores.index(max(scores))
    parse = parses[best_index]
    unused = [other.worksheet for other, score in zip(parses, scores, strict=True) if score]
    if parse.worksheet and len(unused) > 1:
        unused.remove(parse.worksheet)
        warnings.append(
            f"Only worksheet '{parse.worksheet}' of {path} is read, and not {format_list(unused)}. "
            "Put all rows on one worksheet, with a 'split' column if they are splits."
        )

    candidates = [column for column, n in counts[best_index].items() if n > max(scores) / 2]
    header, rows = _split_header(parse.read_rows(), candidates, names_image)
    table = Table(path, header, [row for row in rows if row.cells != header.cells])
    table.warnings = warnings
    named_column = find_named_column(table, file_heading)
    if named_column is None:
        table.file_column = _infer_file_column(table, candidates)
    elif any(names_image(row.get_cell(named_column)) for row in sample_rows(table.rows)):
        table.file_column = named_column
    else:
        raise _create_unrelated_error(path, table.rows[0].get_cell(named_column))
    return table


def _list_parses(path: Path) -> tuple[list[Parse], list[str]]:
    """Return the candidate parses of a file, and any warning about its encoding."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return list_worksheet_parses(path), []
    file = CsvFile(path)
    warnings = []
    if file.encoding == "cp1252":
        warnings.append(
            f"{path} is not UTF-8, so it was read as Windows-1252. If the class names look wrong, "
            "save it again as 'CSV UTF-8'."
        )
    if suffix in JSON_SUFFIXES:
        return list_json_parses(path, file.text), warnings
    if suffix == ".xml":
        return list_xml_parses(path, file.text), warnings
    return file.list_parses(), warnings


def _count_named_images(rows: list[Row], names_image: ImagePredicate) -> Counter[int]:
    """Count the distinct cells of each column that name an image."""
    cells = {pair for row in rows for pair in enumerate(row.cells)}
    return Counter(column for column, cell in sorted(cells) if names_image(cell))


def _create_unrelated_error(path: Path, example: str, hint: str = "") -> UnrelatedTableError:
    example = f" (it names '{example}')" if example else ""
    return UnrelatedTableError(
        f"No row of {path} names an image that can be found{example}. It needs a file column and "
        "a label column. Keep the table with the images, or give their directory with "
        f"--image-root.{hint}"
    )


def _split_header(
    rows: list[Row], file_columns: list[int], names_image: ImagePredicate
) -> tuple[Row, list[Row]]:
    """Return the header, which is the best row above the first data row, and the rows below it."""
    min_cell_count = min(2, max(sum(map(bool, row.cells)) for row in rows[:SAMPLE_SIZE]))

    def is_data(row: Row) -> bool:
        cells = [row.get_cell(column) for column in file_columns]
        return any(has_image_suffix(cell) or names_image(cell) for cell in cells)

    def count_known_headings(index: int) -> int:
        headings = map(normalize_heading, rows[index].cells)
        return sum(heading in FILE_HEADINGS | LABEL_HEADINGS | {"id"} for heading in headings)

    first_index = next((index for index, row in enumerate(rows) if is_data(row)), 0)
    above = [i for i in range(first_index) if sum(map(bool, rows[i].cells)) >= min_cell_count]
    if not above:
        return Row(1, []), rows[first_index:]
    header_index = max(reversed(above), key=count_known_headings)
    header = rows[header_index]
    below = rows[header_index + 1 :]
    has_row_numbers = all(
        len(row.cells) == len(header.cells) + 1 and row.cells[0].isdigit() for row in below
    )
    if has_row_numbers and file_columns != [0]:  # R gives its row numbers no heading.
        header = Row(header.line, ["", *header.cells])
    return header, below


def _infer_file_column(table: Table, candidates: list[int]) -> int:
    """Choose among the columns that name images, which other numbers may do by coincidence."""
    sample = table.rows[:SAMPLE_SIZE]
    headings = [normalize_heading(table.get_heading(column)) for column in range(table.width)]
    for column in candidates:
        if headings[column] in _MASK_HEADINGS and not LABEL_HEADINGS.intersection(headings):
            raise DetectionDataError(f"{table.path} pairs each image with a mask")

    def has_suffixes(column: int) -> bool:
        return any(has_image_suffix(row.get_cell(column)) for row in sample)

    preferences: list[Callable[[int], bool]] = [
        lambda c: headings[c] == "file",
        # `predict` writes the paths of heat maps under "explanation".
        lambda c: headings[c] not in _MASK_HEADINGS | {"explanation"},
        lambda c: any("/" in row.get_cell(c).replace("\\", "/") for row in sample),
        has_suffixes,
        lambda c: headings[c] in FILE_HEADINGS,
        lambda c: headings[c] == "id",
        lambda c: headings[c] not in LABEL_HEADINGS,
        lambda c: bool(headings[c]),
    ]
    for preference in preferences:
        candidates = list(filter(preference, candidates)) or candidates
    if len(candidates) > 1:
        raise table.create_error(
            table.header.line,
            f"{table.format_columns(candidates)} all name images. Choose one with --file-column.",
        )

    (file_column,) = candidates
    cells = [row.get_cell(file_column) for row in sample]
    # Row numbers match images called 1.jpg, 2.jpg and so on, whereas large ids are no coincidence.
    could_be_row_numbers = all(cell.isdecimal() for cell in cells[:-1]) and any(
        cell.isdecimal() and len(cell) <= len(str(len(table.rows))) for cell in cells
    )
    if could_be_row_numbers and headings[file_column] not in FILE_HEADINGS:
        heading = table.get_heading(file_column)
        hint = f" If the numbers under '{heading}' name the images, give it as --file-column."
        for column in range(table.width):
            is_unnamed = bool(table.header.cells) and not heading
            is_likelier = has_suffixes(column) or headings[column] in FILE_HEADINGS
            if column != file_column and (is_unnamed or is_likelier):
                example = sample[0].get_cell(column)
                raise _create_unrelated_error(table.path, example, hint if heading else "")
    return file_column
