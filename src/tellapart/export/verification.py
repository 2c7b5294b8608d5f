"""Comparison of an exported model with its run on validation images."""

import logging
import math
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tellapart.errors import ExportError
from tellapart.imaging.decoding import Pixels
from tellapart.inference.predictor import Predictor, is_unknown
from tellapart.utils.notebook import render_html_table
from tellapart.utils.text import format_count

logger = logging.getLogger(__name__)

LabelSet = frozenset[int]  # class indices; exactly one for a single-label model

_MAX_SCORE_DROP = 0.01
_Z_SCORE = 1.645  # 95%, one-sided
_MAX_UNKNOWN_RATE_INCREASE = 0.03
_LATENCY_RUN_COUNT = 21
_REMEDIES = {
    "int8": "Try --precision int8-weights, which is as small, or train MobileNetV2.",
    "int8-weights": "Try --precision float.",
    "float": "Use the run's own model.onnx, or train another --model.",
}


@dataclass(frozen=True)
class Exported:
    """An exported model. It can be passed wherever a path is expected.

    Every rate is a fraction.

    Attributes:
        path: The file or directory that was written.
        precision: "float", "int8-weights" or "int8".
        size: Its size in bytes.
        milliseconds: The median latency for one image on one core, without decoding.
        images: The number of images that it was checked on.
        top1: Its top-1 accuracy on those images. None for a multi-label model.
        run_top1: The run's top-1 accuracy on those images. None for a multi-label model.
        micro_f1: Its micro-averaged F1, which for a single-label model equals `top1`.
        run_micro_f1: The run's micro-averaged F1.
        agreement: The fraction of those images that get the same labels as from the run.
        held_out: Whether the run was not trained on those images. If false, as after
            cross-validation, the scores say nothing about new images.
        verified: Whether the exported file itself was run. If false, as for Core ML, the
            measurements are those of an ONNX model with the same graph and weights.

    Example:
        >>> exported = model.export("tflite")
        >>> exported.path.name, exported.agreement
        ('model-int8-weights.tflite', 1.0)
    """

    path: Path
    precision: str
    size: int
    milliseconds: float
    images: int
    top1: float | None
    run_top1: float | None
    micro_f1: float
    run_micro_f1: float
    agreement: float
    held_out: bool
    verified: bool

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _repr_html_(self) -> str:
        return render_html_table("Exported model", (), list(vars(self).items()))


class Decision(NamedTuple):
    """A model's result for one image."""

    labels: LabelSet
    unknown: bool


class Comparison(NamedTuple):
    """One image's true labels, with the decisions of the run and of the export."""

    targets: LabelSet
    run: Decision
    export: Decision


def predict_decision(predictor: Predictor, pixels: Pixels) -> Decision:
    """Run `predictor` on one resized image."""
    outputs = predictor.run_model(pixels)
    mask = predictor.decision_rule.predict_mask(outputs["probabilities"])
    labels = frozenset(np.flatnonzero(mask).tolist())
    return Decision(labels, bool(is_unknown(outputs)))


def compute_image_scores(
    targets: Sequence[LabelSet], predictions: Sequence[LabelSet]
) -> npt.NDArray[np.float64]:
    """Return one score per image, whose mean is the micro F1 and whose spread gives its error.

    This is the delta-method linearization of the ratio. With one label per image, micro F1 is
    top-1 accuracy, and each score is 1 for a correct image and 0 for a wrong one.
    """
    pairs = list(zip(targets, predictions, strict=True))
    numerators = np.array([2 * len(target & predicted) for target, predicted in pairs])
    denominators = np.array([len(target) + len(predicted) for target, predicted in pairs])
    if not denominators.any():
        return np.ones(len(pairs))
    micro_f1 = numerators.sum() / denominators.sum()
    residuals = numerators - micro_f1 * denominators
    scores: npt.NDArray[np.float64] = micro_f1 + residuals / denominators.mean()
    return scores


def is_significant_drop(score_drops: Sequence[float]) -> bool:
    """Test whether the mean of the per-image `score_drops` exceeds one point (a paired z-test)."""
    standard_error = np.std(score_drops) / math.sqrt(len(score_drops))
    return bool(np.mean(score_drops) - _Z_SCORE * standard_error > _MAX_SCORE_DROP)


def check_export_accuracy(comparisons: Sequence[Comparison], precision: str) -> tuple[float, float]:
    """Return the micro F1 of the run and the export, or raise ExportError on a significant drop."""
    targets = [comparison.targets for comparison in comparisons]
    run_scores = compute_image_scores(targets, [c.run.labels for c in comparisons])
    export_scores = compute_image_scores(targets, [c.export.labels for c in comparisons])
    run_score = round(float(run_scores.mean()), 12)
    export_score = round(float(export_scores.mean()), 12)
    summary = (
        f"scores {export_score:.1%} on {format_count(len(comparisons), 'photo')}, "
        f"and the run {run_score:.1%}"
    )
    remedy = _REMEDIES[precision]
    if is_significant_drop((run_scores - export_scores).tolist()):
        raise ExportError(f"The {precision} export was not kept: it {summary}. {remedy}")
    if run_score - export_score > _MAX_SCORE_DROP + 1e-9:
        logger.warning(
            f"The export {summary}. The difference is not statistically significant on so few "
            "photos: evaluate it on more."
        )
    unknown_increase = statistics.fmean(c.export.unknown - c.run.unknown for c in comparisons)
    if unknown_increase > _MAX_UNKNOWN_RATE_INCREASE:
        logger.warning(
            f"The export flags {unknown_increase:.0%} more of the photos as unknown "
            f"than the run. {remedy}"
        )
    return run_score, export_score


def measure_latency(predictor: Predictor, pixels: Pixels) -> float:
    """Return the median time in milliseconds that `predictor` takes for one resized image."""
    durations = []
    for _ in range(_LATENCY_RUN_COUNT):
        start_time = time.perf_counter()
        predictor.run_model(pixels)
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)
