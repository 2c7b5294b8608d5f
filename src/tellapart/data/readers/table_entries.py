"""The entries of one label table: each row's image, label cell, split and groups."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tellapart.data.dataset import format_relative_name
from tellapart.data.labels import decode_label
from tellapart.data.naming import are_container_names, get_words, normalize_heading
from tellapart.data.readers.base import ReadContext
from tellapart.data.tables.columns import (
    SPLIT_FLAGS,
    SPLIT_VALUES,
    Columns,
    are_equivalent,
    infer_columns,
)
from tellapart.data.tables.csv_file import DELIMITERS, CsvFile
from tellapart.data.tables.label_cells import Labels, clean_label, parse_boolean
from tellapart.data.tables.parsing import parse_table
from tellapart.data.tables.path_resolution import ImagePathResolver, disambiguate_paths
from tellapart.data.tables.table import DetectionDataError, Row, Table, sample_rows
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import has_image_suffix
from tellapart.utils.text import format_list

# As a split or a group. As a label, "NA" is a name.
_MISSING_VALUES = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none"})
_ORIGIN_WORDS = frozenset("location site camera deployment plot field farm tray batch".split())
_REGION_HEADING = re.compile(
    r"(roi|bbox)?(xmin|x1|xcenter)|bbox(es|x)?|boxes|polygon|segmentation|rle|encodedpixels"
)
_REGION_CELL = re.compile(r"""\[?\s*\{.*["'](x|points|rle|bbox|xmin)["']\s*:""", re.DOTALL)


@dataclass(slots=True)
class TableEntry:
    line: int
    path: str
    is_found: bool
    cell: str | Labels | None  # Text to be parsed, labels from several columns, or None.
    split: str | None
    groups: tuple[str, ...]


@dataclass
class LabelTable:
    """A table that names images. It has no labels if `columns.label_problem` is set."""

    table: Table
    columns: Columns
    entries: list[TableEntry] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # Where labels, splits and so on are from.

    @property
    def path(self) -> Path:
        return self.table.path

    def create_label_error(self) -> DatasetError:
        return self.table.create_error(self.table.header.line, self.columns.label_problem)

    def describe(self) -> str:
        """Say which columns are used for what, and which are not used."""
        columns = self.columns
        used = {self.table.file_column, *columns.labels, *columns.groups, columns.split}
        unused = [
            c for c, heading in enumerate(self.table.header.cells) if heading and c not in used
        ]
        clauses = [f"{role} from {origin}" for role, origin in self.roles.items()]
        if unused:
            clauses.append(f"not using {self.table.format_columns(unused)}")
        return f"Reading {self.path}: {'; '.join(clauses)}."


def read_label_table(path: Path, resolver: ImagePathResolver, context: ReadContext) -> LabelTable:
    """Parse a table and resolve its images. A file that does not exist keeps its entry."""
    table = parse_table(path, resolver, context.spec.file_column)
    columns = infer_columns(table, context.spec)
    _check_rows(table, columns, resolver)
    result = LabelTable(table, columns)
    role_columns = {
        "files": [table.file_column],
        "labels": columns.labels,
        "splits": [] if columns.split is None else [columns.split],
        "groups": columns.groups,
    }
    result.roles = {role: table.format_columns(c) for role, c in role_columns.items() if c}

    file_cells = table.get_column(table.file_column)
    matches = [resolver.find_images(cell) if cell else [] for cell in file_cells]
    matches = disambiguate_paths(list(map(_match_directory_to_row, matches, table.rows)), path)
    label_cells = _read_label_cells(table, columns)
    splits = _read_splits(result)
    groups = _read_groups(table, columns)
    for index, (row, paths) in enumerate(zip(table.rows, matches, strict=True)):
        file_cell = file_cells[index]
        if len(paths) > 1:
            names = [format_relative_name(resolver.base_directory, Path(p)) for p in paths]
            raise table.create_error(
                row.line,
                f"'{file_cell}' could be any of {format_list(names)}. Write its path, or give the "
                "right directory with --image-root.",
            )
        image_path = paths[0] if paths else file_cell and resolver.join_path(file_cell)
        result.entries.append(
            TableEntry(
                row.line, image_path, bool(paths), label_cells[index], splits[index], groups[index]
            )
        )
    _check_indicators(result)
    _check_not_regions(result, context)
    if columns.labels and columns.is_label_guessed:
        table.warnings.append(
            f"No column of {path} is called 'label', so the labels are taken from "
            f"{result.roles['labels']}. If that is wrong, use --label-column."
        )
    _suggest_name_column(table, columns)
    _suggest_group_column(table, columns)
    if columns.label_problem and not columns.label_candidates:
        _label_by_directory(result)
    return result


def _match_directory_to_row(paths: list[str], row: Row) -> list[str]:
    """Among images of the same name, prefer those in a directory that another cell names."""
    for depth in (2, 3) if len(paths) > 1 else ():
        paths = [p for p in paths if p.split(os.sep)[-depth:][0] in row.cells] or paths
    return paths


def _check_rows(table: Table, columns: Columns, resolver: ImagePathResolver) -> None:
    """Refuse rows that a missing or a stray quote has divided wrongly."""
    heading_count = len(table.header.cells)
    if heading_count and columns.labels and table.width > heading_count:
        for row in table.rows:
            if any(row.cells[heading_count:]):
                raise table.create_error(
                    row.line,
                    "there are more cells than headings. Put quotes around a label that has the "
                    "delimiter in it.",
                )
    for column in (table.file_column, *columns.labels):
        for row, cell in zip(table.rows, table.get_column(column), strict=True):
            if ("\n" in cell or "\r" in cell) and _contains_rows(cell, resolver):
                reason = "a cell runs over several lines. Is a quote left open?"
                raise table.create_error(row.line, reason)


def _contains_rows(cell: str, resolver: ImagePathResolver) -> bool:
    """Return whether a multi-line `cell` is table rows that two stray quotes have enclosed."""
    if not re.search(f"[{DELIMITERS}]", cell) or resolver.find_images(cell):
        return False
    fields = (text.strip(' "') for text in re.split(f"[\r\n{DELIMITERS}]", cell))
    return any(has_image_suffix(text) or resolver.find_images(text) for text in fields)


def _read_label_cells(table: Table, columns: Columns) -> list[str | Labels | None]:
    if not columns.labels:
        return [None] * len(table.rows)
    rows = list(zip(*map(table.get_column, columns.labels), strict=True))
    if columns.is_indicator:
        names = [clean_label(table.get_heading(c) or str(i)) for i, c in enumerate(columns.labels)]
        labels_by_row = {
            cells: tuple(n for n, c in zip(names, cells, strict=True) if parse_boolean(c))
            for cells in set(rows)
        }
        # Where absence is written as 0, a blank row has not been annotated.
        marks_absence = any(parse_boolean(cell) is False for row in labels_by_row for cell in row)
        return [labels_by_row[cells] if any(cells) or not marks_absence else None for cells in rows]
    if len(columns.labels) > 1:
        return [tuple(map(clean_label, filter(None, cells))) for cells in rows]

    (column,) = columns.labels
    unstripped = [row.unstripped_cells[column : column + 1] for row in table.rows]
    exact_cells = {cell for cells in unstripped for cell in cells}
    # A line break at either end is part of the name, unless other rows omit it.
    return [
        re.sub(r"\A[^\S\r\n]+|[^\S\r\n]+\Z", "", raw[0])
        if cell and raw and cell not in exact_cells
        else cell
        for (cell,), raw in zip(rows, unstripped, strict=True)
    ]


def _read_splits(label_table: LabelTable) -> list[str | None]:
    table = label_table.table
    column = label_table.columns.split
    if column is None:
        return _join_split_file(label_table) or [None] * len(table.rows)
    heading = table.get_heading(column)
    flag_splits = SPLIT_FLAGS.get(normalize_heading(heading))
    cells = [cell.casefold() for cell in table.get_column(column)]
    choices = SPLIT_VALUES
    if flag_splits:
        flags = {cell: parse_boolean(cell) for cell in cells}
        choices = {cell: flag_splits[flag] for cell, flag in flags.items() if flag is not None}
    for row, cell in zip(table.rows, cells, strict=True):
        if cell not in choices and cell not in _MISSING_VALUES:
            expected = "true or false" if flag_splits else "train, val or test"
            raise table.create_error(
                row.line,
                f"'{row.get_cell(column)}' under '{heading}' is not {expected}. Correct it, or "
                "rename the column if it is not the split.",
            )
    return [choices.get(cell) for cell in cells]


def _join_split_file(label_table: LabelTable) -> list[str | None] | None:
    """Join a list of numbered images to a file of `<number> <is training image>` beside it."""
    if label_table.columns.identifier is None:
        return None
    identifiers = label_table.table.get_column(label_table.columns.identifier)
    for path in sorted(label_table.path.parent.glob("*.txt")):
        if {"train", "test"} <= set(get_words(path.stem)):
            with suppress(DatasetError):
                flags = dict(re.findall(r"(?m)^(\S+)\s+([01])\s*$", CsvFile(path).text))
                if flags.keys() == set(identifiers):
                    label_table.roles["splits"] = f"{path.name} (1 is train and 0 is test)"
                    return ["train" if flags[key] == "1" else "test" for key in identifiers]
    return None


def _read_groups(table: Table, columns: Columns) -> list[tuple[str, ...]]:
    if not columns.groups:
        return [()] * len(table.rows)
    # Patient 1 and lesion 1 are different groups.
    prefixes = [
        f"{table.get_heading(c)} " if len(columns.groups) > 1 else "" for c in columns.groups
    ]
    return [
        tuple(
            prefix + clean_label(cell)
            for prefix, cell in zip(prefixes, cells, strict=True)
            if cell.casefold() not in _MISSING_VALUES
        )
        for cells in zip(*map(table.get_column, columns.groups), strict=True)
    ]


def _check_indicators(label_table: LabelTable) -> None:
    """Refuse a cell that is not boolean, except in a row that names no image, such as a total."""
    table = label_table.table
    for column in label_table.columns.labels if label_table.columns.is_indicator else []:
        invalid = {v for v in table.get_values(column) if parse_boolean(v) is None}
        for entry, cell in zip(label_table.entries, table.get_column(column), strict=True):
            if cell in invalid and entry.is_found:
                raise table.create_error(
                    entry.line,
                    f"'{cell}' under {table.format_columns([column])} is not 0 or 1. Correct it, "
                    "or choose the label columns with --label-column.",
                )
            if cell in invalid:
                entry.cell = None


def _check_not_regions(label_table: LabelTable, context: ReadContext) -> None:
    """Refuse a table of boxes, unless each image has one or the task was chosen explicitly."""
    table = label_table.table
    columns = label_table.columns
    for row in sample_rows(table.rows):
        for column in columns.labels or range(len(row.cells)):
            if _REGION_CELL.match(row.get_cell(column)):
                raise DetectionDataError(f"{table.path}, line {row.line} has a list of regions")
    has_regions = any(_REGION_HEADING.fullmatch(normalize_heading(h)) for h in table.header.cells)
    if not table.header.cells:
        has_regions = (
            not columns.is_indicator
            and sum(cell.replace(".", "").isdecimal() for cell in table.rows[0].cells) >= 4
        )
    if not has_regions or context.spec.task != "auto":
        return
    counts = Counter(entry.path for entry in label_table.entries if entry.path)
    has_labels = bool(columns.labels) and not columns.is_label_guessed
    if max(counts.values()) > 1 or (table.header.cells and not has_labels):
        raise DetectionDataError(f"{table.path} has a row for each box or region")


def _suggest_name_column(table: Table, columns: Columns) -> None:
    """Warn if the labels are class indices, and another column has the names of those classes."""
    if len(columns.labels) != 1 or "label_column" in columns.used_options:
        return
    (label_column,) = columns.labels
    if not all(map(str.isdecimal, table.get_values(label_column))):
        return
    for column in set(range(len(table.header.cells))) - {table.file_column, columns.split}:
        cells = table.get_column(column)
        is_repeated_text = len(set(cells)) < len(cells) and not cells[0].isdecimal()
        if is_repeated_text and are_equivalent(cells, table.get_column(label_column)):
            table.warnings.append(
                f"The classes are the numbers under {table.format_columns(columns.labels)}. To "
                f"use their names, add --label-column {table.format_columns([column])}."
            )
            return


def _suggest_group_column(table: Table, columns: Columns) -> None:
    """Warn if no groups are known, and a column says where or by what the images were taken."""
    candidates = [
        column
        for column, heading in enumerate(table.header.cells)
        if _ORIGIN_WORDS.intersection(get_words(heading))
        and column not in (table.file_column, *columns.labels)
        and 1 < len(table.get_values(column)) < len(table.rows)
    ]
    if candidates and not columns.groups:
        table.warnings.append(
            f"Images with the same {table.format_columns(candidates[:1])} may fall on both sides "
            "of the validation split. To prevent that, give that column as --group-column."
        )


def _label_by_directory(label_table: LabelTable) -> None:
    """Label a bare list of paths by the directories that the images are in, if they are classes."""
    names = [os.path.basename(os.path.dirname(entry.path)) for entry in label_table.entries]
    found = {name for name, e in zip(names, label_table.entries, strict=True) if e.is_found}
    is_list = not label_table.table.header.cells or label_table.table.width == 1
    if not is_list or len(found) < 2 or are_container_names(list(found)) or found & {*SPLIT_VALUES}:
        return
    for entry, name in zip(label_table.entries, names, strict=True):
        entry.cell = (decode_label(name),) if name in found else None
    label_table.columns.label_problem = ""
    label_table.columns.is_label_guessed = True
    label_table.roles["labels"] = "the images' directories"
