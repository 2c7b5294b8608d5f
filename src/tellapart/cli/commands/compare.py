"""The `compare` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

import tellapart
from tellapart.cli.options import (
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    create_option,
)
from tellapart.cli.score_tables import format_estimate_cell, print_table
from tellapart.evaluation.comparison import Comparison
from tellapart.evaluation.intervals import format_percent
from tellapart.utils.text import escape_control_chars, format_count

_MAX_LISTED_CLASSES = 15


def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN RUN...", help="Two or more run directories.")
    ],
    data: Annotated[
        list[Path] | None,
        create_option("Labelled photos. [the runs' held-out photos]", "--data", metavar="DATA"),
    ] = None,
    as_json: Annotated[bool, create_option("Print the comparison as JSON.", "--json")] = False,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Compare runs on photos that none of them trained on."""
    comparison = tellapart.compare(
        runs,
        data,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
    )
    if as_json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        print_comparison(comparison)


def _print_class_changes(comparison: Comparison) -> None:
    heading = f"Classes that changed from {comparison.runner_up} to {comparison.best}:"
    print("\n" + escape_control_chars(heading))
    rows = [["class", "photos", "now right", "now wrong", "F1", ""]]
    for change in comparison.classes[:_MAX_LISTED_CLASSES]:
        counts = (f"{count:,}" for count in (change.support, change.gained, change.lost))
        f1 = f"{format_percent(change.runner_up_f1)} to {format_percent(change.best_f1)}"
        rows.append([change.label, *counts, f1, "significant" if change.significant else ""])
    print_table(rows)
    omitted_count = len(comparison.classes) - _MAX_LISTED_CLASSES
    if omitted_count > 0:
        print(f"--json lists {format_count(omitted_count, 'other class')} too.")
    if not any(change.significant for change in comparison.classes):
        print("No class's change is larger than chance.")


def print_comparison(comparison: Comparison) -> None:
    """Print each run's scores, the verdict, and the classes that differ between the best two."""
    rows = [["run", *comparison.runs[0].get_estimates()]]
    for run in comparison.runs:
        rows.append([run.run, *map(format_estimate_cell, run.get_estimates().values())])
    print_table(rows)
    print("Each score is followed by its 95% interval.\n")
    print(escape_control_chars(comparison.describe_verdict()))
    if comparison.classes:
        _print_class_changes(comparison)
