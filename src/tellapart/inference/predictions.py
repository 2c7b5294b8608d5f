"""The result types of a prediction."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from tellapart.inference.predictor import Predictor, is_unknown
from tellapart.inference.uncertainty import compute_uncertainty
from tellapart.utils.notebook import MAX_ROW_COUNT, render_html_table
from tellapart.utils.text import format_count

NO_LABEL_TEXT = "(none)"  # Shown for a multi-label prediction that has no class.


class Guess(NamedTuple):
    """A class and its probability.

    Attributes:
        label: The class name.
        confidence: Its calibrated probability, from 0 to 1.

    Example:
        >>> label, confidence = model.predict("leaf.jpg")[0].top[0]
    """

    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    """The result for one image, or in `error` the reason that it has none.

    Attributes:
        path: The file, as it was given. None for pixels, bytes or a file object.
        label: The predicted class. For a multi-label model, the first of `labels`, or the
            likeliest class if `labels` is empty.
        confidence: The calibrated probability of `label`.
        unknown: Whether the image is out of distribution: unlike the training images. None if
            the model file has no such output.
        top: The leading classes, likeliest first. Classes that reach their thresholds precede
            the others, so the first is always `label`.
        error: Why the image cannot be read. The fields that hold results are then empty.
        explanation: With `explain`, the file that holds the heat map of `label`.
        labels: For a multi-label model, the classes at or over their thresholds, likeliest first.
            None for a single-label model.
        label_confidences: The probability of each of `labels`.
        explanations: For a multi-label model with `explain`, the heat map file of each of `labels`.
        timestamp: For a video frame, its time in seconds.
        uncertainty: From 0 to 1, higher the closer the decision was. See `order`.

    Example:
        >>> result = model.predict("leaf.jpg")[0]
        >>> result.label, round(result.confidence, 2), result.unknown
        ('Charlock', 0.97, False)
    """

    path: str | None
    label: str | None = None
    confidence: float | None = None
    unknown: bool | None = None
    top: tuple[Guess, ...] = ()
    error: str | None = None
    explanation: str | None = None
    labels: tuple[str, ...] | None = None
    label_confidences: tuple[float, ...] = ()
    explanations: tuple[str, ...] = ()
    timestamp: float | None = None
    uncertainty: float | None = field(default=None, repr=False)

    @classmethod
    def from_outputs(cls, predictor: Predictor, outputs: dict[str, Any], top: int) -> Self:
        """Apply the model's decision rule to its `outputs` for one image. `path` is None."""
        probabilities = outputs["probabilities"]
        rule = predictor.decision_rule
        ranking = rule.rank_classes(probabilities)
        guesses = tuple(
            Guess(predictor.labels[index], float(probabilities[index])) for index in ranking[:top]
        )
        prediction = cls(
            path=None,
            label=guesses[0].label,
            confidence=guesses[0].confidence,
            unknown=is_unknown(outputs),
            top=guesses,
            uncertainty=float(compute_uncertainty(probabilities, rule)),
        )
        if not rule.is_multi_label:
            return prediction
        predicted_indices = ranking[: rule.predict_mask(probabilities).sum()]
        return replace(
            prediction,
            labels=tuple(predictor.labels[index] for index in predicted_indices),
            label_confidences=tuple(probabilities[predicted_indices].tolist()),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `predict --format jsonl` prints for this image.

        Example:
            >>> list(model.predict("leaf.jpg")[0].to_dict())
            ['path', 'label', 'confidence', 'unknown', 'top']
        """
        values: dict[str, Any] = {"path": self.path}
        if self.timestamp is not None:
            values["timestamp"] = self.timestamp
        if self.error is not None:
            return values | {"error": self.error}
        if self.labels is not None:
            values["labels"] = list(self.labels)
            values["label_confidences"] = list(self.label_confidences)
        values["label"] = self.label
        values["confidence"] = self.confidence
        values["unknown"] = self.unknown
        values["top"] = [guess._asdict() for guess in self.top]
        if self.explanation:
            values["explanation"] = self.explanation
            if self.labels is not None:
                values["explanations"] = list(self.explanations)
        return values

    def _repr_html_(self) -> str:
        return PredictionList([self])._repr_html_()


def get_predicted_classes(prediction: Prediction) -> tuple[Guess, ...]:
    """Return one class for a single-label model, any number for multi-label, none for an error."""
    if prediction.labels is None:
        return prediction.top[:1]
    return tuple(map(Guess, prediction.labels, prediction.label_confidences))


def describe_source(prediction: Prediction) -> str:
    """Return the path, followed by the timestamp if it is a video's."""
    suffix = "" if prediction.timestamp is None else f" at {prediction.timestamp:.3f} s"
    return (prediction.path or "") + suffix


class PredictionList(list[Prediction]):
    """A list of predictions that a notebook displays as a table."""

    def _repr_html_(self) -> str:
        rows = []
        for index, prediction in enumerate(self[:MAX_ROW_COUNT]):
            guesses = get_predicted_classes(prediction)
            classes = ", ".join(f"{label} ({confidence:.1%})" for label, confidence in guesses)
            note = prediction.error or ("unknown" if prediction.unknown else "")
            source = describe_source(prediction) or f"image {index}"
            rows.append((source, classes or ("" if prediction.error else NO_LABEL_TEXT), note))
        caption = format_count(len(self), "prediction")
        return render_html_table(caption, ("path", "prediction", "note"), rows, len(self))
