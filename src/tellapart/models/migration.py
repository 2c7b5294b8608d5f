"""Migration of the weights of run formats 1 and 2."""

from collections.abc import Mapping

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from tellapart.models.calibration import (
    AdaptiveTemperature,
    Calibration,
    OutOfDistributionParams,
    OutOfDistributionScorer,
)
from tellapart.runs.manifest import RunManifest


def migrate_weight_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` under their current names."""
    return {
        name.replace("/head.opinion.", "/head.auxiliary_head."): tensor
        for name, tensor in tensors.items()
    }


def recover_calibration(graph: onnx.GraphProto, manifest: RunManifest) -> Calibration:
    """Read the calibration from the constants of model.onnx, the only place that stored it."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t

    def find_operand(name: str, *input_indices: int) -> str:
        """Follow `input_indices` upstream from the value `name`, past identities and casts."""
        for index in input_indices:
            name = producers[name].input[index]
            while name in producers and producers[name].op_type in ("Identity", "Cast"):
                name = producers[name].input[0]
        return name

    def read_constant(name: str, *input_indices: int) -> Tensor:
        return torch.tensor(numpy_helper.to_array(constants[find_operand(name, *input_indices)]))

    temperature = manifest["temperature"]
    if "unknown" not in producers:  # Format 1.
        return Calibration(temperature, AdaptiveTemperature(temperature), 0.0, None)

    # probabilities = softmax(logits / divisor), with divisor = base, or margin * slope + base.
    divisor = find_operand("probabilities", 0, 1)
    if divisor in constants:
        adaptive = AdaptiveTemperature(float(read_constant(divisor)))
    else:
        adaptive = AdaptiveTemperature(
            base=float(read_constant(divisor, 1)), slope=float(read_constant(divisor, 0, 1))
        )
    # unknown = sigmoid((distance * weight + clip(negative margin, min) * weight) - threshold).
    score = find_operand("unknown", 0, 0)
    params = OutOfDistributionParams(
        distance_weight=float(read_constant(score, 0, 1)),
        margin_weight=float(read_constant(score, 1, 1)),
        min_negative_margin=float(read_constant(score, 1, 0, 1)),
        threshold=float(read_constant("unknown", 0, 1)),
    )
    scorer = OutOfDistributionScorer(
        read_constant("novelty.centre"), read_constant("novelty.whiten"), params
    )
    cropping = manifest["cropping"]
    auxiliary_weight = cropping.get("scene_weight", 0.0) if cropping else 0.0
    return Calibration(temperature, adaptive, auxiliary_weight, scorer)
