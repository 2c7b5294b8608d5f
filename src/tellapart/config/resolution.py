"""Adaptation of a preset to the dataset, the hardware and the backbone.

These are pure functions. A setting that the user gave is never adapted. The "auto" settings need
measurements with the model, and are resolved afterwards by `training.auto_settings`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tellapart.config.parsing import UserConfig, apply_settings
from tellapart.config.presets import ADAPTIVE_PRESETS, DEFAULT_PRESET, PRESETS
from tellapart.config.schema import MAX_BATCH_SIZE, TrainConfig
from tellapart.errors import ConfigError

# Under `minutes`, these estimate the number of epochs, which only steers other settings.
_CPU_SAMPLES_PER_MINUTE = 15_000
_GPU_SPEEDUP = 5
_MIN_STEP_COUNT = 500  # With fewer steps, a larger batch costs accuracy.
_MIN_BATCH_SIZE_PER_RANK = 16  # For BatchNorm's statistics.
_MAX_BATCH_SIZE_PER_GPU = 128
_MIN_MIXUP_EPOCHS = 20  # Mixup slows learning, and pays once the images would be memorized.
_MIN_MIXUP_SAMPLES = 10_000
# The teacher makes a step several times slower, and with more images the student overtakes it.
_MAX_DISTILLATION_IMAGES = 1_500
# Up to here a tenth of the images is too few for a score, and the labels are too few to spare.
MAX_FEW_SHOT_IMAGES = 600
_MIN_SEMI_SUPERVISED_EPOCHS = 3
_PRESET_BACKBONE_STAGE_COUNT = 8  # The stem and the seven stages of MobileNetV3-Large.
_INHERITED_FROM_PARENT = ("model", "head", "crop", "crop_margin")


@dataclass(frozen=True)
class DatasetStats:
    """What is known about the training images before they are decoded."""

    image_count: int
    median_image_size: float  # The side of a square with the median area, in pixels.
    unlabeled_count: int = 0
    has_validation_split: bool = False
    is_balanced_single_label: bool = True  # No class is rare enough to be oversampled.


@dataclass(frozen=True)
class Hardware:
    """The processes that train, and their kind of device."""

    world_size: int = 1
    is_gpu: bool = False


@dataclass(frozen=True)
class BackboneSpec:
    """The properties of a timm model that constrain the settings."""

    name: str  # With the tag of its weights.
    fixed_input_size: int | None
    stage_count: int


SINGLE_CPU = Hardware()


def resolve_config(
    user_config: UserConfig, stats: DatasetStats, hardware: Hardware = SINGLE_CPU
) -> TrainConfig:
    """Return the user's settings over their preset, adapted to the dataset and the hardware."""
    preset = user_config.preset
    settings = user_config.settings
    config = PRESETS[preset]
    if preset in ADAPTIVE_PRESETS:
        base_config = user_config.base_config
        speedup = _GPU_SPEEDUP * hardware.world_size if hardware.is_gpu else 1
        unlabeled_count = min(stats.unlabeled_count, base_config.unlabelled_limit)
        stats = replace(stats, unlabeled_count=unlabeled_count)
        config = _adapt_to_dataset(preset, stats, base_config.minutes * speedup)
        if (
            stats.image_count <= MAX_FEW_SHOT_IMAGES
            and preset != "fast"
            and "model" not in settings
        ):
            config = replace(config, stages=(replace(config.stages[0], frozen="auto"),))
        epochs = apply_settings(config, settings).epochs
        if "batch" not in settings:
            config = _scale_batch_size(config, epochs * stats.image_count, hardware)
        is_long = epochs >= _MIN_MIXUP_EPOCHS and epochs * stats.image_count >= _MIN_MIXUP_SAMPLES
        if ADAPTIVE_PRESETS[preset].uses_mixup and is_long:
            config = replace(config, mixup=0.2)
    return _resolve_few_shot_settings(apply_settings(config, settings), preset, stats)


def _resolve_few_shot_settings(
    config: TrainConfig, preset: str, stats: DatasetStats
) -> TrainConfig:
    """Resolve the "auto" settings that depend only on counts and on other settings."""
    is_few_shot = stats.image_count <= MAX_FEW_SHOT_IMAGES
    if config.folds == "auto":
        needs_one_split = config.selects_on_validation or stats.has_validation_split
        is_too_slow = config.minutes or config.crop  # Each fold would train its own localizer.
        fold_count = ADAPTIVE_PRESETS.get(preset, ADAPTIVE_PRESETS[DEFAULT_PRESET]).fold_count
        uses_folds = is_few_shot and config.val_share and not (needs_one_split or is_too_slow)
        config = replace(config, folds=fold_count if uses_folds else 0)
    if config.teachers == "auto":
        config = replace(config, teachers=stats.unlabeled_count > 0)
    if config.refit_head == "auto":
        # The probe knows neither the oversampling of rare classes nor the unlabelled images.
        suits_probe = stats.is_balanced_single_label and not stats.unlabeled_count
        config = replace(config, refit_head=is_few_shot and suits_probe)
    return config


