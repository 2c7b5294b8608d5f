"""Conversion of table entries to annotations, and inference of the task."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tellapart.data.dataset import SPLITS
from tellapart.data.naming import are_container_names, get_split_name, get_words
from tellapart.data.readers.base import Annotation, ReadContext, SourceContents
from tellapart.data.readers.table_entries import LabelTable, TableEntry
from tellapart.data.tables.label_cells import (
    SPREADSHEET_ERROR,
    Labels,
    clean_label,
    parse_indicator_cells,
    parse_list_cell,
    split_delimited_cells,
)
from tellapart.data.tables.table import format_line
from tellapart.tasks import SINGLE_LABEL
from tellapart.utils.text import format_count, format_list

# Images with several labels could be mistakes if they are under this fraction of the images, or
# under the second fraction and also fewer than the count.
MISTAKE_FRACTION = 0.03
SMALL_TABLE_MISTAKE_FRACTION = 0.2
SMALL_TABLE_MISTAKE_COUNT = 5

_MIN_CONTINUOUS_VALUES = 10

ImageRows = list[tuple[LabelTable, TableEntry]]


def annotate_from_tables(
    tables: Sequence[LabelTable], root: Path, context: ReadContext
) -> SourceContents:
    """Combine `tables`, which are parts of one dataset, into one annotation for each image."""
    contents = SourceContents(root)
    for table in tables:
        _check_categorical(table)
        contents.notes.append(table.describe())
        contents.warnings += table.table.warnings
        contents.used_options |= table.columns.used_options
    rows_by_image = _group_rows_by_image(tables, context, contents)
    labels_by_cell, has_lists = _parse_cells(tables, rows_by_image, context, contents)

    def get_labels(entry: TableEntry) -> Labels | None:
        return labels_by_cell.get(entry.cell) if isinstance(entry.cell, str) else entry.cell

    conflicts = []
    for rows in rows_by_image:
        entry = rows[0][1]
        labels = get_labels(entry)
        if len(rows) > 1 or (labels and len(labels) > 1):
            labels = _unite_labels([get_labels(row) for _, row in rows])
        annotation = Annotation(entry.path, labels, entry.split, entry.groups)
        contents.annotations.append(annotation)
        if labels and len(labels) > 1:
            conflicts.append((annotation, rows))

    has_empty_lists = has_lists and any(a.labels == () for a in contents.annotations)
    if context.spec.task == SINGLE_LABEL:
        _skip_conflicts(conflicts, contents)
    elif context.is_multi_label:
        contents.is_multi_label = True
    elif conflicts or has_empty_lists:
        if not has_lists:
            _check_not_mistakes(conflicts, sum(bool(a.labels) for a in contents.annotations))
        contents.is_multi_label = True
        contents.notes.append(
            f"The data is read as multi-label: {format_count(len(conflicts), 'image')} with "
            "several labels. If that is wrong, use --task single-label."
        )

    _resolve_blank_labels(rows_by_image, has_lists, contents)
    _assign_splits_from_paths(contents)
    # As for class directories, so that both layouts train the same model.
    contents.annotations.sort(key=lambda a: (a.labels or (), a.path.replace(os.sep, "\0")))
    for table in tables:
        for split in {entry.split for entry in table.entries}:
            if split:
                contents.split_origins[split] = f"the {split} rows of {table.path}"
    return contents


def _unite_labels(label_sets: list[Labels | None]) -> Labels | None:
    present = [labels for labels in label_sets if labels is not None]
    return tuple(sorted(set().union(*present))) if present else None


def _check_categorical(label_table: LabelTable) -> None:
    """Refuse measurements and captions, unless the user chose the column."""
    columns = label_table.columns
    if len(columns.labels) != 1 or "label_column" in columns.used_options:
        return
    table = label_table.table
    values = table.get_values(columns.labels[0])
    if len(values) < max(_MIN_CONTINUOUS_VALUES, len(table.rows) / 2):
        return
    fraction_count = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value)) for value in values)
    is_guessed_text = columns.is_label_guessed and len(values) == len(table.rows)
    if 2 * fraction_count > len(values) or is_guessed_text:
        raise table.create_error(
            table.header.line,
            f"{table.format_columns(columns.labels)} has {len(values):,} different values in "
            f"{len(table.rows):,} rows, so it is a measurement or a description and not a class "
            "label. Choose the label column with --label-column.",
        )


def _group_rows_by_image(
    tables: Sequence[LabelTable], context: ReadContext, contents: SourceContents
) -> list[ImageRows]:
    rows_by_key: dict[str, ImageRows] = defaultdict(list)
    for table in tables:
        repeated_count = 0
        for entry in table.entries:
            rows = rows_by_key[context.get_file_key(entry.path) if entry.path else f"{entry.line}"]
            if rows and rows[0][0] is not table:
                repeated_count += bool(entry.path)
                continue
            if rows and (rows[0][1].split, rows[0][1].groups) != (entry.split, entry.groups):
                raise table.table.create_error(
                    entry.line,
                    f"'{os.path.basename(entry.path)}' is also on "
                    f"{format_line(table.path, rows[0][1].line)}, with another split or group. "
                    "Keep one split and one group for each image.",
                )
            rows.append((table, entry))
        if repeated_count:
            contents.warnings.append(
                f"Ignoring {format_count(repeated_count, 'row')} of {table.path} whose image is "
                "in another split's table."
            )
    return list(rows_by_key.values())


def _parse_cells(
    tables: Sequence[LabelTable],
    rows_by_image: list[ImageRows],
    context: ReadContext,
    contents: SourceContents,
) -> tuple[dict[str, Labels], bool]:
    """Return the labels of each text cell, and whether the cells are all written as lists."""
    cells = {e.cell for table in tables for e in table.entries if isinstance(e.cell, str)} - {""}
    class_names = {*context.model_classes, *context.earlier_classes}
    errors = {cell for cell in cells - class_names if SPREADSHEET_ERROR.fullmatch(cell)}
    if errors:
        contents.warnings.append(
            f"A spreadsheet error ({format_list(sorted(errors))}) counts as a missing label."
        )
    indicators = parse_indicator_cells(cells - errors)
    if indicators and class_names.isdisjoint(cells):
        return indicators, False
    labels_by_cell = {}
    names = {}
    for cell in cells - errors:
        listed = None if cell in class_names else parse_list_cell(cell)
        if listed is None:
            spaced = cell.replace("\N{NO-BREAK SPACE}", " ")  # As pasting from a web page leaves.
            names[cell] = clean_label(spaced if spaced in cells else cell)
        else:
            labels_by_cell[cell] = tuple(map(clean_label, listed))

    delimited: dict[str, Labels] = {}
    if context.spec.task != SINGLE_LABEL and not labels_by_cell:
        has_repeated_rows = any(len(rows) > 1 for rows in rows_by_image)
        expects_lists = context.is_multi_label and not has_repeated_rows
        delimited = split_delimited_cells(set(names.values()), class_names, expects_lists)
    has_lists = bool(labels_by_cell) and not names
    labels_by_cell |= {cell: delimited.get(name, (name,)) for cell, name in names.items()}
    return labels_by_cell, has_lists


def _check_not_mistakes(conflicts: list[tuple[Annotation, ImageRows]], labeled_count: int) -> None:
    """Refuse a table whose few images with several labels could be errors in single-label data."""
    fraction = len(conflicts) / labeled_count
    is_few = len(conflicts) == 1 or fraction < MISTAKE_FRACTION
    is_few |= len(conflicts) < SMALL_TABLE_MISTAKE_COUNT and fraction < SMALL_TABLE_MISTAKE_FRACTION
    annotation, rows = conflicts[0]
    table, entry = rows[-1]
    heading_words = {word for heading in table.table.header.cells for word in get_words(heading)}
    is_disagreement = "annotator" in heading_words and all(len(rows) > 1 for _, rows in conflicts)
    if not is_few and not is_disagreement:
        return
    repeat = (
        f"is also on {format_line(table.path, rows[0][1].line)}, so it " if len(rows) > 1 else ""
    )
    raise table.table.create_error(
        entry.line,
        f"'{os.path.basename(entry.path)}' {repeat}has the labels "
        f"{format_list(annotation.labels or ())}. That applies to {len(conflicts):,} of "
        f"{format_count(labeled_count, 'image')}, which could be mistakes. Correct the table or "
        "use --task single-label if each image has one label; use --task multi-label if not.",
    )


def _skip_conflicts(
    conflicts: list[tuple[Annotation, ImageRows]], contents: SourceContents
) -> None:
    for annotation, _ in conflicts:
        contents.skipped[annotation.path] = "several labels, but the task is single-label"
    if conflicts:
        table, entry = conflicts[0][1][-1]
        contents.warnings.append(
            f"Skipping {format_count(len(conflicts), 'image')} with several labels, first on "
            f"{format_line(table.path, entry.line)} of {table.path}, because the task is "
            "single-label."
        )


def _resolve_blank_labels(
    rows_by_image: list[ImageRows], has_lists: bool, contents: SourceContents
) -> None:
    """Decide whether a row with no label is an image of no class or an unlabelled image.

    It has no class only in multi-label data that has no other way to say so, and only in a split
    that has labels at all.
    """
    labeled_splits = {annotation.split for annotation in contents.annotations if annotation.labels}
    annotations = []
    blank_rows = []
    for annotation, rows in zip(contents.annotations, rows_by_image, strict=True):
        entry = rows[0][1]
        if not annotation.labels:
            is_empty = annotation.labels == () or (entry.cell == "" and not has_lists)
            has_no_class = contents.is_multi_label and annotation.split in labeled_splits
            annotation.labels = () if is_empty and has_no_class and entry.is_found else None
        if annotation.labels is None or not entry.path:
            blank_rows.append(rows[0])
        is_kept = entry.is_found or (entry.path and annotation.labels is not None)
        if is_kept and annotation.path not in contents.skipped:
            annotations.append(annotation)
    contents.annotations = annotations
    if blank_rows:
        table, entry = blank_rows[0]
        contents.warnings.append(
            f"Found {format_count(len(blank_rows), 'row')} with no file or no label, first on "
            f"{format_line(table.path, entry.line)} of {table.path}."
        )


def _assign_splits_from_paths(contents: SourceContents) -> None:
    """Use train/, val/ and test/ in the images' paths, if the tables do not state the splits."""
    if any(annotation.split for annotation in contents.annotations):
        return
    class_names = contents.get_class_names()
    directories = [a.path.replace(os.sep, "/").rpartition("/")[0] for a in contents.annotations]
    splits = {}
    for directory in set(directories):
        path = Path(directory)
        parts = path.relative_to(contents.root).parts if path.is_relative_to(contents.root) else ()
        names = [
            part
            for part in parts
            if part not in class_names
            and (part.casefold() in SPLITS or are_container_names([part]))
        ]
        splits[directory] = next(filter(None, map(get_split_name, reversed(names))), None)
    labeled_splits = {
        splits[directory]
        for annotation, directory in zip(contents.annotations, directories, strict=True)
        if annotation.labels
    }
    if "train" in labeled_splits and labeled_splits & {"val", "test"}:
        contents.notes.append("The splits are taken from the directories of the images.")
        for annotation, directory in zip(contents.annotations, directories, strict=True):
            annotation.split = splits[directory]
