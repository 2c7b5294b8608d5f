"""The `inspect` command."""

import json
from typing import Annotated

import tellapart
from tellapart.cli.options import (
    DataArgument,
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    TaskOption,
    create_option,
)
from tellapart.utils.text import escape_control_chars


def inspect(
    data: DataArgument,
    as_json: Annotated[bool, create_option("Print every image, as JSON.", "--json")] = False,
    task: TaskOption = "auto",
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Show what would be trained on: the task, classes, splits, groups and skipped files."""
    summary = tellapart.inspect(
        data,
        task=task,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
    )
    if as_json:
        print(json.dumps(summary.to_dict()))
        return
    for note in summary.notes:
        print(escape_control_chars(note))
    print(*summary.format_lines(), sep="\n")
    for warning in summary.warnings:
        print(f"Warning:  {escape_control_chars(warning)}")
