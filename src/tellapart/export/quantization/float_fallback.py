"""Mixed-precision fallback: keep the first layers in float if int8 changes the outputs too much.

Those layers have the fewest channels, so they are the most sensitive. Taking them from the front
keeps the int8 part contiguous for an accelerator.
"""

from collections.abc import Sequence

import numpy as np

from tellapart.export.graph import OnnxGraph
from tellapart.export.onnx_writer import write_onnx
from tellapart.export.quantization.plan import QuantizationPlan
from tellapart.imaging.decoding import Pixels
from tellapart.utils.onnx_runtime import run_onnx_model

_MAX_DIVERGENCE = 0.02  # mean KL divergence, which changes about 2% of fine-grained labels
_BOX_STD = 0.05  # A box edge counts as a normal distribution with this standard deviation.
_MAX_FLOAT_STAGES = 3


def apply_float_fallback(
    graph: OnnxGraph, plan: QuantizationPlan, images: Sequence[Pixels]
) -> QuantizationPlan:
    """Return `plan` with up to three stages in float, chosen by KL divergence on `images`.

    The images should be ones that the model was not trained on. No labels are used.
    """
    expected = run_onnx_model(write_onnx(graph, QuantizationPlan()), images)

    def compute_divergence(candidate: QuantizationPlan) -> float:
        actual = run_onnx_model(write_onnx(graph, candidate), images)
        reference = expected["probabilities"].clip(1e-9)
        approximation = actual["probabilities"].clip(1e-9)
        divergence = (reference * np.log(reference / approximation)).sum(1).mean()
        if graph.decision_rule.is_multi_label:  # Each class is a Bernoulli distribution.
            complement_ratio = (1 - reference).clip(1e-7) / (1 - approximation).clip(1e-7)
            divergence += ((1 - reference) * np.log(complement_ratio)).sum(1).mean()
        if "box" in expected:
            divergence += np.square((actual["box"] - expected["box"]) / _BOX_STD).mean() / 2
        return float(divergence)

    best_plan = plan
    best_divergence = compute_divergence(plan)
    for stage_count in range(1, _MAX_FLOAT_STAGES + 1):
        if best_divergence <= _MAX_DIVERGENCE:
            break
        candidate = _exclude_first_stages(graph, plan, stage_count)
        divergence = compute_divergence(candidate)
        if divergence < best_divergence / 2:
            best_plan = candidate
            best_divergence = divergence
    return best_plan


def _exclude_first_stages(
    graph: OnnxGraph, plan: QuantizationPlan, stage_count: int
) -> QuantizationPlan:
    """Return `plan` without the nodes that follow at most `stage_count` strided convolutions."""
    stages: dict[str, int] = {}
    for node in (node for node in graph.nodes if node in plan.int8_nodes):
        is_strided = node.op == "Conv" and max(node.attributes.get("strides", [1])) > 1
        stages[node.output] = is_strided + max(stages.get(name, 0) for name in node.inputs)
    int8_nodes = {node for node in plan.int8_nodes if stages[node.output] > stage_count}
    weights = {node: value for node, value in plan.weights.items() if node in int8_nodes}
    return QuantizationPlan(weights, int8_nodes, plan.tensor_params)
