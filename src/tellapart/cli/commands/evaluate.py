"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated

import tellapart
from tellapart.cli.options import (
    DataArgument,
    FileColumnOption,
    GroupColumnOption,
    ImageRootOption,
    LabelColumnOption,
    OverwriteOption,
    RunArgument,
    create_option,
)
from tellapart.cli.score_tables import (
    UNDEFINED_CELL,
    format_estimate_cell,
    format_rate_cell,
    print_table,
)
from tellapart.evaluation.intervals import ClassRates, Estimate, Rate, format_percent
from tellapart.evaluation.metrics import Evaluation
from tellapart.evaluation.multi_label import MultiLabelClassScore, MultiLabelEvaluation
from tellapart.evaluation.results import Scores
from tellapart.utils.text import format_count


def evaluate(
    model: RunArgument,
    data: DataArgument,
    as_json: Annotated[bool, create_option("Print the scores as JSON.", "--json")] = False,
    report: Annotated[
        Path | None, create_option("Write a report here.", metavar="FILE.html")
    ] = None,
    overwrite: OverwriteOption = False,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_root: ImageRootOption = None,
) -> None:
    """Score a model on labelled photos."""
    scores = tellapart.load(model).evaluate(
        data,
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=image_root,
        report=report,
        overwrite=overwrite,
    )
    if as_json:
        print(json.dumps(scores.to_dict(), indent=2))
    else:
        print_evaluation_summary(scores)


def _format_class_cells(rates: ClassRates) -> list[str]:
    if not rates.recall.total:
        return [UNDEFINED_CELL, f"{UNDEFINED_CELL} (no photos)", UNDEFINED_CELL]
    return [
        format_rate_cell(rates.precision),
        format_rate_cell(rates.recall),
        format_estimate_cell(rates.f1),
    ]


def _format_average_precision_cell(score: MultiLabelClassScore) -> str:
    estimate = Estimate(score.average_precision, *score.average_precision_interval)
    return format_estimate_cell(estimate) if score.support else UNDEFINED_CELL


def _print_class_table(scores: Scores) -> None:
    rows = [["class", "precision", "recall", "F1"]]
    for name, rates in scores.get_class_rates().items():
        rows.append([name, *_format_class_cells(rates)])
    if isinstance(scores, MultiLabelEvaluation):
        column = ["AP", *map(_format_average_precision_cell, scores.classes.values())]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=True)]
    print_table(rows)
    print("Each rate is followed by its 95% interval and its count.\n")


def _print_single_label_scores(scores: Evaluation) -> None:
    macro_f1 = scores.estimate_macro_f1()
    class_count = sum(score.support > 0 for score in scores.classes.values())
    print(f"Accuracy: {scores.accuracy.describe('photo')}")
    print(f"Top 5:    {Rate.from_fraction(scores.top5, scores.images).describe('photo')}")
    print(
        f"Macro F1: {format_percent(macro_f1.value)} over {format_count(class_count, 'class')} "
        f"(95% interval {macro_f1.format_interval()})"
    )
    print(f"ECE:      {scores.describe_calibration()}")


def print_multi_label_scores(scores: MultiLabelEvaluation, noun: str) -> None:
    """Print the means and the exact match rate. `noun` names one scored image."""
    for name, estimate in scores.get_estimates().items():
        print(f"{name + ':':10}{estimate.describe()}")
    print(f"Exact:    {scores.exact_match_rate.describe(noun)} have every label right")


def print_evaluation_summary(scores: Scores) -> None:
    """Print the scores of each class, the overall scores, and what they leave out."""
    _print_class_table(scores)
    if isinstance(scores, MultiLabelEvaluation):
        print_multi_label_scores(scores, "photo")
    else:
        _print_single_label_scores(scores)
    if scores.unknown_rate:
        print(f"Unknown:  {scores.unknown_rate.describe('photo')} flagged")
    if scores.duplicates:
        print(f"Left out: {format_count(scores.duplicates, 'photo')} that the model was trained on")
    if scores.unmatched_classes:
        noun = "label" if isinstance(scores, MultiLabelEvaluation) else "photo"
        unmatched = format_count(sum(scores.unmatched_classes.values()), noun)
        print(f"Left out: {unmatched} of classes that the model lacks")
    if scores.unreadable:
        print(f"Left out: {format_count(len(scores.unreadable), 'unreadable photo')}")
