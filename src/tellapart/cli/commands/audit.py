"""The `audit` command."""

import json
from pathlib import Path
from typing import Annotated

import tellapart
from tellapart.cli.formatting import print_command
from tellapart.cli.options import (
    DataArgument,
    DeviceOption,
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    SettingsOption,
    TaskOption,
    WeightsOption,
    create_option,
    parse_settings,
)
from tellapart.evaluation.label_issues import AUDIT_PAGE_FILE, AUDIT_TABLE_FILE, Audit
from tellapart.utils.text import escape_control_chars


def audit(
    data: DataArgument,
    out: Annotated[
        Path | None, create_option("A new folder. [runs/NAME-audit]", metavar="DIR")
    ] = None,
    as_json: Annotated[bool, create_option("Print the findings as JSON.", "--json")] = False,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    assignments: SettingsOption = None,
    task: TaskOption = "auto",
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Find duplicates, unreadable files, tiny classes and likely wrong labels."""
    found = tellapart.audit(
        data,
        out,
        task=task,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
        weights=weights,
        device=device,
        **parse_settings(assignments or []),
    )
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        print_audit_summary(found)


def print_audit_summary(found: Audit) -> None:
    print(*found.format_summary(), sep="\n")
    print(f"Review:   {escape_control_chars(str(found.folder / AUDIT_PAGE_FILE))}")
    print("Correct the table's labels, then: ", end="")
    print_command("train", found.folder / AUDIT_TABLE_FILE)