def inherit_architecture(user_config: UserConfig, parent_recipe: Mapping[str, Any]) -> UserConfig:
    """Default the model, head and cropping to those of the run that training starts from."""
    inherited = {name: parent_recipe[name] for name in _INHERITED_FROM_PARENT}
    inherited["folds"] = 0  # It has seen most of the images, which cannot be held out.
    return replace(user_config, settings=inherited | dict(user_config.settings))


def adapt_to_backbone(
    config: TrainConfig, user_config: UserConfig, backbone: BackboneSpec
) -> TrainConfig:
    """Apply the backbone's full name and fixed input size, and scale the frozen depth to it."""
    explicit_names = user_config.settings.keys()
    config = replace(config, model=backbone.name)
    fixed_size = backbone.fixed_input_size
    if fixed_size:
        if {"size", "sizes"} & explicit_names and {config.size, *config.sizes} != {fixed_size}:
            raise ConfigError(f"{config.model} takes only size {fixed_size}. Leave 'size' unset.")
        config = replace(config, size=fixed_size, sizes=(fixed_size,))

    stage_count = backbone.stage_count
    if stage_count < _PRESET_BACKBONE_STAGE_COUNT and not {"frozen", "stages"} & explicit_names:
        stages = tuple(
            replace(stage, frozen=int(stage.frozen) * stage_count // _PRESET_BACKBONE_STAGE_COUNT)
            for stage in config.stages
        )
        config = replace(config, stages=stages)
    max_frozen = max(0 if stage.frozen == "auto" else stage.frozen for stage in config.stages)
    if max_frozen > stage_count:
        raise ConfigError(
            f"Setting 'frozen' cannot be {max_frozen}: {config.model} has {stage_count} stages."
        )
    return config


def _adapt_to_dataset(preset: str, stats: DatasetStats, cpu_minutes: float) -> TrainConfig:
    """Give a small dataset more epochs, and small images a smaller input size."""
    config = PRESETS[preset]
    adaptation = ADAPTIVE_PRESETS[preset]
    if cpu_minutes:
        epochs: float = round(cpu_minutes * _CPU_SAMPLES_PER_MINUTE / stats.image_count)
        epochs = min(max(epochs, 1), 10_000)
    else:
        epochs = max(config.epochs, round(adaptation.min_sample_count / stats.image_count))
        # A few-shot run trains a model for each fold, so each gets a smaller budget.
        if stats.image_count <= MAX_FEW_SHOT_IMAGES and stats.unlabeled_count:
            pool_size = stats.image_count + stats.unlabeled_count
            epochs = round(adaptation.semi_supervised_sample_count / pool_size)
            epochs = max(epochs, _MIN_SEMI_SUPERVISED_EPOCHS)
        elif stats.image_count <= MAX_FEW_SHOT_IMAGES:
            epochs = max(config.epochs, round(adaptation.few_shot_sample_count / stats.image_count))
        epochs = min(epochs, adaptation.max_epochs)
    upscaled_size = 32 * round(adaptation.max_upscaling * stats.median_image_size / 32)
    size = min(config.size, max(upscaled_size, 128))
    max_train_sizes = (max(size - 64, 96), size - 32, size - 32)
    return replace(
        config,
        stages=(replace(config.stages[0], epochs=epochs),),
        size=size,
        sizes=tuple(map(min, config.sizes, max_train_sizes)),
        distil=config.distil if stats.image_count <= _MAX_DISTILLATION_IMAGES else 0,
    )


def _scale_batch_size(config: TrainConfig, sample_count: float, hardware: Hardware) -> TrainConfig:
    """Enlarge the batch for several ranks or a GPU, with square-root learning-rate scaling."""
    per_rank = max(config.batch // hardware.world_size, _MIN_BATCH_SIZE_PER_RANK)
    max_batch_size = min(sample_count / _MIN_STEP_COUNT, MAX_BATCH_SIZE)
    while (
        hardware.is_gpu
        and per_rank < _MAX_BATCH_SIZE_PER_GPU
        and 2 * per_rank * hardware.world_size <= max_batch_size
    ):
        per_rank *= 2
    batch_size = per_rank * hardware.world_size
    factor = (batch_size / config.batch) ** 0.5
    stages = tuple(replace(stage, rate=stage.rate * factor) for stage in config.stages)
    return replace(config, batch=batch_size, stages=stages)
