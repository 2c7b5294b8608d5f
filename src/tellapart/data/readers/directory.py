"""The reader for a directory, whose labels are in class directories, tables or file names."""

import os
from collections import Counter
from pathlib import Path

from tellapart.data.labels import normalize_label
from tellapart.data.naming import differ_only_in_digits, find_split_names
from tellapart.data.readers.base import Annotation, NoLabelsError, ReadContext, SourceContents
from tellapart.data.readers.class_directories import read_class_directories
from tellapart.data.readers.file_names import read_file_names
from tellapart.data.readers.masks import describe_box_files
from tellapart.data.readers.table import UNSUPPORTED_TABLE_SUFFIXES
from tellapart.data.readers.table_discovery import (
    DiscoveredTables,
    discover_tables,
    group_tables_by_split,
    list_labeled_tables,
    select_tables,
)
from tellapart.data.readers.table_entries import LabelTable
from tellapart.data.readers.table_labels import annotate_from_tables
from tellapart.data.tables.columns import are_equivalent
from tellapart.data.tables.table import DetectionDataError
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import Directory
from tellapart.tasks import MULTI_LABEL
from tellapart.utils.text import format_count, format_list

ARCHIVE_SUFFIXES = frozenset(".zip .tar .gz .tgz .bz2 .xz .zst .7z .rar".split())

_MIN_AGREEMENT = 0.9

Reading = tuple[SourceContents, list[LabelTable]]  # With the tables that gave the labels.


class DirectoryReader:
    """Prefers class directories, then label tables, then labels in the file names."""

    def accepts(self, path: Path) -> bool:
        return path.is_dir()

    def read(self, path: Path, context: ReadContext) -> SourceContents:
        root = context.index_directory(path).root
        if root.listing.error:
            raise root.listing.error
        found = discover_tables(root, context)
        contents, used = _read_labels(root, found, context)
        _apply_other_tables(contents, found, used, context)

        masks = context.masks[path]
        if masks:
            contents.skipped |= dict.fromkeys(masks, "segmentation mask")
            contents.warnings.append(
                f"Skipping {format_count(len(masks), 'image')} that look like segmentation masks, "
                f"such as {masks[0]}."
            )
        return contents


def _read_labels(root: Directory, found: DiscoveredTables, context: ReadContext) -> Reading:
    """Read the best source of labels, or raise the most specific error."""
    try:
        contents = read_class_directories(root, context.model_classes)
    except DatasetError as error:
        is_flat = isinstance(error, NoLabelsError)
        reading = _read_without_class_directories(root, found, context, is_flat)
        if reading:
            return reading
        if is_flat and len(context.spec.sources) > 1:  # Another argument may label these images.
            annotations = [Annotation(path, None) for path in root.iter_image_paths()]
            notes = [f"{root.path} has no labels of its own."]
            return SourceContents(root.path, annotations, notes=notes), []
        if is_flat and context.masks[root.path]:
            raise DetectionDataError(
                f"{root.path} has images but no class folders, and "
                f"{context.masks[root.path][0]} is one of their masks"
            ) from error
        raise DatasetError(f"{error}{_describe_unusable_files(root, found)}") from error

    class_names = contents.get_class_names()
    if len(class_names) < 2 and class_names.isdisjoint(context.model_classes):
        # A sole directory is a class only if nothing else has labels.
        return _read_without_class_directories(root, found, context, is_flat=True) or (contents, [])
    if not _should_prefer_tables(contents, found, context):
        return contents, []
    contents, used = _read_tables(root, found, context)
    contents.warnings.append(
        f"The labels come from {found.format_paths([table.path for table in used])}, and not from "
        "the names of the directories."
    )
    return contents, used


def _read_without_class_directories(
    root: Directory, found: DiscoveredTables, context: ReadContext, is_flat: bool
) -> Reading | None:
    """Read labels from tables or, if `is_flat`, from file names. Return None if there are none."""
    labeled = list_labeled_tables(found)
    has_label_heading = any(
        t.table.header.cells and not t.columns.is_label_guessed for t in labeled
    )
    box_files = None if has_label_heading else describe_box_files(root)
    if box_files:
        raise DetectionDataError(box_files)
    if labeled or found.errors or any(table.table.header.cells for table in found.tables):
        return _read_tables(root, found, context)
    contents = read_file_names(root, context.model_classes) if is_flat else None
    if contents:
        return contents, []
    for table in found.tables:
        if table.columns.label_candidates:
            raise table.create_label_error()
    return None


def _describe_unusable_files(root: Directory, found: DiscoveredTables) -> str:
    """Name the files that probably hold the images or the labels, but cannot be read."""
    names = [name for node in root.walk() for name in node.listing.other_names]
    archives = [name for name in names if os.path.splitext(name)[1].lower() in ARCHIVE_SUFFIXES]
    binary = [n for n in names if os.path.splitext(n)[1].lower() in UNSUPPORTED_TABLE_SUFFIXES]
    text = ""
    if archives:
        text += f" Unpack each archive in it ({format_list(archives)}), or give it as DATA."
    if binary:
        text += f" The format of {format_list(binary)} is not supported."
    tables = [error for path, error in found.unrelated.items() if path.suffix != ".txt"]
    return f"{text} {tables[0]}" if tables else text


