"""The entry point of the Core ML writer: an ML program that Vision loads as an image classifier."""

import contextlib
import io
from pathlib import Path

import coremltools
from coremltools.converters.mil import Builder

from tellapart.export.class_scores import append_class_scores, describe_class_scores
from tellapart.export.coreml.operators import MilTranslator, Variable
from tellapart.export.graph import OnnxGraph
from tellapart.export.quantization.plan import QuantizationPlan

_INPUT_NAME = "image"
_SCORES_NAME = "scores"
_LABEL_NAME = "classLabel"


def write_coreml(graph: OnnxGraph, plan: QuantizationPlan, all_outputs: bool, path: Path) -> None:
    """Write `graph` as the .mlpackage `path`. With `all_outputs`, it keeps every output."""
    labels, metadata = describe_class_scores(graph)
    outputs = {_SCORES_NAME: append_class_scores(graph, mask_multi_label=True)}
    if all_outputs:
        outputs |= {name: name for name in graph.outputs}
    translator = MilTranslator(graph, plan)
    # iOS 16 introduced int8 weights, and iOS 17 int8 activations.
    target = coremltools.target.iOS17 if plan.int8_nodes else coremltools.target.iOS16
    shape = (1, 3, graph.image_size, graph.image_size)

    def build_function(image: Variable) -> list[Variable]:
        return translator.translate_graph(image, outputs)

    program = Builder.program([Builder.TensorSpec(shape)], opset_version=target)(build_function)
    pipeline = coremltools.PassPipeline.DEFAULT
    pipeline.remove_passes(["common::fuse_elementwise_to_batchnorm"])  # It fails on float16.
    with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars cannot be turned off.
        model = coremltools.convert(
            program,
            inputs=[coremltools.ImageType(_INPUT_NAME, shape, color_layout="RGB")],
            classifier_config=coremltools.ClassifierConfig(labels, _LABEL_NAME, _SCORES_NAME),
            minimum_deployment_target=target,
            compute_precision=coremltools.precision.FLOAT32,  # Keeps the translator's types.
            pass_pipeline=pipeline,
            skip_model_load=True,
        )
    model.short_description = "Tellapart classifier"
    model.input_description[_INPUT_NAME] = "The whole upright photo, stretched (scaleFill)."
    model.user_defined_metadata.update(metadata)
    model.save(str(path))
