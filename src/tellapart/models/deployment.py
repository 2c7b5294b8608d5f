"""The complete inference module that model.onnx holds. docs/runs.md describes its outputs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from tellapart.errors import ModelError
from tellapart.models.calibration import Calibration, PlattScaling
from tellapart.models.classifier import ImageModel
from tellapart.models.cropping import Cropper, project_heatmap
from tellapart.models.onnx_exporters import export_module

_INTERMEDIATE_STRIDES = (4, 8, 16)
_MAX_INTERMEDIATE_CHANNELS = 128  # For each stride.


class DeploymentModel(nn.Module):
    """Maps uint8 RGB images `[N, H, W, 3]` to a dict of outputs.

    Without a `calibration` it returns what one is fitted from: `logits`, `intermediate_features`,
    `embedding` and, if the localizer has an auxiliary head, `auxiliary_logits`.
    """

    def __init__(
        self,
        classifier: ImageModel,
        cropper: Cropper | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.cropper = cropper
        self.calibration = calibration
        # As attributes, these two are submodules, and move with this module between devices.
        self.ood_scorer = calibration.ood_scorer if calibration else None
        self.scaling = calibration.scaling if calibration else None

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        backbone = self.classifier.backbone
        crop = self.cropper(pixels) if self.cropper else None
        with _capture_intermediate_maps(backbone) as intermediate_maps:
            encoding = self.classifier.encode(crop.pixels if crop else pixels)
        logits = self.classifier.head(encoding.features)
        intermediate_features = _pool_intermediate_maps(intermediate_maps, encoding.features)
        auxiliary_logits = crop.auxiliary_logits if crop else None

        calibration = self.calibration
        if calibration is None:
            outputs = {"logits": logits, "intermediate_features": intermediate_features}
            outputs["embedding"] = encoding.features
            if auxiliary_logits is not None:
                outputs["auxiliary_logits"] = auxiliary_logits
            return outputs

        if auxiliary_logits is not None and calibration.auxiliary_weight:
            logits = logits + calibration.auxiliary_weight * auxiliary_logits
        outputs = {"probabilities": calibration.scaling.compute_probabilities(logits)}
        if self.ood_scorer:
            scaled_logits = logits / calibration.temperature
            outputs["unknown"] = self.ood_scorer(
                intermediate_features, scaled_logits, encoding.features
            )
        if _is_feature_map(encoding.feature_maps):
            boxes = crop.expanded_box if crop else None
            if isinstance(self.scaling, PlattScaling):
                heatmap = _compute_class_heatmaps(self.classifier, encoding.feature_maps, boxes)
            else:
                cam = compute_cam(self.classifier, encoding.feature_maps, outputs["probabilities"])
                heatmap = _normalize_heatmaps(cam, boxes)
            outputs["heatmap"] = heatmap
        if crop:
            outputs["box"] = crop.box
        outputs["embedding"] = encoding.features
        return outputs


def _compute_cell_features(classifier: ImageModel, feature_maps: Tensor) -> tuple[Tensor, int, int]:
    """Return the output layer's input for each cell, `[N * h * w, features]`, with h and w."""
    backbone = classifier.backbone
    if not _is_channels_last(backbone):
        feature_maps = feature_maps.permute(0, 2, 3, 1)
    height, width, channel_count = (int(size) for size in feature_maps.shape[1:])
    cells = feature_maps.reshape(-1, channel_count)
    if channel_count != backbone.head_hidden_size:
        cells = _project_cells(backbone, cells, channel_count)
    *hidden_layers, _ = classifier.head.children()
    return nn.Sequential(*hidden_layers).eval()(cells), height, width


def _normalize_heatmaps(cams: Tensor, crop_boxes: Tensor | None) -> Tensor:
    """Scale `[N, h, w]` maps to a peak of 1, over the whole image if they are of crops."""
    if crop_boxes is not None:
        cams = project_heatmap(cams, crop_boxes)
    return cams / (cams.amax((1, 2), keepdim=True) + 1e-6)


