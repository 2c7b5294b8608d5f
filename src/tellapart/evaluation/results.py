"""Scores together with the images and predictions behind them, for either task."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from tellapart.data.dataset import ImageRecord, format_relative_name
from tellapart.evaluation.metrics import Evaluation, compute_single_label_metrics
from tellapart.evaluation.multi_label import MultiLabelEvaluation, compute_multi_label_metrics
from tellapart.evaluation.predictions import LabeledPredictions
from tellapart.tasks import MULTI_LABEL
from tellapart.utils.notebook import render_html_table

Scores = Evaluation | MultiLabelEvaluation


def compute_scores(predictions: LabeledPredictions) -> Scores:
    """Compute the metrics of the task of `predictions`."""
    if predictions.is_multi_label:
        return compute_multi_label_metrics(predictions)
    return compute_single_label_metrics(predictions)


def _parse_scores(values: Mapping[str, Any] | None) -> Scores | None:
    if values is None:
        return None
    if values.get("task") == MULTI_LABEL:
        return MultiLabelEvaluation.from_dict(values)
    return Evaluation.from_dict(values)


@dataclass(frozen=True)
class EvaluationResult:
    """The scores of a set of images, with what a report or predictions.csv needs of each image.

    Attributes:
        scores: The metrics of `predictions`.
        predictions: One row for each of `records`.
        root: The directory that the images' names are relative to.
        records: The images that were scored.
        digests: The digest of each image's file.
        out_of_fold: Whether the predictions are those of the cross-validation models, not those of
            the saved model.
        checked_for_training_images: Whether the model's training images were left out.
    """

    scores: Scores
    predictions: LabeledPredictions
    root: Path
    records: Sequence[ImageRecord]
    digests: Sequence[str]
    out_of_fold: bool = False
    checked_for_training_images: bool = True

    @classmethod
    def from_predictions(
        cls,
        predictions: LabeledPredictions,
        root: Path,
        records: Sequence[ImageRecord],
        digests: Sequence[str],
        *,
        out_of_fold: bool = False,
        duplicates: int = 0,
    ) -> Self:
        """Score `predictions`. `duplicates` counts the images left out as training duplicates."""
        scores = replace(compute_scores(predictions), duplicates=duplicates)
        return cls(scores, predictions, root, records, digests, out_of_fold)

    def get_image_name(self, index: int) -> str:
        """Return the name of an image as reports show it, without an absolute path."""
        return format_relative_name(self.root, self.records[index].path)


@dataclass(frozen=True)
class RunScores:
    """The content of a run's metrics.json.

    Attributes:
        validation: The validation scores, which are out-of-fold for a cross-validated run. None if
            the run held out no image.
        test: The scores of the labelled test split, or None if the data had none.

    Example:
        >>> tellapart.load("runs/weeds").scores.validation.top1
        0.95
    """

    validation: Scores | None
    test: Scores | None

    @property
    def headline(self) -> tuple[str, Scores] | None:
        """The name and scores of the test split, or else of the validation split, or None."""
        if self.test:
            return "test", self.test
        return ("validation", self.validation) if self.validation else None

    def _repr_html_(self) -> str:
        splits = {"validation": self.validation, "test": self.test}
        rows = [[name, scores.describe("photo")] for name, scores in splits.items() if scores]
        return render_html_table("Scores" if rows else "No image was held out", [], rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as metrics.json stores them."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`."""
        return cls(_parse_scores(values["validation"]), _parse_scores(values["test"]))
