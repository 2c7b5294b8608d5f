"""The `calibrate` command."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tellapart
from tellapart.cli.formatting import print_command
from tellapart.cli.options import (
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    create_option,
)
from tellapart.cli.score_tables import format_rate_cell, print_table
from tellapart.errors import ConfigError
from tellapart.evaluation.intervals import ClassRates, Rate
from tellapart.evaluation.metrics import Evaluation
from tellapart.evaluation.operating_point import RecallTarget
from tellapart.evaluation.results import Scores
from tellapart.runs.directory import REPORT_FILE
from tellapart.utils.text import escape_control_chars, format_count

if TYPE_CHECKING:
    from tellapart.workflows.calibrate import Calibrated, ScoreChange

_MAX_LISTED_CLASSES = 15
_NO_IMAGES = ClassRates(Rate(0, 0), Rate(0, 0))


def calibrate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    out: Annotated[Path, create_option("The new run directory.", metavar="NEW_RUN")],
    min_recall: Annotated[
        list[str] | None,
        create_option(
            "Find at least this fraction of a class, as in crack=0.95; may be repeated.",
            metavar="CLASS=RATE",
        ),
    ] = None,
    unknown_rate: Annotated[
        float | None,
        create_option("Flag this fraction of ordinary photos as unknown.", metavar="RATE"),
    ] = None,
    data: Annotated[
        list[Path] | None,
        create_option("Labelled photos. [the run's validation photos]", "--data", metavar="DATA"),
    ] = None,
    as_json: Annotated[bool, create_option("Print the result as JSON.", "--json")] = False,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Copy a run with thresholds for a recall or an unknown rate, without training."""
    result = tellapart.load(run).calibrate(
        out,
        min_recall=_parse_min_recall(min_recall or []),
        unknown_rate=unknown_rate,
        data=data,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
    )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_calibration_summary(result)


def _parse_min_recall(assignments: Sequence[str]) -> dict[str, float]:
    min_recall = {}
    for assignment in assignments:
        label, _, rate = assignment.rpartition("=")  # A class's name may contain "=".
        message = f"--min-recall takes CLASS=RATE, such as crack=0.95, got '{assignment}'."
        if not label:
            raise ConfigError(message)
        if label in min_recall:
            raise ConfigError(f"--min-recall names the class '{label}' twice. Give it one rate.")
        try:
            min_recall[label] = float(rate)
        except ValueError:
            raise ConfigError(message) from None
    return min_recall


def _describe_target(target: RecallTarget) -> str:
    threshold = "no change needed"
    if target.threshold is not None:
        threshold = f"threshold {target.threshold:.3g}"
    images = format_count(target.support, "held-out photo")
    evidence = f"supported by {images}" if target.is_supported else f"NOT supported by its {images}"
    return f"{target.label}, at least {100 * target.min_recall:g}%: {threshold}; {evidence}"


def _describe_overall_score(scores: Scores) -> str:
    if isinstance(scores, Evaluation):
        return scores.accuracy.estimate.describe()
    return scores.get_estimates()["Micro F1"].describe()


def _print_class_changes(change: "ScoreChange", requested_labels: Sequence[str]) -> None:
    """Print the requested classes, then those whose recall changes most."""
    before = change.before.get_class_rates()
    after = change.after.get_class_rates()
    pairs = {
        label: (before.get(label, _NO_IMAGES), after.get(label, _NO_IMAGES))
        for label in [*requested_labels, *before, *after]
    }
    other_labels = [
        label for label, (old, new) in pairs.items() if old != new and label not in requested_labels
    ]
    other_labels.sort(key=lambda label: pairs[label][1].recall.count - pairs[label][0].recall.count)
    rows = [["class", "", "recall", "precision"]]
    for label in [*requested_labels, *other_labels[:_MAX_LISTED_CLASSES]]:
        for first_cells, rates in zip(
            ([label, "before"], ["", "after"]), pairs[label], strict=True
        ):
            rows.append([*first_cells, *map(format_rate_cell, (rates.recall, rates.precision))])
    print_table(rows)
    if len(other_labels) > _MAX_LISTED_CLASSES:
        omitted = format_count(len(other_labels) - _MAX_LISTED_CLASSES, "other class")
        print(f"--json has {omitted} that changed too.")


def _print_score_change(change: "ScoreChange", requested_labels: Sequence[str]) -> None:
    if requested_labels:
        _print_class_changes(change, requested_labels)
        heading = "Accuracy:" if isinstance(change.after, Evaluation) else "Micro F1:"
        print(f"{heading:10}{_describe_overall_score(change.before)} before")
        print(f"{'':10}{_describe_overall_score(change.after)} after")
    old_rate = change.before.unknown_rate
    new_rate = change.after.unknown_rate
    if old_rate and new_rate and (old_rate != new_rate or not requested_labels):
        print(f"Unknown:  {old_rate.describe('photo')} flagged before")
        print(f"          {new_rate.describe('photo')} flagged after")


def print_calibration_summary(result: "Calibrated") -> None:
    """Print each threshold, and what the new operating point costs."""
    for target in result.targets:
        print(f"Recall:   {escape_control_chars(_describe_target(target))}")
    requested_labels = [target.label for target in result.targets]
    images = format_count(result.calibration.after.images, "held-out photo")
    print(f"\nOn the {images} that chose the operating point, with 95% intervals:")
    _print_score_change(result.calibration, requested_labels)
    if result.test:
        print(
            f"\nOn {format_count(result.test.after.images, 'test photo')}, which had no part in it:"
        )
        _print_score_change(result.test, requested_labels)
    print(f"\nReport:   {escape_control_chars(str(result.path / REPORT_FILE))}")
    print("Next:     ", end="")
    print_command("export", result.path, "--format", "onnx")
