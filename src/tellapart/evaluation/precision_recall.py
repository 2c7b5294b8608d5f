"""One class's precision-recall curve, and its average precision."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tellapart.evaluation.predictions import Indices, Mask

FloatArray = npt.NDArray[np.float64]


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """The counts at each distinct probability, in descending order. It needs a positive image.

    Attributes:
        thresholds: The distinct probabilities.
        predicted_counts: The number of images at or over each threshold.
        true_positives: The number of those that have the class.
        threshold_indices: For each image, the index of its probability in `thresholds`.
        is_positive: For each image, whether it has the class.
    """

    thresholds: FloatArray
    predicted_counts: Indices
    true_positives: Indices
    threshold_indices: Indices
    is_positive: Mask

    @classmethod
    def from_probabilities(cls, is_positive: Mask, probabilities: npt.NDArray[Any]) -> Self:
        """Count the images at each threshold. Both arguments have the shape `[N]`."""
        negated, indices, counts = np.unique(
            -probabilities, return_inverse=True, return_counts=True
        )
        true_positives = np.bincount(indices[is_positive], minlength=len(counts)).cumsum()
        return cls(-negated.astype(float), counts.cumsum(), true_positives, indices, is_positive)

    @property
    def support(self) -> int:
        return int(self.true_positives[-1])

    @property
    def precision(self) -> FloatArray:
        return np.asarray(self.true_positives / self.predicted_counts)

    @property
    def recall(self) -> FloatArray:
        return np.asarray(self.true_positives / self.support)

    @property
    def f1(self) -> FloatArray:
        return np.asarray(2 * self.true_positives / (self.predicted_counts + self.support))

    @property
    def average_precision(self) -> float:
        """The mean precision at the positive images, without interpolation."""
        return float(self.precision[self.threshold_indices[self.is_positive]].mean())

    def compute_influences(self) -> FloatArray:
        """Return the derivative of `average_precision` by each image's weight, `[N]`.

        An image is a term of the mean if it is positive, and it counts in the precision of every
        positive image with a probability at or under its own.
        """
        weights = np.diff(self.true_positives, prepend=0) / self.predicted_counts
        gain = weights[::-1].cumsum()[::-1]
        loss = (weights * self.precision)[::-1].cumsum()[::-1]
        if_positive = self.precision - self.average_precision + gain
        indices = self.threshold_indices
        return np.asarray((self.is_positive * if_positive[indices] - loss[indices]) / self.support)
