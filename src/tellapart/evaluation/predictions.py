"""A model's predictions for labelled images, in one form for both tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tellapart.evaluation.intervals import ClassRates, Rate
from tellapart.tasks import MULTI_LABEL, DecisionRule, Task

Mask = npt.NDArray[np.bool_]
Indices = npt.NDArray[np.intp]

UNKNOWN_THRESHOLD = 0.5
_ROWS_PER_BLOCK = 256  # Bounds the temporary arrays of the decision rule at 10,000 classes.


def encode_targets(image_labels: Sequence[Sequence[str]], class_names: Sequence[str]) -> Mask:
    """Return the multi-hot mask `[N, C]` of `image_labels`, ignoring names of no class."""
    class_indices = {name: index for index, name in enumerate(class_names)}
    mask = np.zeros((len(image_labels), len(class_names)), bool)
    for row, names in zip(mask, image_labels, strict=True):
        row[[class_indices[name] for name in names if name in class_indices]] = True
    return mask


@dataclass(frozen=True, eq=False)
class LabeledPredictions:
    """The true classes, probabilities and decisions of N images over C classes.

    Attributes:
        labels: The C class names.
        task: For "single-label", each row of the two masks has exactly one true value.
        target_mask: The true classes, `[N, C]`.
        probabilities: `[N, C]`.
        predicted_mask: The predicted classes, `[N, C]`.
        unknown_scores: The raw `unknown` output `[N]`, or None if the model has none.
    """

    labels: Sequence[str]
    task: Task
    target_mask: Mask
    probabilities: npt.NDArray[np.float32]
    predicted_mask: Mask
    unknown_scores: npt.NDArray[np.float32] | None = None

    @classmethod
    def from_probabilities(
        cls,
        labels: Sequence[str],
        rule: DecisionRule,
        targets: npt.ArrayLike,
        probabilities: npt.ArrayLike,
        unknown_scores: npt.ArrayLike | None = None,
    ) -> Self:
        """Apply `rule`. `targets` is class indices `[N]` or multi-hot `[N, C]`."""
        target_array = np.asarray(targets)
        if target_array.ndim == 1:
            target_array = target_array[:, None] == np.arange(len(labels))
        probability_array = np.asarray(probabilities, np.float32)
        return cls(
            labels,
            rule.task,
            target_array.astype(bool, copy=False),
            probability_array,
            _apply_rule(rule, probability_array),
            None if unknown_scores is None else np.asarray(unknown_scores, np.float32).ravel(),
        )

    def __len__(self) -> int:
        return len(self.probabilities)

    @property
    def is_multi_label(self) -> bool:
        return self.task == MULTI_LABEL

    @cached_property
    def is_correct(self) -> Mask:
        """Whether each image's predicted classes are exactly its true classes, `[N]`."""
        return np.asarray((self.target_mask == self.predicted_mask).all(axis=1))

    @cached_property
    def target_indices(self) -> Indices:
        """The true class of each image of a single-label task, `[N]`."""
        return np.asarray(self.target_mask.argmax(axis=1))

    @cached_property
    def predicted_indices(self) -> Indices:
        """The predicted class of each image of a single-label task, `[N]`."""
        return np.asarray(self.predicted_mask.argmax(axis=1))

    @cached_property
    def confidences(self) -> npt.NDArray[np.float64]:
        """The probability of each image's likeliest predicted class, or 0 without one, `[N]`."""
        highest = self.probabilities.max(axis=1, where=self.predicted_mask, initial=0)
        return np.asarray(highest, np.float64)

    @property
    def unknown_fraction(self) -> float | None:
        if self.unknown_scores is None:
            return None
        return float(np.mean(self.unknown_scores > UNKNOWN_THRESHOLD))

    def get_names(self, mask_row: Mask) -> list[str]:
        """Return the names of the classes in one row of a mask."""
        return [self.labels[index] for index in np.flatnonzero(mask_row).tolist()]

    def get_class_rates(self) -> dict[str, ClassRates]:
        """Return the counts behind the precision and recall of every class."""
        masks = (self.target_mask & self.predicted_mask, self.predicted_mask, self.target_mask)
        counts = zip(self.labels, *(mask.sum(axis=0).tolist() for mask in masks), strict=True)
        return {
            name: ClassRates(Rate(true_positives, predicted_count), Rate(true_positives, support))
            for name, true_positives, predicted_count, support in counts
        }

    def select(self, rows: npt.NDArray[Any]) -> Self:
        """Return the images that `rows`, an index array or a mask, selects."""
        return replace(
            self,
            target_mask=self.target_mask[rows],
            probabilities=self.probabilities[rows],
            predicted_mask=self.predicted_mask[rows],
            unknown_scores=None if self.unknown_scores is None else self.unknown_scores[rows],
        )

    def with_rule(self, rule: DecisionRule) -> Self:
        """Return the same probabilities with the decisions of `rule`."""
        return replace(self, predicted_mask=_apply_rule(rule, self.probabilities))


def _apply_rule(rule: DecisionRule, probabilities: npt.NDArray[np.float32]) -> Mask:
    mask = np.empty(probabilities.shape, bool)
    for start in range(0, len(mask), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        mask[rows] = rule.predict_mask(probabilities[rows])
    return mask
