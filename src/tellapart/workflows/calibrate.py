"""The `calibrate` workflow: choose an operating point, and save it as a new run."""

import copy
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tellapart.data.dataset import Dataset, DataSpec, ImageRecord
from tellapart.data.loading import load_dataset
from tellapart.errors import ConfigError, DatasetError
from tellapart.evaluation.operating_point import (
    RecallTarget,
    find_required_unknown_count,
    fit_recall_thresholds,
    fit_unknown_offset,
    shift_unknown_scores,
)
from tellapart.evaluation.prediction_table import TEST_SPLIT, VALIDATION_SPLIT, HeldOutSplit
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.evaluation.results import Scores, compute_scores
from tellapart.evaluation.scoring import NothingToScoreError, score_images
from tellapart.events import suppress_notices
from tellapart.runs.directory import check_empty_directory
from tellapart.runs.manifest import OperatingPointRecord
from tellapart.tasks import DecisionRule
from tellapart.utils.notebook import render_html_table
from tellapart.utils.text import format_command, format_count, format_list, format_portable_path
from tellapart.workflows.calibrated_run import write_calibrated_run
from tellapart.workflows.saved_run import SavedRun, find_run_dataset, open_saved_run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreChange:
    """The scores of the same images at the old and at the new operating point."""

    before: Scores
    after: Scores


