"""Pretrained timm models, as functions from pixels to pooled features."""

from pathlib import Path
from typing import Any

import timm
from timm.models import MobileNetV3, group_parameters, load_state_dict
from torch import nn

from tellapart.config.resolution import BackboneSpec
from tellapart.errors import ModelError
from tellapart.utils.hub import download_hub_file, get_revision

# A bare name could come to mean other weights in a later timm.
_PINNED_TAGS = {
    "mobilenetv3_large_100": "ra_in1k",
    "mobilenetv3_small_100": "lamb_in1k",
    "mobilenetv2_100": "ra_in1k",
}
_DEFAULT_GROUP_MATCHER = {
    "stem": r"^stem|^patch_embed|^pos_embed|^cls_token",
    "blocks": r"^(?:stages|dense_stages|transformers)\.(\d+)",
}


def resolve_model_name(name: str) -> str:
    """Return the timm name with the tag of its weights."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if name in _PINNED_TAGS:
        return f"{name}.{_PINNED_TAGS[name]}"
    if not timm.is_model(name):
        raise ModelError(
            f"timm has no model '{name}'. Try {', '.join(_PINNED_TAGS)}, or see timm.list_models()."
        )
    try:
        tag = getattr(timm.get_pretrained_cfg(name), "tag", None)
    except RuntimeError as error:
        raise ModelError(f"timm has no weights '{name}': {error}") from error
    return f"{name.partition('.')[0]}.{tag}" if tag else name


def describe_backbone(name: str) -> BackboneSpec:
    """Return what the settings depend on, without downloading any weights."""
    name = resolve_model_name(name)
    config = timm.get_pretrained_cfg(name)
    stage_count = len(get_stage_parameter_names(create_backbone(name, pretrained=False)))
    fixed_input_size = config.input_size[-1] if config and config.fixed_input_size else None
    return BackboneSpec(name, fixed_input_size, stage_count)


def create_backbone(name: str, weights: Path | None = None, pretrained: bool = True) -> Any:
    """Create the model without its classifier. `weights` replaces the hub's file."""
    if not pretrained:
        model = timm.create_model(name, num_classes=0)
    else:
        given, weights = weights, weights or _download_weights(name)
        try:
            names = set(load_state_dict(str(given))) if given else set()
            overlay = {"file": str(weights), "custom_load": False}
            model = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0)
        except Exception as error:  # each file format has errors of its own
            cause = str(error).partition("\n")[0]
            raise ModelError(f"{weights} does not hold weights for {name}: {cause}") from error
        # Without a classifier timm loads loosely, and would leave unmatched layers random.
        if given and (missing := [key for key, _ in model.named_parameters() if key not in names]):
            raise ModelError(
                f"{weights} does not hold weights for {name} as timm names them: it lacks "
                f"'{missing[0]}'. To go on from a Tellapart run, use --from RUN."
            )
    if isinstance(model, MobileNetV3):
        # The 1280-wide layer after the pooling is specific to ImageNet's classes.
        model.conv_head = model.norm_head = model.act2 = nn.Identity()
        model.head_hidden_size = model.num_features
    return model


def _download_weights(name: str) -> Path:
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    filename = "model.safetensors"
    if not repository:
        raise ModelError(f"timm has no pretrained weights for {name}. Give them with --weights.")
    revision = get_revision(repository)
    url = f"https://huggingface.co/{repository}/resolve/{revision}/{filename}"
    return download_hub_file(
        repository, filename, f"You can also fetch {url} yourself and pass it with --weights FILE."
    )


def get_stage_parameter_names(model: Any) -> list[list[str]]:
    """Return the names of the parameters in the stem and in each stage, in order."""
    try:
        matcher = model.group_matcher(coarse=True)
    except (AttributeError, AssertionError):  # a few families, such as PiT, define no grouping
        matcher = _DEFAULT_GROUP_MATCHER
    groups = group_parameters(model, matcher)
    return [groups[index] for index in sorted(groups)]


def is_known_to_export(name: str) -> bool:
    return name.partition(".")[0] in _PINNED_TAGS
