"""One score vector that holds a model's decisions, for MediaPipe and Core ML classifiers.

Those runtimes rank the entries of one output, so `unknown` becomes a last class, whose score is
the `unknown` output for a flagged image and otherwise 0. For a single-label model the argmax is
the decision:

- A flagged image's class scores are halved. Its last score is above 0.5, so that wins.
- A class that the thresholds overrule, although it is likelier, has its score negated.

`inference.litert` inverts this encoding.
"""

from collections.abc import Sequence

import numpy as np

from tellapart.export.graph import Array, OnnxGraph
from tellapart.inference.litert import FLAGGED_SCALE, UNKNOWN_LABEL_KEY, UNKNOWN_THRESHOLD
from tellapart.utils.text import escape_control_chars

# The `unknown` flag is a strict comparison, and thresholds are inclusive.
MIN_FLAGGED_SCORE = np.nextafter(np.float32(UNKNOWN_THRESHOLD), np.float32(1))
_UNREACHABLE_THRESHOLD = 2


def choose_unknown_label(labels: Sequence[str]) -> str:
    """Return "unknown", prefixed with underscores until it differs from `labels` in any case."""
    used_labels = {escape_control_chars(label).strip().casefold() for label in labels}
    label = "unknown"
    while label in used_labels:
        label = f"_{label}"
    return label


def describe_class_scores(graph: OnnxGraph) -> tuple[list[str], dict[str, str]]:
    """Return the labels of the scores of `append_class_scores`, and the metadata to store."""
    if "unknown" not in graph.outputs:
        return graph.labels, graph.metadata
    unknown_label = choose_unknown_label(graph.labels)
    return [*graph.labels, unknown_label], graph.metadata | {UNKNOWN_LABEL_KEY: unknown_label}


def append_class_scores(graph: OnnxGraph, mask_multi_label: bool = False) -> str:
    """Append the nodes that compute the scores `[1, C + 1]`, and return their tensor's name.

    A graph without an `unknown` output gives `[1, C]`. With `mask_multi_label`, a multi-label
    model's classes that are below their thresholds score 0.
    """
    rule = graph.decision_rule
    thresholds = rule.resolve_thresholds(len(graph.labels)).clip(max=_UNREACHABLE_THRESHOLD)
    scores = "probabilities"
    if rule.is_multi_label and mask_multi_label:
        scores = graph.add_node("Mul", scores, _add_greater_or_equal(graph, scores, thresholds))
    elif not rule.is_multi_label and (thresholds <= 1).any():
        scores = _negate_overruled_classes(graph, scores, thresholds)
    if "unknown" not in graph.outputs:
        return scores

    unknown = graph.add_node("Reshape", "unknown", np.array([-1, 1], np.int64))
    is_flagged = _add_greater_or_equal(graph, unknown, np.asarray(MIN_FLAGGED_SCORE))
    if not rule.is_multi_label:
        scale = _add_affine(graph, is_flagged, FLAGGED_SCALE - 1, 1)
        scores = graph.add_node("Mul", scores, scale)
    return graph.add_node("Concat", scores, graph.add_node("Mul", unknown, is_flagged), axis=1)


def _negate_overruled_classes(graph: OnnxGraph, probabilities: str, thresholds: Array) -> str:
    """Negate each class below its threshold that outranks the likeliest class that reaches one."""
    is_reached = _add_greater_or_equal(graph, probabilities, thresholds)
    reached_probabilities = graph.add_node("Mul", probabilities, is_reached)
    best_reached = _add_class_maximum(graph, reached_probabilities)
    is_any_reached = _add_class_maximum(graph, is_reached)
    is_likelier = _add_greater_or_equal(graph, probabilities, best_reached)
    is_overruled = graph.add_node("Mul", is_likelier, _add_affine(graph, is_reached, -1, 1))
    is_overruled = graph.add_node("Mul", is_overruled, is_any_reached)
    return graph.add_node("Mul", probabilities, _add_affine(graph, is_overruled, -2, 1))


def _add_greater_or_equal(graph: OnnxGraph, first: str, second: str | Array) -> str:
    """Compute `first >= second` as 0.0 or 1.0, without the boolean tensors that GPUs restrict."""
    floor = graph.add_node("Floor", graph.add_node("Sub", first, second))
    bounds = (np.array(bound, np.float32) for bound in (0, 1))
    return graph.add_node("Clip", graph.add_node("Add", floor, np.array(1, np.float32)), *bounds)


def _add_class_maximum(graph: OnnxGraph, source: str) -> str:
    opset = max(entry.version for entry in graph.source.opset_import if not entry.domain)
    if opset >= 18:  # `axes` became an input.
        return graph.add_node("ReduceMax", source, np.array([1], np.int64))
    return graph.add_node("ReduceMax", source, axes=[1])


def _add_affine(graph: OnnxGraph, source: str, scale: float, shift: float) -> str:
    product = graph.add_node("Mul", source, np.array(scale, np.float32))
    return graph.add_node("Add", product, np.array(shift, np.float32))
