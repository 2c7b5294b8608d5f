"""The `evaluate` workflow: choose a dataset's split, and score a model on it."""

import logging
from dataclasses import replace
from pathlib import Path

from tellapart.data.dataset import LAYOUT_HINT, Dataset, DataSpec, ImageRecord
from tellapart.data.loading import load_dataset
from tellapart.data.training_record import TrainingRecord
from tellapart.errors import DatasetError
from tellapart.evaluation.results import EvaluationResult
from tellapart.evaluation.scoring import score_images
from tellapart.inference.predictor import Predictor

logger = logging.getLogger(__name__)


def select_evaluation_split(dataset: Dataset) -> list[ImageRecord]:
    """Return the test split, or else the validation split, or else all labelled images."""
    for name, records in (("test", dataset.test), ("val", dataset.val), ("train", dataset.train)):
        if records:
            if dataset.splits:
                logger.info(f"Scoring {dataset.splits.get(name, dataset.source)}.")
            return records
    raise DatasetError(f"{dataset.source} has no labelled photos. {LAYOUT_HINT}")


def evaluate_dataset(
    predictor: Predictor, data: DataSpec, run_directory: Path | None = None
) -> EvaluationResult:
    """Score `data`, leaving out the training images that `run_directory` records."""
    dataset = load_dataset(replace(data, task=predictor.decision_rule.task), predictor.labels)
    records = select_evaluation_split(dataset)
    training_record = TrainingRecord.load(run_directory) if run_directory else None
    if training_record is None:
        logger.warning(
            "A model file does not record its training photos, so any among these are scored "
            "too. Evaluate its run folder to leave them out."
        )
    return score_images(predictor, dataset.root, records, training_record)
