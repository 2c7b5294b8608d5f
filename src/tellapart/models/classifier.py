"""The image model: input normalization, a timm backbone and a head."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from tellapart.models.backbones import get_stage_parameter_names

_WIDE_HEAD_FEATURES = 1024
_VARIANCE_FLOOR = 0.25  # Of the median variance of the features.


class Encoding(NamedTuple):
    """The backbone's output for a batch."""

    feature_maps: Any  # As timm returns them: usually `[N, C, h, w]`, or tokens.
    features: Tensor  # The head's input: pooled `[N, C]`, or `[N, h, w, C]` without pooling.


class ImageModel(nn.Module):
    """Maps uint8 RGB images `[N, H, W, 3]` to the outputs of `head`.

    `encode` is the only definition of the backbone's forward pass. Training, ONNX export and the
    reference tests of the fused CPU kernels all call it.

    Args:
        global_pool: If false, the head gets whole feature maps, as a localizer needs.
    """

    scale: Tensor
    offset: Tensor

    def __init__(self, backbone: Any, head: nn.Module, global_pool: bool = True) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.global_pool = global_pool
        mean = torch.tensor(backbone.pretrained_cfg["mean"])
        std = torch.tensor(backbone.pretrained_cfg["std"])
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("offset", -mean / std)
        self._frozen_modules: list[nn.Module] = []

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Return `[N, 3, H, W]` floats, scaled as in the backbone's pretraining."""
        # Broadcasting over a last axis of 3 would take a fifth of ONNX Runtime's time.
        scale = self.scale.reshape(1, 3, 1, 1)
        offset = self.offset.reshape(1, 3, 1, 1)
        return pixels.permute(0, 3, 1, 2).float() * scale + offset

    def encode(self, pixels: Tensor, memory_format: torch.memory_format | None = None) -> Encoding:
        """Run the backbone, with its input in `memory_format` if one is given."""
        inputs = self.normalize_pixels(pixels)
        if memory_format is not None:
            inputs = inputs.contiguous(memory_format=memory_format)
        feature_maps = self.backbone.forward_features(inputs)
        if self.global_pool:
            return Encoding(feature_maps, self.backbone.forward_head(feature_maps))
        return Encoding(feature_maps, feature_maps.permute(0, 2, 3, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encode(pixels).features)
        return outputs

    @property
    def output_layer(self) -> nn.Linear:
        """The linear layer that gives a classifier's logits."""
        *_, layer = self.head.children()
        assert isinstance(layer, nn.Linear)
        return layer

    def freeze_stages(self, stage_count: int) -> None:
        """Freeze the parameters and BatchNorm statistics of the first `stage_count` stages."""
        stages = get_stage_parameter_names(self.backbone)[:stage_count]
        frozen_names = {name for stage in stages for name in stage}
        for name, parameter in self.backbone.named_parameters():
            parameter.requires_grad_(name not in frozen_names)
        self._frozen_modules = [
            self.backbone.get_submodule(name.rpartition(".")[0]) for name in frozen_names
        ]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules:
            module.training = False
        return self


class WarmupBatchNorm1d(nn.BatchNorm1d):
    """BatchNorm whose running statistics start as a cumulative average of the batches.

    The usual exponential average would keep part of its initial mean 0 and variance 1 throughout a
    short training. The variances also get a floor, which is stored in `running_var`: a feature that
    is constant on the training images would otherwise magnify quantization noise and new images.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().forward(inputs)
        assert self.momentum is not None
        assert self.num_batches_tracked is not None
        assert self.running_mean is not None
        assert self.running_var is not None
        # The momentum is a tensor, so that a GPU is not synchronized.
        momentum = (1 / self.num_batches_tracked.add_(1)).clamp(min=self.momentum)
        variance, mean = torch.var_mean(inputs.detach(), 0)
        variance_floor = _VARIANCE_FLOOR * variance.quantile(0.5)
        self.running_var.lerp_(variance + variance_floor, momentum)
        self.running_mean.lerp_(mean, momentum)
        batch_variance, batch_mean = torch.var_mean(inputs, 0, correction=0)
        inverse_std = (batch_variance + variance_floor + self.eps).rsqrt()
        return (inputs - batch_mean) * inverse_std * self.weight + self.bias


def build_head(head: str, feature_count: int, class_count: int) -> nn.Sequential:
    """Build a "norm", "plain" or "wide" classification head."""
    layers: list[nn.Module] = []
    if head == "norm":
        layers = [WarmupBatchNorm1d(feature_count)]
    elif head == "wide":
        layers = [nn.Linear(feature_count, _WIDE_HEAD_FEATURES), nn.ReLU(), nn.Dropout(0.5)]
        feature_count = _WIDE_HEAD_FEATURES
    # Zero initialization keeps the first steps from sending noise into the pretrained layers.
    output_layer = nn.Linear(feature_count, class_count)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(*layers, output_layer)


def build_classifier(backbone: Any, head: str, class_count: int) -> ImageModel:
    """Put a new classification head on `backbone`."""
    return ImageModel(backbone, build_head(head, backbone.head_hidden_size, class_count))
