"""The input of every exporter: a run's ONNX model, and its conversion to a quantized graph."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tellapart.export.graph import OnnxGraph
from tellapart.export.graph_passes import simplify_graph
from tellapart.export.onnx_writer import write_onnx
from tellapart.export.quantization.float_fallback import apply_float_fallback
from tellapart.export.quantization.plan import (
    FULL_RANGE,
    SAFE_RANGE,
    QuantizationPlan,
    plan_full_int8,
    plan_int8_weights,
)
from tellapart.imaging.decoding import Pixels
from tellapart.utils.text import format_count

logger = logging.getLogger(__name__)

CALIBRATION_IMAGE_COUNT = {"int8-weights": 32, "int8": 128}
_MIN_FALLBACK_IMAGE_COUNT = 32  # Training images fill up a smaller validation set.


class CalibrationData(Protocol):
    """Loads up to `count` images, already resized to the model's input."""

    def load_training_images(self, count: int) -> list[Pixels]: ...

    def load_validation_images(self, count: int) -> list[Pixels]: ...


@dataclass(frozen=True)
class ExportSource:
    """A run's model, with the options that affect the content of the exported artifact."""

    content: bytes  # the run's model.onnx
    precision: str
    all_outputs: bool
    calibration_data: CalibrationData
    name: str = "Tellapart"  # the title of a web app
    web_runtime: Path | None = None  # None downloads the pinned one

    def build_graph(
        self, output_names: Collection[str] | None = None, max_weight: int = FULL_RANGE
    ) -> tuple[OnnxGraph, QuantizationPlan]:
        """Return the simplified graph and its quantization plan for `precision`.

        Args:
            output_names: The outputs to keep, of those that the model has. None keeps all.
            max_weight: The largest integer weight of a dense convolution that computes in int8.
        """
        graph = OnnxGraph.parse(self.content, output_names)
        simplify_graph(graph)
        if self.precision == "float":
            return graph, QuantizationPlan()

        image_count = CALIBRATION_IMAGE_COUNT[self.precision]
        images = self.calibration_data.load_training_images(image_count)
        logger.info(f"Calibrating on {format_count(len(images), 'photo')}.")
        if self.precision == "int8-weights":
            return graph, plan_int8_weights(graph, images)

        full_plan = plan_full_int8(graph, images, max_weight)
        validation_images = self.calibration_data.load_validation_images(image_count)
        validation_images += images[len(validation_images) : _MIN_FALLBACK_IMAGE_COUNT]
        plan = apply_float_fallback(graph, full_plan, validation_images)
        float_layer_count = len(full_plan.weights) - len(plan.weights)
        if float_layer_count:
            layers = format_count(float_layer_count, "layer")
            logger.info(f"The first {layers} stay float, for accuracy.")
        return graph, plan

    def convert_to_onnx(self) -> bytes:
        """Return an ONNX file with every output. For "float" it is the run's own file."""
        if self.precision == "float":
            return self.content
        return write_onnx(*self.build_graph(max_weight=SAFE_RANGE))
