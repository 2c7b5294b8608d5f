"""The reader for a label table that is given as DATA."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tellapart.data.dataset import LAYOUT_HINT, SPLITS, format_option
from tellapart.data.naming import are_container_names, get_split_name, get_words
from tellapart.data.readers.base import ReadContext, SourceContents
from tellapart.data.readers.table_entries import LabelTable, read_label_table
from tellapart.data.readers.table_labels import annotate_from_tables
from tellapart.data.tables.columns import find_named_column
from tellapart.data.tables.path_resolution import ImageIndex, ImagePathResolver
from tellapart.errors import DatasetError
from tellapart.imaging.decoding import is_image_file
from tellapart.imaging.discovery import Directory
from tellapart.utils.text import format_list

# A directory with such a name holds the tables of a dataset whose root is its parent.
_TABLE_DIRECTORY_WORDS = frozenset(
    "label labels annotation annotations meta metadata split splits csv list lists tables".split()
)
UNSUPPORTED_TABLE_SUFFIXES = frozenset(
    ".parquet .arrow .feather .mat .npy .npz .pkl .h5 .tfrecord .numbers".split()
)


class TableReader:
    """Reads any file that is not an archive as a table of images and labels."""

    def accepts(self, path: Path) -> bool:
        return not path.is_dir()

    def read(self, path: Path, context: ReadContext) -> SourceContents:
        if path.suffix.lower() in UNSUPPORTED_TABLE_SUFFIXES:
            raise DatasetError(
                f"{path} is in {path.suffix} format, which is not supported. Save the images as "
                "files, and the labels as a CSV, XLSX or JSON table."
            )
        if path.is_file() and is_image_file(path):
            raise DatasetError(f"{path} is not a directory or a table. {LAYOUT_HINT}")
        table = read_label_table(path, _create_resolver(path, context), context)
        if len(context.spec.sources) == 1:
            _check_column_options(table, context)
        if table.columns.label_problem:
            raise table.create_label_error()
        contents = annotate_from_tables([table], path.parent, context)
        unused = [str(other) for other in _find_other_splits(path, context)]
        if unused:
            contents.warnings.append(
                f"Not using {format_list(unused)}. To use every split, give each table as a DATA "
                "argument, or give the directory that contains them all."
            )
        return contents


def _create_resolver(path: Path, context: ReadContext) -> ImagePathResolver:
    """Search the table's directory, the other DATA arguments and the table's siblings."""
    image_root = context.spec.image_root
    if image_root and len(context.spec.sources) == 1:
        return ImagePathResolver(image_root, [context.index_directory(image_root)])
    others = list(context.indexes.values())
    own = context.index_directory(path.parent, read_headers=False)  # It may be a home directory.
    # A table of corrections above the data refers to that data, and not to namesakes around it.
    is_above = any(Path(i.root.real_path).is_relative_to(own.root.real_path) for i in others)
    indexes = [*others, own] if is_above else [own, *others]
    if image_root:
        return ImagePathResolver(image_root, [context.index_directory(image_root), *indexes])
    if not others and not own.root.has_images:
        indexes += _index_sibling_directories(path.parent, context)
    return ImagePathResolver(path.parent, indexes)


def _get_parent(directory: Path) -> Path:
    """Return the parent of `directory`, which may be "." or end with ".."."""
    return Path(os.path.normpath(directory / os.pardir))


def _index_sibling_directories(directory: Path, context: ReadContext) -> list[ImageIndex]:
    parent = _get_parent(directory)
    if _TABLE_DIRECTORY_WORDS.intersection(get_words(directory.resolve().name)):
        return [context.index_directory(parent)]
    siblings = Directory(parent).listing.children
    return [context.index_directory(s.path) for s in siblings if are_container_names([s.name])]


def _check_column_options(label_table: LabelTable, context: ReadContext) -> None:
    table = label_table.table
    for option, name in context.spec.get_column_options().items():
        if (
            option not in label_table.columns.used_options
            and find_named_column(table, name) is None
        ):
            raise DatasetError(
                f"{format_option(option)} is '{name}', but the columns of {table.path} are "
                f"{table.format_columns(range(table.width), 30)}."
            )


def _remove_split_word(name: str) -> str:
    return re.sub("|".join(sorted(SPLITS, reverse=True)), "", name.casefold())


def _find_other_splits(path: Path, context: ReadContext) -> list[Path]:
    """Return the tables that are to validation or test data what `path` is to training data."""
    candidates = []
    with suppress(OSError):
        if get_split_name(path.stem) == "train":
            candidates += [
                other
                for other in path.parent.iterdir()
                if other.suffix == path.suffix
                and get_split_name(other.stem) in ("val", "test")
                and _remove_split_word(other.stem) == _remove_split_word(path.stem)
            ]
        if get_split_name(path.resolve().parent.name) == "train":
            candidates += [
                sibling / path.name
                for sibling in _get_parent(path.parent).iterdir()
                if get_split_name(sibling.name) in ("val", "test")
            ]
    given = {source.resolve() for source in context.spec.sources}
    return sorted(other for other in candidates if other.is_file() and other.resolve() not in given)
