"""The frozen teachers: large pretrained backbones with Apache-2.0 weights, never saved in a run."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from tellapart.models.classifier import ImageModel
from tellapart.utils.hub import download_hub_file


class TeacherSpec(NamedTuple):
    """A teacher's hub repository, and the input size that balances accuracy against CPU time."""

    repository: str
    image_size: int


DINOV2 = TeacherSpec("facebook/dinov2-small", 168)
CONVNEXT = TeacherSpec("timm/convnext_tiny.fb_in22k", 160)
TEACHERS = (DINOV2, CONVNEXT)

DINOV2_PATCH_SIZE = 14
# From the names in the hub's file to timm's, which avoids a dependency on transformers.
_DINOV2_RENAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention.query": "attn.qkv",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class _TokenPooling(nn.Module):
    """Wraps a ViT, so that its features are the class token and the mean of the patch tokens."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.pretrained_cfg = transformer.pretrained_cfg

    def forward_features(self, inputs: Tensor) -> Tensor:
        tokens: Tensor = self.transformer.forward_features(inputs)
        return tokens

    def forward_head(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)


def download_teacher(spec: TeacherSpec, alternative: str = "") -> Path:
    """Return the teacher's weights file. `alternative` ends the message of a failed download."""
    return download_hub_file(spec.repository, "model.safetensors", alternative)


def _convert_dinov2_weights(saved: dict[str, Tensor], grid_size: int) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in saved.items():
        if ".query." in name:
            parts = (saved[name.replace("query", part)] for part in ("query", "key", "value"))
            tensor = torch.cat(list(parts))
        for hub_name, timm_name in _DINOV2_RENAMES.items():
            name = name.replace(hub_name, timm_name)
        weights[name] = tensor
    weights["pos_embed"] = resample_abs_pos_embed(
        weights["pos_embed"], [grid_size, grid_size], antialias=False
    )
    return weights


def load_teacher(spec: TeacherSpec) -> ImageModel:
    """Load a teacher that maps images of `spec.image_size` pixels to features, in eval mode."""
    weights = load_file(download_teacher(spec))
    is_dinov2 = spec.repository == DINOV2.repository
    with torch.device("meta"):  # Random initialization would take longer than loading.
        if is_dinov2:
            backbone = timm.create_model("vit_small_patch14_dinov2", img_size=spec.image_size)
        else:
            backbone = timm.create_model(spec.repository.removeprefix("timm/"), num_classes=0)
    if is_dinov2:
        weights = _convert_dinov2_weights(weights, spec.image_size // DINOV2_PATCH_SIZE)
    used_weights = {name: weights[name].float() for name in backbone.state_dict()}
    backbone.load_state_dict(used_weights, assign=True)
    return ImageModel(_TokenPooling(backbone) if is_dinov2 else backbone, nn.Identity()).eval()