@dataclass(frozen=True)
class Calibrated:
    """The result of `Model.calibrate`. It can be given wherever the new run's path can.

    Attributes:
        path: The new run directory.
        targets: Each requested recall, with its threshold and whether the images support it.
        calibration: The change on the images that chose the operating point.
        test: The change on the run's test images, which had no part in the choice, or None.

    Example:
        >>> result = model.calibrate("runs/strict", min_recall={"crack": 0.95})
        >>> result.targets[0].is_supported
        True
    """

    path: Path
    targets: list[RecallTarget]
    calibration: ScoreChange
    test: ScoreChange | None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `calibrate --json` prints it."""
        targets = [asdict(target) | {"supported": target.is_supported} for target in self.targets]
        return asdict(self) | {"path": str(self.path), "targets": targets}

    def _repr_html_(self) -> str:
        changes = {"calibration": self.calibration, "test": self.test}
        rows = [
            (name, change.before.describe("photo"), change.after.describe("photo"))
            for name, change in changes.items()
            if change is not None
        ]
        for target in self.targets:
            status = "supported" if target.is_supported else "not supported by the photos"
            rows.append((f"requested recall of {target.label}", "", status))
        return render_html_table(f"Calibrated run {self.path}", ("", "before", "after"), rows)


def _check_request(
    run: SavedRun, min_recall: Mapping[str, float], unknown_rate: float | None
) -> None:
    labels = run.predictor.labels
    for label in min_recall:
        if label not in labels:
            raise ConfigError(
                f"'min_recall' names the class '{label}', which {run.directory} lacks. Its classes "
                f"are {format_list(labels, 20)}."
            )
    if unknown_rate is not None and "unknown" not in run.predictor.outputs:
        raise ConfigError(
            f"'unknown_rate' needs an `unknown` output, which {run.directory} lacks because it has "
            "format 1. Train it again, or leave the option out."
        )


def _merge_request(
    run: SavedRun, min_recall: Mapping[str, float], unknown_rate: float | None
) -> OperatingPointRecord:
    """Add the request to any earlier one, whose recalls a new threshold must not take away."""
    record = OperatingPointRecord(
        min_recall={}, unsupported_classes=[], unknown_rate=None, commands=[]
    )
    record.update(copy.deepcopy(run.manifest.get("operating_point", record)))
    record["min_recall"].update(min_recall)
    if unknown_rate is not None:
        record["unknown_rate"] = unknown_rate
    return record


def _score_unseen(run: SavedRun, root: Path, records: Sequence[ImageRecord]) -> HeldOutSplit | None:
    with suppress(NothingToScoreError):
        result = score_images(run.predictor, root, records, run.training_record)
        return HeldOutSplit.from_result(result)
    return None


def _score_dataset(run: SavedRun, dataset: Dataset) -> dict[str, HeldOutSplit]:
    """Predict the images that the run was not trained on. Test images calibrate only if alone."""
    with suppress_notices("tellapart.evaluation"):  # Leaving out training images is expected.
        validation = _score_unseen(run, dataset.root, dataset.train + dataset.val)
        test = _score_unseen(run, dataset.root, dataset.test)
    if validation:
        return {VALIDATION_SPLIT: validation} | ({TEST_SPLIT: test} if test else {})
    if test:
        logger.warning("Calibrating on the test photos, so their scores become optimistic.")
        return {VALIDATION_SPLIT: test}
    raise DatasetError(
        f"{dataset.source} has no readable photo of the model's classes that it was not trained "
        "on. Give other photos with --data."
    )


def _find_calibration_splits(
    run: SavedRun, dataset: Dataset | None, is_explicit: bool
) -> dict[str, HeldOutSplit]:
    """Return the validation images that choose the operating point, and any test images."""
    if dataset and (is_explicit or not run.held_out):
        return _score_dataset(run, dataset)
    if VALIDATION_SPLIT not in run.held_out:
        raise DatasetError(
            f"{run.directory} has no stored validation predictions, and no validation photos were "
            "found. Give labelled photos that it was not trained on with --data."
        )
    return run.held_out


def _warn_about_targets(targets: Sequence[RecallTarget]) -> None:
    for target in targets:
        request = f"a recall of {100 * target.min_recall:g}% for '{target.label}'"
        if not target.support:
            raise DatasetError(
                f"Cannot calibrate {request}: there are too few photos, as none is held out. Give "
                f"{target.required_support:,} or more new ones with --data."
            )
        if target.support < target.required_support:
            logger.warning(
                f"There are too few photos to support {request}: it has "
                f"{format_count(target.support, 'held-out photo')}, and needs "
                f"{target.required_support:,}. The threshold is set to find them all, but new "
                "photos may fall short. Give more with --data."
            )
        if target.has_conflict:
            logger.warning(
                f"No threshold gives {request}, because another class with a threshold takes too "
                "many of its photos. Request a lower recall for one of them."
            )


def _fit_unknown_offset(predictions: LabeledPredictions, unknown_rate: float | None) -> float:
    if unknown_rate is None or predictions.unknown_scores is None:
        return 0.0
    required_count = find_required_unknown_count(unknown_rate)
    if len(predictions) < required_count:
        logger.warning(
            f"There are too few photos to support an unknown rate of {100 * unknown_rate:g}%: the "
            f"run has {format_count(len(predictions), 'held-out photo')}, and needs "
            f"{required_count:,}. The limit is set to flag none of them. Give more with --data."
        )
    return fit_unknown_offset(predictions.unknown_scores, unknown_rate)


def _apply_operating_point(
    split: HeldOutSplit, old_rule: DecisionRule, rule: DecisionRule, unknown_offset: float
) -> HeldOutSplit:
    predictions = split.predictions.with_rule(rule)
    if rule.is_multi_label:  # A class whose threshold stays keeps its cross-fitted decisions.
        class_count = len(predictions.labels)
        is_kept = old_rule.resolve_thresholds(class_count) == rule.resolve_thresholds(class_count)
        predictions.predicted_mask[:, is_kept] = split.predictions.predicted_mask[:, is_kept]
    return replace(split, predictions=shift_unknown_scores(predictions, unknown_offset))


def _format_calibrate_command(
    run_directory: Path,
    output_directory: Path,
    min_recall: Mapping[str, float],
    unknown_rate: float | None,
    data: DataSpec | None,
) -> str:
    arguments = [
        format_portable_path(run_directory),
        "--out",
        format_portable_path(output_directory),
    ]
    arguments += [f"--min-recall={label}={rate}" for label, rate in min_recall.items()]
    if unknown_rate is not None:
        arguments += ["--unknown-rate", str(unknown_rate)]
    if data:
        arguments += data.to_arguments(source_option="--data")
    return format_command("calibrate", *arguments)


def calibrate_run(
    run_directory: Path,
    output_directory: Path,
    min_recall: Mapping[str, float],
    unknown_rate: float | None,
    data: DataSpec | None,
) -> Calibrated:
    """Copy the run to `output_directory` with an operating point fitted on held-out predictions."""
    check_empty_directory(output_directory)
    run = open_saved_run(run_directory)
    _check_request(run, min_recall, unknown_rate)
    record = _merge_request(run, min_recall, unknown_rate)
    record["commands"].append(
        _format_calibrate_command(run_directory, output_directory, min_recall, unknown_rate, data)
    )

    run_dataset = find_run_dataset(run)
    dataset = run_dataset
    if data:
        task = run.predictor.decision_rule.task
        dataset = load_dataset(replace(data, task=task), run.predictor.labels)
    splits = _find_calibration_splits(run, dataset, is_explicit=data is not None)
    predictions = splits[VALIDATION_SPLIT].predictions
    old_rule = run.predictor.decision_rule
    rule, targets = fit_recall_thresholds(predictions, old_rule, record["min_recall"])
    record["unsupported_classes"] = [target.label for target in targets if not target.is_supported]
    _warn_about_targets(targets)
    unknown_offset = _fit_unknown_offset(predictions, unknown_rate)

    def apply_to_splits(original: Mapping[str, HeldOutSplit]) -> dict[str, HeldOutSplit]:
        return {
            name: _apply_operating_point(split, old_rule, rule, unknown_offset)
            for name, split in original.items()
        }

    write_calibrated_run(
        run,
        output_directory,
        rule,
        unknown_offset,
        record,
        splits=apply_to_splits(run.held_out or splits),
        dataset=run_dataset if run.held_out else dataset,
    )
    changes = {
        name: ScoreChange(
            compute_scores(splits[name].predictions), compute_scores(split.predictions)
        )
        for name, split in apply_to_splits(splits).items()
    }
    return Calibrated(output_directory, targets, changes[VALIDATION_SPLIT], changes.get(TEST_SPLIT))
