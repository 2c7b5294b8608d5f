"""The entry point of the TFLite writer. This package needs the `tflite` extra."""

import json

from tellapart.export.class_scores import (
    MIN_FLAGGED_SCORE,
    append_class_scores,
    describe_class_scores,
)
from tellapart.export.graph import OnnxGraph
from tellapart.export.quantization.plan import QuantizationPlan
from tellapart.export.tflite.metadata import append_associated_files, build_metadata
from tellapart.export.tflite.operators import translate_graph
from tellapart.runs.manifest import RUN_FORMAT


def write_tflite(graph: OnnxGraph, plan: QuantizationPlan, all_outputs: bool) -> bytes:
    """Serialize `graph`. Unless `all_outputs`, its one output is that of `append_class_scores`."""
    labels = graph.labels
    metadata = graph.metadata
    outputs = {name: name for name in graph.outputs}
    thresholds = []
    if not all_outputs:
        labels, metadata = describe_class_scores(graph)
        outputs = {"probabilities": append_class_scores(graph)}
        if graph.decision_rule.is_multi_label:
            thresholds = graph.decision_rule.resolve_thresholds(len(graph.labels)).tolist()
            thresholds.append(float(MIN_FLAGGED_SCORE))

    builder = translate_graph(graph, plan, outputs)
    content = builder.serialize(build_metadata(list(outputs), has_thresholds=bool(thresholds)))
    metadata["tellapart_format"] = json.dumps(RUN_FORMAT)
    return append_associated_files(content, labels, metadata, thresholds)