def _compute_class_heatmaps(
    classifier: ImageModel, feature_maps: Tensor, crop_boxes: Tensor | None
) -> Tensor:
    """Return every class's activation map, as `[N, classes, h, w]`."""
    cells, height, width = _compute_cell_features(classifier, feature_maps)
    class_count = classifier.output_layer.out_features
    cams = classifier.output_layer(cells).reshape(-1, height * width, class_count).permute(0, 2, 1)
    cams = (cams - cams.mean(2, keepdim=True)).relu().reshape(-1, height, width)
    if crop_boxes is not None:  # Repeat each box for every class.
        repeats = torch.zeros(class_count, 1, device=crop_boxes.device)
        crop_boxes = (crop_boxes[:, None] + repeats).reshape(-1, 4)
    heatmaps = _normalize_heatmaps(cams, crop_boxes)
    return heatmaps.reshape(-1, class_count, *map(int, heatmaps.shape[1:]))


def compute_cam(classifier: ImageModel, feature_maps: Tensor, probabilities: Tensor) -> Tensor:
    """Return the class activation map (CAM) of the likely classes minus that of all classes."""
    cells, height, width = _compute_cell_features(classifier, feature_maps)
    weight = classifier.output_layer.weight
    feature_count = classifier.output_layer.in_features
    # Going through a list makes it a constant in the traced graph.
    negative_mean = torch.tensor((-weight.mean(0)).tolist(), device=weight.device)
    direction = torch.addmm(negative_mean, probabilities, weight).reshape(-1, 1, 1, feature_count)
    cam: Tensor = (cells.reshape(-1, height, width, feature_count) * direction).sum(3).relu()
    return cam


@contextmanager
def _capture_intermediate_maps(backbone: Any) -> Iterator[list[Any]]:
    """Collect the output of the last stage at each stride that timm's `feature_info` names."""
    stages = [stage for stage in getattr(backbone, "feature_info", []) if isinstance(stage, dict)]
    name_by_stride = {stage["reduction"]: stage["module"] for stage in stages}
    modules = {} if _is_channels_last(backbone) else dict(backbone.named_modules())
    outputs: list[Any] = []
    with ExitStack() as hooks:
        for stride in _INTERMEDIATE_STRIDES:
            module = modules.get(name_by_stride.get(stride))
            if module is not None:
                hooks.enter_context(
                    module.register_forward_hook(lambda _, __, output: outputs.append(output))
                )
        yield outputs


def _pool_intermediate_maps(intermediate_maps: list[Any], features: Tensor) -> Tensor:
    """Return the OOD score's features. A backbone without such maps gives its final features."""
    means = [maps.mean((2, 3)) for maps in intermediate_maps if _is_feature_map(maps)]
    if not means:
        return features[:, : len(_INTERMEDIATE_STRIDES) * _MAX_INTERMEDIATE_CHANNELS]
    return torch.cat([mean[:, :_MAX_INTERMEDIATE_CHANNELS] for mean in means], 1)


def _is_feature_map(output: Any) -> bool:
    """Return False for token sequences and for the lists that multi-branch stages return."""
    return isinstance(output, Tensor) and output.ndim == 4


def _is_channels_last(backbone: Any) -> bool:
    return getattr(backbone, "output_fmt", None) == "NHWC"


def _project_cells(backbone: Any, cells: Tensor, channel_count: int) -> Tensor:
    """Apply the layers after the backbone's pooling (as in GhostNet) to each of `[cells, C]`."""
    maps = cells.reshape(-1, channel_count, 1, 1)
    if _is_channels_last(backbone):
        maps = maps.permute(0, 2, 3, 1)
    # VGG has a 7 x 7 convolution where the others pool.
    kernel_size = getattr(getattr(backbone, "pre_logits", None), "input_kernel_size", None)
    if kernel_size:
        maps = maps.repeat(1, 1, kernel_size, kernel_size)
    features: Tensor = backbone.forward_head(maps)
    return features


def serialize_onnx(model: nn.Module, image_size: int, metadata: Mapping[str, str]) -> bytes:
    """Serialize `model` for square images, or raise ModelError with the cause."""
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)
    try:
        with torch.no_grad():
            output_names = list(model.eval()(example[:1]))
            proto = export_module(model, example, "pixels", output_names)
    except Exception as error:  # timm's models and PyTorch's exporters raise many types.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"This model cannot be written as ONNX at size {image_size}: {cause}"
        ) from error
    onnx.helper.set_model_props(proto, dict(metadata))
    content: bytes = proto.SerializeToString()
    return content
