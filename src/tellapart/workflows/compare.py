"""The `compare` workflow: find the images that no run trained on, and predict them with each."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tellapart.data.dataset import DataSpec, ImageRecord
from tellapart.data.loading import load_dataset
from tellapart.errors import ConfigError, DatasetError
from tellapart.evaluation.comparison import Comparison, compare_predictions
from tellapart.evaluation.predictions import LabeledPredictions, encode_targets
from tellapart.evaluation.scoring import NothingToScoreError, score_images
from tellapart.events import suppress_notices
from tellapart.utils.text import format_count, format_list
from tellapart.workflows.evaluate import select_evaluation_split
from tellapart.workflows.saved_run import (
    SavedRun,
    compute_file_digests,
    find_run_dataset,
    open_saved_run,
)

logger = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """A labelled image. `record` is None if it is known only from a predictions.csv."""

    digest: str
    labels: Sequence[str]
    record: ImageRecord | None


class _PredictionRow(NamedTuple):
    predictions: LabeledPredictions
    row: int


def _check_same_task(runs: Sequence[SavedRun]) -> None:
    tasks = {run.predictor.decision_rule.task: run.directory for run in runs}
    if len(tasks) > 1:
        described = " and ".join(f"{directory} is {task}" for task, directory in tasks.items())
        raise ConfigError(f"The runs must have the same task, but {described}.")


def _find_shared_classes(runs: Sequence[SavedRun]) -> list[str]:
    class_sets = [set(run.predictor.labels) for run in runs]
    shared = set.intersection(*class_sets)
    if not shared:
        raise ConfigError("The runs have no class in common, so they cannot be compared.")
    unshared = sorted(set.union(*class_sets) - shared)
    if unshared:
        logger.warning(
            f"The comparison leaves out {format_count(len(unshared), 'class')} that some of the "
            f"runs lack: {format_list(unshared)}."
        )
    return sorted(shared)


def _list_file_candidates(records: Sequence[ImageRecord]) -> list[_Candidate]:
    pairs = compute_file_digests(records)
    return [_Candidate(digest, record.labels, record) for digest, record in pairs]


def _list_table_candidates(run: SavedRun) -> list[_Candidate]:
    return [
        _Candidate(digest, split.predictions.get_names(targets), None)
        for split in run.held_out.values()
        for digest, targets in zip(split.digests, split.predictions.target_mask, strict=True)
    ]


def _merge_candidates(sources: Iterable[Sequence[_Candidate]]) -> list[_Candidate]:
    """Join `sources`. A file in several takes its labels from the last, which may correct them."""
    merged: list[_Candidate] = []
    for source in sources:
        digests = {candidate.digest for candidate in source}
        merged = [candidate for candidate in merged if candidate.digest not in digests]
        merged += source
    return merged


def _list_run_candidates(runs: Sequence[SavedRun]) -> list[_Candidate]:
    """List the runs' own images. Files are read only if the runs held out different images."""
    sources = list(map(_list_table_candidates, runs))
    digest_sets = {frozenset(candidate.digest for candidate in source) for source in sources}
    if len(digest_sets) == 1 and sources[0]:
        return sources[-1]
    datasets = {}
    for run in runs:
        dataset = find_run_dataset(run)
        if dataset:
            datasets[dataset.spec] = dataset
        else:
            logger.warning(f"Cannot find the photos of {run.directory}. Give them with --data.")
    for dataset in datasets.values():
        sources.append(_list_file_candidates(dataset.train + dataset.val + dataset.test))
    return _merge_candidates(sources)


def _index_rows(
    digests: Sequence[str], predictions: LabeledPredictions
) -> dict[str, _PredictionRow]:
    return {digest: _PredictionRow(predictions, row) for row, digest in enumerate(digests)}


def _get_stored_rows(run: SavedRun) -> dict[str, _PredictionRow]:
    rows: dict[str, _PredictionRow] = {}
    for split in run.held_out.values():
        rows |= _index_rows(split.digests, split.predictions)
    return rows