def _read_tables(root: Directory, found: DiscoveredTables, context: ReadContext) -> Reading:
    labeled = list_labeled_tables(found)
    for path, error in found.errors.items():
        is_split_table = find_split_names(path.stem) or find_split_names(path.parent.name)
        # Boxes may accompany the labels, but a split must not be dropped for a fault in its table.
        if not labeled or (is_split_table and not isinstance(error, DetectionDataError)):
            raise error
    if not labeled:
        raise max(found.tables, key=lambda table: len(table.entries)).create_label_error()
    selected = select_tables(labeled, found, context)
    contents = annotate_from_tables(selected, root.path, context)
    listed = {context.get_file_key(entry.path) for table in selected for entry in table.entries}
    contents.annotations += (
        Annotation(path, None)
        for path in root.iter_image_paths()
        if context.get_file_key(path) not in listed
    )
    return contents, selected


def _should_prefer_tables(
    contents: SourceContents, found: DiscoveredTables, context: ReadContext
) -> bool:
    """Return whether the directories are batches of images, whose labels are in the tables."""
    if not found.tables and not found.errors:
        return False
    labeled = list_labeled_tables(found)
    class_names = sorted(contents.get_class_names())
    if any("label_column" in table.columns.used_options for table in labeled):
        return True

    directory_labels = {
        context.get_file_key(annotation.path): annotation.labels[0]
        for annotation in contents.annotations
        if annotation.labels
    }
    is_numbered = differ_only_in_digits(class_names)
    if is_numbered and not labeled and found.list_faulty_paths():
        return True
    tables = [t for t in labeled if is_numbered or not t.columns.is_label_guessed]
    if not tables and is_numbered:
        tables = [table for table in found.tables if table.columns.label_candidates]
    covered: set[str] = set()
    for table in tables:
        keys = [context.get_file_key(entry.path) for entry in table.entries]
        indices = [index for index, key in enumerate(keys) if key in directory_labels]
        names = [directory_labels[keys[index]] for index in indices]
        if context.spec.task == MULTI_LABEL or not _agrees_with_directories(table, indices, names):
            covered.update(keys[index] for index in indices)
    return 2 * len(covered) > len(directory_labels)


def _agrees_with_directories(table: LabelTable, indices: list[int], names: list[str]) -> bool:
    """Return whether the rows at `indices` have the labels `names`, or a recoding of them."""
    if table.columns.label_problem:
        columns = map(table.table.get_column, table.columns.label_candidates)
        return any(are_equivalent([cells[i] for i in indices], names) for cells in columns)
    labels = [_get_sole_label(table.entries[index].cell) for index in indices]
    pairs = Counter(zip(labels, names, strict=True))
    equal_count = sum(
        count
        for (label, name), count in pairs.items()
        if normalize_label(label) == normalize_label(name)
    )
    # Match labels to directories one-to-one, commonest pair first.
    matches: dict[str, str] = {}
    for (label, name), _ in pairs.most_common():
        if label not in matches and name not in matches.values():
            matches[label] = name
    matched_count = sum(pairs[pair] for pair in matches.items())
    return 2 * equal_count >= len(names) or matched_count >= _MIN_AGREEMENT * len(names)


def _get_sole_label(cell: str | tuple[str, ...] | None) -> str:
    return cell if isinstance(cell, str) else " ".join(cell or ())


def _apply_other_tables(
    contents: SourceContents, found: DiscoveredTables, used: list[LabelTable], context: ReadContext
) -> None:
    """Take what `contents` lacks from the other tables: splits, groups and held-out labels."""
    others = [table for table in found.tables if all(table is not other for other in used)]
    unused = found.list_faulty_paths()
    annotations = {context.get_file_key(a.path): a for a in contents.annotations} if others else {}
    class_names = contents.get_class_names()
    labeled_paths = {table.path for table in list_labeled_tables(found)}
    has_splits = any(a.labels and a.split in ("val", "test") for a in annotations.values())
    split_tables = {} if has_splits else _select_split_tables(others, found)
    for table in others:
        roles = set()
        has_other_labels = False
        for entry in table.entries:
            annotation = annotations.get(context.get_file_key(entry.path))
            if annotation is None:
                continue
            label = _get_sole_label(entry.cell) if table.path in labeled_paths else ""
            has_other_labels |= bool(label) and annotation.labels != (label,)
            is_held_out = annotation.split in ("val", "test")
            if annotation.labels is None and is_held_out and label in class_names:
                annotation.labels = (label,)
                roles.add("labels")
            split = table.path in split_tables and (entry.split or split_tables[table.path])
            if split and annotation.labels is not None and not is_held_out:
                annotation.split = split
                contents.split_origins[split] = f"the {split} images of {table.path}"
                roles.add("splits")
            if entry.groups:
                annotation.groups += entry.groups
                roles.add("groups")
        contents.used_options |= table.columns.used_options if roles else set()
        if roles:
            table.roles.setdefault("splits", "its name")
            origins = [f"{role} from {table.roles[role]}" for role in sorted(roles)]
            contents.notes.append(f"Reading {table.path}: {'; '.join(origins)}.")
        if has_other_labels and "labels" not in roles:
            unused.append(table.path)
    if unused:
        contents.warnings.append(
            f"Not using the labels of {found.format_paths(sorted(unused))} in {found.root}. To "
            "use a table's labels, give it as a DATA argument."
        )


def _select_split_tables(
    tables: list[LabelTable], found: DiscoveredTables
) -> dict[Path, str | None]:
    """Return the tables that divide the images, each with the split that its name gives them."""
    with_splits = [t for t in tables if any(e.split in ("val", "test") for e in t.entries)]
    if len(with_splits) == 1:
        return {with_splits[0].path: None}
    by_split = group_tables_by_split(tables, found)
    held_out = {split: by_split[split] for split in ("val", "test") if split in by_split}
    if any(len(group) > 1 for group in held_out.values()):  # Several folds: none is the split.
        return {}
    return {group[0].path: split for split, group in held_out.items()}
