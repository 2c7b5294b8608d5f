"""Resolution of the "auto" settings, from the training images and the untrained model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import cycle, tee
from typing import Any

import numpy as np

from tellapart.backends.base import Backend
from tellapart.config.schema import (
    DEFAULT_FROZEN_STAGES,
    DEFAULT_MODEL,
    DEFAULT_MUON_RATE,
    StageConfig,
    TrainConfig,
)
from tellapart.data.preparation import ImageSubset
from tellapart.training.auto_settings.color import find_color_dependent_classes, is_color_invariant
from tellapart.training.auto_settings.domain_shift import measure_domain_shift
from tellapart.training.auto_settings.mirror_classes import (
    HORIZONTAL,
    VERTICAL,
    find_mirror_classes,
)
from tellapart.training.auto_settings.probe import (
    ClassFeatureSample,
    is_vertical_flip_invariant,
    sample_class_features,
)
from tellapart.training.targets import reduce_to_single_label

# The other images still teach color to the classes that need it. At 0.75 those classes suffer.
RECOLOR_FRACTION = 0.5
_REFERENCE_BATCH_SIZE = 32
# The best learning rate grows with the domain shift. These are both, on birds, cars and seedlings.
_DOMAIN_SHIFTS = (0.1, 0.15, 0.185)
_MUON_RATES = (0.005, 0.01, 0.018)
# Below this shift the pretrained features are good, and a few labels would only distort them.
_MAX_NEAR_DOMAIN_SHIFT = 0.125
_NEAR_DOMAIN_FROZEN_STAGES = 6


def restore_auto_settings(config: TrainConfig, saved: Mapping[str, Any]) -> TrainConfig:
    """Take the "auto" settings from a resumed run, as other hardware could round differently."""
    changes: dict[str, Any] = {}
    dependent_settings = {
        "flip_horizontal": "keep_orientation",
        "flip_vertical": "keep_orientation",
        "recolour": "keep_colour",
    }
    for name, dependent_name in dependent_settings.items():
        if getattr(config, name) == "auto":
            changes |= {name: saved[name], dependent_name: tuple(saved[dependent_name])}
    stages = tuple(
        replace(stage, **{name: saved_stage[name] for name in _list_auto_settings(stage)})
        for stage, saved_stage in zip(config.stages, cycle(saved["stages"]))
    )
    return replace(config, stages=stages, **changes)


def resolve_auto_settings(
    config: TrainConfig, backend: Backend, samples: ImageSubset, is_pretrained: bool = True
) -> TrainConfig:
    """Measure every "auto" setting on `samples`.

    The color and learning-rate thresholds were set with the pretrained default model, so other
    models, and those for which `is_pretrained` is false, get fixed values.
    """
    samples = reduce_to_single_label(samples)
    is_reference_model = is_pretrained and config.model == DEFAULT_MODEL
    for_flips, for_color = tee(sample_class_features(backend, samples, config.seed))
    config = _resolve_flips(config, backend, samples, for_flips)
    if config.recolour == "auto":
        # A cropping model never sees the backgrounds that the measurement would include.
        is_measurable = is_reference_model and not config.crop
        if is_measurable and is_color_invariant(backend, for_color, config.seed):
            dependent_classes = find_color_dependent_classes(backend, samples, config.seed)
            keep_colour = tuple(sorted({*config.keep_colour, *dependent_classes}))
            config = replace(config, recolour=RECOLOR_FRACTION, keep_colour=keep_colour)
        else:
            config = replace(config, recolour=0.0)
    if any(map(_list_auto_settings, config.stages)):
        shift = measure_domain_shift(backend, samples, config.seed) if is_reference_model else None
        stages = tuple(_resolve_stage(stage, shift, config.batch) for stage in config.stages)
        config = replace(config, stages=stages)
    return config


def _list_auto_settings(stage: StageConfig) -> list[str]:
    return [name for name, value in vars(stage).items() if value == "auto"]


def _resolve_stage(stage: StageConfig, domain_shift: float | None, batch_size: int) -> StageConfig:
    """Fine-tune more layers, and faster, the further the images are from the pretraining data."""
    frozen = DEFAULT_FROZEN_STAGES
    rate = DEFAULT_MUON_RATE
    if domain_shift is not None:
        rate = float(np.interp(domain_shift, _DOMAIN_SHIFTS, _MUON_RATES))
        if stage.frozen == "auto" and domain_shift < _MAX_NEAR_DOMAIN_SHIFT:
            frozen = _NEAR_DOMAIN_FROZEN_STAGES
            rate /= 2
    rate = round(rate * math.sqrt(batch_size / _REFERENCE_BATCH_SIZE), 3)
    values: dict[str, Any] = {"frozen": frozen, "muon_rate": rate}
    return replace(stage, **{name: values[name] for name in _list_auto_settings(stage)})


def _resolve_flips(
    config: TrainConfig,
    backend: Backend,
    samples: ImageSubset,
    class_samples: Iterable[ClassFeatureSample],
) -> TrainConfig:
    """Enable each "auto" flip that suits the data, except for the classes that it would confuse."""
    horizontal = bool(config.flip_horizontal)
    vertical = bool(config.flip_vertical)
    flips = [HORIZONTAL] if config.flip_horizontal == "auto" else []
    if config.flip_vertical == "auto":
        vertical = is_vertical_flip_invariant(backend, class_samples)
        flips += [VERTICAL] if vertical else []
    if flips and horizontal and vertical:
        flips.append(HORIZONTAL + VERTICAL)  # Together they are a half turn.
    mirror_classes = find_mirror_classes(backend, samples, flips, config.seed)
    unflipped_classes = {*config.keep_orientation, *mirror_classes}
    if len(unflipped_classes) > samples.targets.max():  # Every class.
        horizontal = config.flip_horizontal is True
        vertical = config.flip_vertical is True
        unflipped_classes = set(config.keep_orientation)
    return replace(
        config,
        flip_horizontal=horizontal,
        flip_vertical=vertical,
        keep_orientation=tuple(sorted(unflipped_classes)),
    )
