"""Discovery of the label tables inside a directory, and the choice among them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tellapart.data.naming import get_split_name, get_words
from tellapart.data.readers.base import ReadContext
from tellapart.data.readers.table_entries import LabelTable, read_label_table
from tellapart.data.tables.parsing import TABLE_SUFFIXES
from tellapart.data.tables.path_resolution import ImagePathResolver
from tellapart.data.tables.table import DetectionDataError, UnrelatedTableError
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import Directory
from tellapart.utils.text import format_list

MAX_TABLE_COUNT = 64  # A level of the tree with more candidates has one for each class or image.

_NON_LABEL_WORDS = frozenset("readme license licence submission predictions requirements".split())
_MIN_ROWS_FOR_PLACEHOLDER = 5


@dataclass
class DiscoveredTables:
    """The tables under a directory that name its images."""

    root: Path
    tables: list[LabelTable] = field(default_factory=list)
    errors: dict[Path, DatasetError] = field(default_factory=dict)  # Of those that are unusable.
    unrelated: dict[Path, DatasetError] = field(default_factory=dict)  # Of those that name none.

    def get_split(self, table: LabelTable) -> str | None:
        """Return the split that the name of a table, or of a directory above it, refers to."""
        directories = table.path.relative_to(self.root).parts[:-1]
        names = [table.path.stem, *reversed(directories)]
        return next(filter(None, map(get_split_name, names)), None)

    def list_faulty_paths(self) -> list[Path]:
        """Return the unusable tables, except CSV files of boxes, which may be meant for --boxes."""
        return [
            path
            for path, error in self.errors.items()
            if not (isinstance(error, DetectionDataError) and path.suffix == ".csv")
        ]

    def format_paths(self, paths: list[Path]) -> str:
        return format_list([path.relative_to(self.root).as_posix() for path in paths])


def discover_tables(root: Directory, context: ReadContext) -> DiscoveredTables:
    """Read every table under `root` that is not itself a DATA argument."""
    found = DiscoveredTables(root.path)
    image_root = context.spec.image_root
    index = context.index_directory(image_root or root.path)
    given = {os.path.realpath(source) for source in context.spec.sources}
    for path in _iter_candidates(root):
        if os.path.realpath(path) in given:
            continue
        resolver = ImagePathResolver(image_root or path.parent, [index])
        try:
            table = read_label_table(path, resolver, context)
        except UnrelatedTableError as error:
            found.unrelated[path] = error
        except DatasetError as error:
            found.errors[path] = error
        except OSError as error:
            found.unrelated[path] = DatasetError(f"{path} cannot be read: {error.strerror}.")
        else:
            # `predict` writes a confidence beside each label, and a prediction is not a label.
            is_predictions = {"confidence_2", "label_confidences"} & set(table.table.header.cells)
            if not is_predictions and not _is_class_index(table, index.root):
                found.tables.append(table)
    return found


def _is_class_index(label_table: LabelTable, root: Directory) -> bool:
    """Return whether a table numbers the classes, and matches numbered images by coincidence."""
    table = label_table.table
    if not all(map(str.isdecimal, table.get_values(table.file_column))):
        return False
    image_count = sum(len(node.listing.image_names) for node in root.walk())
    return len({entry.cell for entry in label_table.entries}) == len(table.rows) < image_count / 2


def _iter_candidates(root: Directory) -> Iterator[Path]:
    """Yield the files that could be label tables, one level of the tree at a time."""
    nodes_by_depth = defaultdict(list)
    for node in root.walk():
        if node.listing.other_names:
            nodes_by_depth[len(node.path.parts)].append(node)
    for _, nodes in sorted(nodes_by_depth.items()):
        paths = []
        for node in nodes:
            image_stems = {name.rpartition(".")[0] for name in node.listing.image_names}
            names = [
                name
                for name in node.listing.other_names
                for stem, suffix in [os.path.splitext(name)]
                if suffix.lower() in TABLE_SUFFIXES and stem not in image_stems
            ]
            if len(names) <= MAX_TABLE_COUNT:
                paths += [
                    node.path / name
                    for name in names
                    # Excel's lock files start with "~$".
                    if _NON_LABEL_WORDS.isdisjoint(get_words(name)) and not name.startswith("~$")
                ]
        if len(paths) <= MAX_TABLE_COUNT:
            yield from paths


def list_labeled_tables(found: DiscoveredTables) -> list[LabelTable]:
    """Return the tables with the clearest label column: by option, by heading, or by default."""
    labeled = [
        table
        for table in found.tables
        if not table.columns.label_problem and not _has_placeholder_labels(table, found)
    ]
    return (
        [table for table in labeled if "label_column" in table.columns.used_options]
        or [table for table in labeled if not table.columns.is_label_guessed]
        or labeled
    )


def _has_placeholder_labels(table: LabelTable, found: DiscoveredTables) -> bool:
    """Return whether a competition's test table gives the same label to every image."""
    return (
        found.get_split(table) == "test"
        and len(table.entries) >= _MIN_ROWS_FOR_PLACEHOLDER
        and len({entry.cell for entry in table.entries}) == 1
    )


def group_tables_by_split(
    tables: list[LabelTable], found: DiscoveredTables
) -> dict[str | None, list[LabelTable]]:
    """Group `tables` by the split in their name. Of train.txt and train.json, one is kept."""
    by_stem = {table.path.with_suffix(""): table for table in reversed(tables)}
    by_split = defaultdict(list)
    for table in by_stem.values():
        by_split[found.get_split(table)].append(table)
    return dict(by_split)


def select_tables(
    tables: list[LabelTable], found: DiscoveredTables, context: ReadContext
) -> list[LabelTable]:
    """Choose one table for each split, or else the largest tables that do not overlap.

    Raises DatasetError if two tables are equally good and disagree.
    """
    by_split = group_tables_by_split(tables, found)
    named = [by_split[split] for split in ("train", "val", "test") if split in by_split]
    if "train" in by_split and len(named) > 1 and all(len(group) == 1 for group in named):
        selected = [table for (table,) in named]
    else:
        selected = _select_disjoint_tables(tables, found, context)
    for table in selected if len(selected) > 1 else []:
        split = found.get_split(table)
        for entry in table.entries:
            entry.split = entry.split or split
    return selected


def _select_disjoint_tables(
    tables: list[LabelTable], found: DiscoveredTables, context: ReadContext
) -> list[LabelTable]:
    if len(tables) == 1:
        return tables
    cells_by_table = [
        (table, {context.get_file_key(e.path): e.cell for e in table.entries if e.is_found})
        for table in tables
    ]
    selected: list[tuple[LabelTable, dict[str, object]]] = []
    for table, cells in sorted(cells_by_table, key=lambda pair: -len(pair[1])):
        overlapping = [pair for pair in selected if not pair[1].keys().isdisjoint(cells)]
        if not overlapping:
            selected.append((table, dict(cells)))
            continue
        other, other_cells = overlapping[0]
        if not (cells.keys() < other_cells.keys() or cells == other_cells):
            raise DatasetError(
                f"{found.format_paths([other.path, table.path])} in {found.root} both label some "
                "of the images. Give the right table as DATA, or several in order, so that a later "
                "one corrects an earlier one."
            )
    return [table for table, _ in selected]