def _find_training_groups(run: SavedRun, candidates: Sequence[_Candidate]) -> set[str]:
    return {
        candidate.record.group
        for candidate in candidates
        if candidate.record
        and candidate.record.group
        and run.training_record.match_digest(candidate.digest)
    }


def _predict_unseen_files(
    run: SavedRun, records: Sequence[ImageRecord], train_groups: set[str]
) -> dict[str, _PredictionRow]:
    with suppress(NothingToScoreError), suppress_notices("tellapart.evaluation"):
        result = score_images(run.predictor, Path(), records, run.training_record, train_groups)
        return _index_rows(result.digests, result.predictions)
    return {}


def _predict_candidates(
    runs: Sequence[SavedRun], candidates: Sequence[_Candidate]
) -> tuple[list[_Candidate], list[dict[str, _PredictionRow]]]:
    """Return the candidates that every run has a held-out prediction for, and each run's rows."""
    rows_by_run = list(map(_get_stored_rows, runs))
    remaining = list(candidates)
    for run, rows in zip(runs, rows_by_run, strict=True):  # Saves inference on excluded images.
        is_training_file = run.training_record.match_digest
        remaining = [c for c in remaining if c.digest in rows or not is_training_file(c.digest)]
    for run, rows in zip(runs, rows_by_run, strict=True):
        records = [c.record for c in remaining if c.record and c.digest not in rows]
        rows |= _predict_unseen_files(run, records, _find_training_groups(run, candidates))
        remaining = [candidate for candidate in remaining if candidate.digest in rows]
    return remaining, rows_by_run


def _gather_predictions(
    run: SavedRun,
    rows: Mapping[str, _PredictionRow],
    candidates: Sequence[_Candidate],
    class_names: Sequence[str],
) -> LabeledPredictions:
    """Restrict a run's rows to `class_names`. A single label outside them counts as wrong."""
    class_indices = {name: index for index, name in enumerate(run.predictor.labels)}
    columns = np.array([class_indices[name] for name in class_names])
    selected = [rows[candidate.digest] for candidate in candidates]
    return LabeledPredictions(
        class_names,
        run.predictor.decision_rule.task,
        encode_targets([candidate.labels for candidate in candidates], class_names),
        np.stack([source.probabilities[row, columns] for source, row in selected]),
        np.stack([source.predicted_mask[row, columns] for source, row in selected]),
    )


def _report_selection(
    runs: Sequence[SavedRun], scored: Sequence[_Candidate], candidate_count: int
) -> None:
    if len(scored) < candidate_count:
        logger.info(
            f"Leaving out {format_count(candidate_count - len(scored), 'photo')} without a "
            "held-out prediction from every run: training photos, their duplicates and groups, and "
            "files that cannot be read."
        )
    for run in runs:
        count = sum(bool(run.training_record.match_digest(image.digest)) for image in scored)
        if count:
            images = format_count(count, "photo")
            logger.info(f"For {images}, {run.directory} is scored by its cross-validation models.")


def compare_runs(
    names: Sequence[str], directories: Sequence[Path], data: DataSpec | None
) -> Comparison:
    """Compare the runs in `directories` on `data`, or by default on their own held-out images."""
    runs = list(map(open_saved_run, directories))
    _check_same_task(runs)
    class_names = _find_shared_classes(runs)
    if data:
        task = runs[0].predictor.decision_rule.task
        dataset = load_dataset(replace(data, task=task), class_names)
        candidates = _list_file_candidates(select_evaluation_split(dataset))
    else:
        candidates = _list_run_candidates(runs)
    if not runs[0].predictor.decision_rule.is_multi_label:
        shared_labels = {(name,) for name in class_names}
        candidates = [image for image in candidates if tuple(image.labels) in shared_labels]
    scored, rows_by_run = _predict_candidates(runs, candidates)
    if not scored:
        raise DatasetError(
            "No photo is left to compare the runs on. Give --data with readable photos that none "
            f"of them trained on, of the classes {format_list(class_names)}."
        )
    _report_selection(runs, scored, len(candidates))
    predictions = [
        _gather_predictions(run, rows, scored, class_names)
        for run, rows in zip(runs, rows_by_run, strict=True)
    ]
    return compare_predictions(names, predictions)
