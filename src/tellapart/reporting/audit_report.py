"""The files of an audit: a page of thumbnails to review, and a label table to correct."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tellapart.data.dataset import Dataset, ImageRecord, format_relative_name
from tellapart.evaluation.label_issues import AUDIT_TABLE_FILE, Audit
from tellapart.evaluation.prediction_table import format_label_cell
from tellapart.imaging.decoding import DecodeOptions
from tellapart.reporting.gallery import encode_thumbnail
from tellapart.reporting.rendering import render_template
from tellapart.tasks import MULTI_LABEL
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.csv_io import escape_csv_label, format_csv
from tellapart.utils.text import format_command

_MAX_SUSPECTS = 240
_MAX_DUPLICATE_SETS = 60
_MAX_IMAGES_PER_SET = 6
# The longer side in pixels. It exceeds the displayed size, because an image can be enlarged.
_SUSPECT_IMAGE_SIZE = 512
_DUPLICATE_IMAGE_SIZE = 320
_TABLE_COLUMNS = ("file", "label", "suggested", "duplicate_set", "split", "group")


class _Thumbnail(NamedTuple):
    url: str | None  # None if the file was removed during the audit.
    name: str
    labels: Sequence[str]


def _convert_to_list(labels: str | list[str]) -> list[str]:
    return [labels] if isinstance(labels, str) else labels


def render_audit_report(
    audit: Audit, dataset: Dataset, records: Sequence[ImageRecord], options: DecodeOptions
) -> str:
    """Render audit.html for the readable `records` of `dataset`."""
    labels_by_path = {str(record.path): record.labels for record in records}

    def create_thumbnails(paths: Sequence[str], size: int) -> list[_Thumbnail]:
        urls = map_in_order(lambda path: encode_thumbnail(Path(path), size, options), paths)
        return [
            _Thumbnail(url, format_relative_name(dataset.root, Path(path)), labels_by_path[path])
            for url, path in zip(urls, paths, strict=True)
        ]

    suspects = audit.suspect_labels[:_MAX_SUSPECTS]
    thumbnails = create_thumbnails([suspect.path for suspect in suspects], _SUSPECT_IMAGE_SIZE)
    directory_description, command = _get_train_command(audit.folder)
    return render_template(
        "audit.html.jinja",
        title=dataset.root.resolve().name,
        audit=audit,
        is_multi_label=dataset.task == MULTI_LABEL,
        directory_description=directory_description,
        command=command,
        suspects=[
            (thumbnail, _convert_to_list(suspect.suggested), suspect.confidence)
            for thumbnail, suspect in zip(thumbnails, suspects, strict=True)
        ],
        duplicate_sets=[
            create_thumbnails(paths[:_MAX_IMAGES_PER_SET], _DUPLICATE_IMAGE_SIZE)
            for paths in audit.duplicates[:_MAX_DUPLICATE_SETS]
        ],
        unreadable={
            format_relative_name(dataset.root, Path(path)): reason
            for path, reason in audit.unreadable.items()
        },
    )


def _get_train_command(output_directory: Path) -> tuple[str, str]:
    """Return a description of a working directory, and the train command that works from it.

    The page may be shared, so the command has no absolute path.
    """
    table_path = output_directory.resolve() / AUDIT_TABLE_FILE
    working_directory = Path.cwd().resolve()
    if table_path.is_relative_to(working_directory):
        argument = os.fspath(table_path.relative_to(working_directory))
        # The first would be parsed as an option, and `format_command` escapes the second.
        if not argument.startswith("-") and argument.isprintable():
            return "the directory where you ran the audit", format_command("train", argument)
    return "the directory that holds this page", format_command("train", AUDIT_TABLE_FILE)


def _format_table_path(path: Path, table_directory: Path) -> str:
    """Return `path` relative to `table_directory`, or absolute if it is on another drive."""
    absolute_path = path.parent.resolve() / path.name
    if absolute_path.drive != table_directory.drive:
        return absolute_path.as_posix()
    return Path(os.path.relpath(absolute_path, table_directory)).as_posix()


def format_audit_table(audit: Audit, dataset: Dataset, records: Sequence[ImageRecord]) -> str:
    """Format labels.csv: each of `records` with its current labels, the suspects first."""
    is_multi_label = dataset.task == MULTI_LABEL
    ranks = {suspect.path: rank for rank, suspect in enumerate(audit.suspect_labels)}
    suggestions = {
        suspect.path: format_label_cell(_convert_to_list(suspect.suggested), is_multi_label)
        for suspect in audit.suspect_labels
    }
    set_numbers = {
        path: str(number) for number, paths in enumerate(audit.duplicates, 1) for path in paths
    }
    splits = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    split_names = {record.path: name for name, split in splits.items() for record in split}
    table_directory = audit.folder.resolve()
    ranked_rows = []
    for record in records:
        path = str(record.path)
        if not os.path.exists(path):  # The file was removed during the audit.
            continue
        cells = [
            _format_table_path(record.path, table_directory),
            format_label_cell(record.labels, is_multi_label),
            suggestions.get(path, ""),
            set_numbers.get(path, ""),
            split_names[record.path],
            record.group,
        ]
        ranked_rows.append((ranks.get(path, len(ranks)), cells))
    rows = (map(escape_csv_label, cells) for _, cells in sorted(ranked_rows))
    return format_csv([_TABLE_COLUMNS, *rows])
