"""The classification tasks, and the decision rule that turns probabilities into classes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, Self, get_args

import numpy as np
import numpy.typing as npt

from tellapart.errors import ModelError

Task = Literal["single-label", "multi-label"]
SINGLE_LABEL: Final = "single-label"
MULTI_LABEL: Final = "multi-label"
TASKS: tuple[Task, ...] = get_args(Task)
DEFAULT_MULTI_LABEL_THRESHOLD = 0.5

FloatArray = npt.NDArray[np.floating[Any]]


@dataclass(frozen=True)
class DecisionRule:
    """A model's task and operating point. The default is the argmax of a single-label model.

    A multi-label model predicts every class whose probability is at or over its threshold. A
    single-label model predicts the likeliest such class, or the argmax if there is none.

    Attributes:
        task: "single-label" or "multi-label".
        thresholds: One per class, or empty. None, like an empty tuple, means no threshold for
            single-label and 0.5 for multi-label.
    """

    task: Task = SINGLE_LABEL
    thresholds: tuple[float | None, ...] = ()

    @property
    def is_multi_label(self) -> bool:
        return self.task == MULTI_LABEL

    def resolve_thresholds(self, class_count: int) -> npt.NDArray[np.float32]:
        """Return the thresholds `[class_count]`, with infinity for a class that has none."""
        default = DEFAULT_MULTI_LABEL_THRESHOLD if self.is_multi_label else np.inf
        thresholds = self.thresholds or (None,) * class_count
        return np.array([default if value is None else value for value in thresholds], np.float32)

    def predict_top_class(self, probabilities: FloatArray) -> npt.NDArray[np.int64]:
        """Map `probabilities` `[..., C]` to one class index each, `[...]`.

        It is the likeliest class that reaches its threshold, or else the argmax. For a
        single-label model this is the prediction.
        """
        return self.rank_classes(probabilities)[..., 0]

    def predict_mask(self, probabilities: FloatArray) -> npt.NDArray[np.bool_]:
        """Map `probabilities` `[..., C]` to a mask `[..., C]` of the predicted classes."""
        if self.is_multi_label:
            return self._compare_to_thresholds(probabilities)
        top_class = self.predict_top_class(probabilities)
        mask: npt.NDArray[np.bool_] = np.arange(probabilities.shape[-1]) == top_class[..., None]
        return mask

    def rank_classes(self, probabilities: FloatArray) -> npt.NDArray[np.int64]:
        """Sort class indices `[..., C]`: those that reach their thresholds first, then the rest.

        Each part is in order of descending probability, and ties keep the order of the classes.
        """
        is_below_threshold = ~self._compare_to_thresholds(probabilities)
        return np.lexsort((-probabilities, is_below_threshold)).astype(np.int64, copy=False)

    def _compare_to_thresholds(self, probabilities: FloatArray) -> npt.NDArray[np.bool_]:
        # Compared in float32, the type of the model's output, so that every runtime agrees.
        thresholds = self.resolve_thresholds(probabilities.shape[-1])
        return probabilities.astype(np.float32, copy=False) >= thresholds

    def to_metadata(self) -> dict[str, str]:
        """Return the `task` and `thresholds` entries of a model file's metadata."""
        metadata: dict[str, str] = {"task": self.task}
        if self.thresholds:
            # Rounded to float32, so that a reader that compares in float64 decides the same.
            metadata["thresholds"] = json.dumps(
                [None if value is None else float(np.float32(value)) for value in self.thresholds]
            )
        return metadata

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], class_count: int) -> Self:
        """Read the rule from a model file's metadata. Formats 1 and 2 give the default rule.

        Raises:
            ModelError: The task is unknown, or `thresholds` does not match `class_count`.
        """
        task = metadata.get("task", SINGLE_LABEL)
        if task not in TASKS:
            raise ModelError(
                f"The model's task is {task!r}, but this version of Tellapart supports only "
                f"{' and '.join(TASKS)}. Upgrade Tellapart to use this model."
            )
        if "thresholds" not in metadata:
            return cls(task)
        return cls(task, _parse_thresholds(metadata["thresholds"], class_count))


def _parse_thresholds(text: str, class_count: int) -> tuple[float | None, ...]:
    message = f"The model is damaged: 'thresholds' must be a JSON list of {class_count} numbers."
    try:
        thresholds = tuple(None if value is None else float(value) for value in json.loads(text))
    except (TypeError, ValueError) as error:
        raise ModelError(message) from error
    if len(thresholds) != class_count:
        raise ModelError(message)
    return thresholds
