"""Reading and writing a run's weights as safetensors, which runs no pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tellapart.errors import RunError
from tellapart.models.backbones import create_backbone
from tellapart.models.calibration import Calibration
from tellapart.models.classifier import ImageModel, build_classifier, build_head
from tellapart.models.cropping import Cropper
from tellapart.models.deployment import DeploymentModel
from tellapart.models.localizer import (
    LOCALIZER_BACKBONE,
    build_box_localizer,
    build_saliency_localizer,
)
from tellapart.models.migration import migrate_weight_names, recover_calibration
from tellapart.runs.directory import MODEL_FILE, WEIGHTS_FILE, read_finished_manifest
from tellapart.utils.files import write_atomic

LOCALIZER_PREFIX = "locator/"
CALIBRATION_PREFIX = "calibration/"
_AUXILIARY_HEAD_PREFIX = "head.auxiliary_head."


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
    """Write `tensors` atomically, with `metadata` as JSON in the file's header."""
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(contiguous, {"notes": json.dumps(metadata)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and the metadata that `save_tensors` wrote."""
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            metadata = json.loads((file.metadata() or {}).get("notes", "null"))
            return {name: file.get_tensor(name).clone() for name in names}, metadata
    except SafetensorError as error:
        raise RunError(f"{path} is damaged: {error}") from error


def select_prefixed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def save_model_weights(path: Path, model: DeploymentModel) -> None:
    """Write the classifier, with its localizer and calibration if it has them."""
    tensors = model.classifier.state_dict()
    if model.cropper:
        tensors |= model.cropper.localizer.state_dict(prefix=LOCALIZER_PREFIX)
    if model.calibration:
        for name, tensor in model.calibration.to_tensors().items():
            tensors[CALIBRATION_PREFIX + name] = tensor
    save_tensors(path, tensors)


def _load_run_tensors(run_directory: Path) -> dict[str, Tensor]:
    return migrate_weight_names(load_tensors(run_directory / WEIGHTS_FILE)[0])


def load_classifier(run_directory: Path, labels: list[str] | None = None) -> ImageModel:
    """Load a run's classifier, with `labels` as its classes if they are given.

    Classes are matched by name. A new class starts as the mean of the run's classes, so that it is
    neither favored nor ruled out.
    """
    manifest = read_finished_manifest(run_directory)
    labels = labels or manifest["labels"]
    backbone = create_backbone(manifest["recipe"]["model"], pretrained=False)
    model = build_classifier(backbone, manifest["recipe"]["head"], len(labels))
    saved = _load_run_tensors(run_directory)
    tensors = {name: saved[name] for name in model.state_dict()}
    row_by_label = {label: row for row, label in enumerate(manifest["labels"])}
    layer_name = next(name for name, layer in model.named_modules() if layer is model.output_layer)
    for name in (f"{layer_name}.weight", f"{layer_name}.bias"):
        rows = torch.cat([tensors[name], tensors[name].mean(0, keepdim=True)])
        tensors[name] = rows[[row_by_label.get(label, -1) for label in labels]]
    model.load_state_dict(tensors)
    return model


def restore_localizer(tensors: Mapping[str, Tensor], image_size: int) -> ImageModel:
    """Build the localizer whose state dict is `tensors`."""
    backbone = create_backbone(LOCALIZER_BACKBONE, pretrained=False)
    if "head.linear.weight" in tensors:
        localizer = build_box_localizer(backbone, image_size)
    else:
        class_count = len(tensors.get(f"{_AUXILIARY_HEAD_PREFIX}1.bias", ()))
        head = build_head("norm", backbone.num_features, class_count) if class_count else None
        localizer = build_saliency_localizer(backbone, image_size, head)
    localizer.load_state_dict(tensors)
    return localizer


def load_localizer(run_directory: Path, labels: list[str]) -> tuple[ImageModel, int]:
    """Load a run's localizer and its input size. Other `labels` drop its auxiliary head."""
    manifest = read_finished_manifest(run_directory)
    assert manifest["cropping"] is not None
    tensors = select_prefixed(_load_run_tensors(run_directory), LOCALIZER_PREFIX)
    if labels != manifest["labels"]:
        for name in select_prefixed(tensors, _AUXILIARY_HEAD_PREFIX):
            del tensors[_AUXILIARY_HEAD_PREFIX + name]
    image_size = manifest["cropping"]["locator_size"]
    return restore_localizer(tensors, image_size), image_size


def load_deployment_model(run_directory: Path) -> DeploymentModel:
    """Rebuild the module that a run's model.onnx was traced from, in eval mode."""
    manifest = read_finished_manifest(run_directory)
    recipe = manifest["recipe"]
    graph = onnx.load(run_directory / MODEL_FILE).graph
    cropper = None
    if manifest["cropping"]:
        localizer, localizer_size = load_localizer(run_directory, manifest["labels"])
        input_size = graph.input[0].type.tensor_type.shape.dim[1].dim_value
        cropper = Cropper(
            localizer, localizer_size, input_size, recipe["size"], recipe["crop_margin"]
        )
    tensors = select_prefixed(_load_run_tensors(run_directory), CALIBRATION_PREFIX)
    calibration = (
        Calibration.from_tensors(tensors) if tensors else recover_calibration(graph, manifest)
    )
    return DeploymentModel(load_classifier(run_directory), cropper, calibration).eval()
