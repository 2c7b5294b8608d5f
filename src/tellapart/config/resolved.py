"""The resolved configuration: typed parts with no "auto" value left.

`TrainConfig` is the flat form that users write and run.json stores. Training code reads only the
parts defined here, under PyTorch's names.
"""

from dataclasses import dataclass, field
from typing import Literal, Self, TypeVar

from tellapart.config.schema import Head, Optimizer, Parts, RateSchedule, TrainConfig
from tellapart.imaging.decoding import Resample

T = TypeVar("T")


@dataclass(frozen=True)
class ModelConfig:
    """The architecture and the input of the saved classifier."""

    name: str
    head: Head
    image_size: int
    resample: Resample


@dataclass(frozen=True)
class AugmentConfig:
    """Limits of the random augmentations. The defaults change nothing."""

    mixup_alpha: float = 0.0
    parts: Parts = "none"
    min_area: float = 1.0
    rotation: float = 0.0  # Degrees.
    shear: float = 0.0  # Degrees.
    shift: float = 0.0
    zoom: float = 0.0
    flip_horizontal: bool = False
    flip_vertical: bool = False
    unflipped_classes: tuple[int, ...] = ()
    hue: float = 0.0  # Turns of the color wheel.
    saturation: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    recolor_fraction: float = 0.0
    color_preserving_classes: tuple[int, ...] = ()
    noise: float = 0.0  # Standard deviation, in gray levels.


@dataclass(frozen=True)
class TrainingStage:
    """A span of training with one optimizer and one frozen depth."""

    epochs: float
    frozen_stage_count: int = 4
    optimizer: Optimizer = "muon"
    learning_rate: float = 1e-3
    muon_learning_rate: float = 0.01


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimizer settings that all stages share."""

    weight_decay: float = 0.0
    schedule: RateSchedule = "linear"
    plateau_patience: int = 10
    min_learning_rate: float = 1e-6


@dataclass(frozen=True)
class FitConfig:
    """Everything that the training loop reads."""

    stages: tuple[TrainingStage, ...]
    image_sizes: tuple[int, ...]  # Progressive resizing: each gets an equal number of steps.
    batch_size: int = 32
    seed: int = 0
    early_stopping_patience: int = 0  # 0 disables early stopping.
    keep_best_epoch: bool = False
    recompute_batch_norm: bool = False
    refit_output_layer: bool = False
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    @property
    def epochs(self) -> float:
        return sum(stage.epochs for stage in self.stages)


@dataclass(frozen=True)
class CropConfig:
    """How a run crops. `subject` is detector classes, "auto" or "boxes"."""

    subject: str
    margin: float


@dataclass(frozen=True)
class ResolvedConfig:
    """All the parts of one training's configuration."""

    model: ModelConfig
    fit: FitConfig
    crop: CropConfig | None
    label_smoothing: float
    distillation_weight: float
    uses_teachers: bool
    compensates_batch_norm: bool
    time_limit_seconds: float  # 0 means that the epochs set the length.

    @classmethod
    def from_settings(cls, config: TrainConfig) -> Self:
        """Split `config` into parts. Every "auto" setting must already have been measured."""
        stages = tuple(
            TrainingStage(
                epochs=stage.epochs,
                frozen_stage_count=_require_resolved("frozen", stage.frozen),
                optimizer=stage.optimiser,
                learning_rate=stage.rate,
                muon_learning_rate=_require_resolved("muon_rate", stage.muon_rate),
            )
            for stage in config.stages
        )
        fit = FitConfig(
            stages=stages,
            image_sizes=config.sizes,
            batch_size=config.batch,
            seed=config.seed,
            early_stopping_patience=config.early_stopping,
            keep_best_epoch=config.keep == "best",
            recompute_batch_norm=config.refresh_statistics,
            refit_output_layer=_require_resolved("refit_head", config.refit_head),
            optimizer=OptimizerConfig(
                config.weight_decay, config.schedule, config.plateau_patience, config.min_rate
            ),
            augment=_build_augment_config(config),
        )
        return cls(
            model=ModelConfig(config.model, config.head, config.size, config.resample),
            fit=fit,
            crop=CropConfig(config.crop, config.crop_margin) if config.crop else None,
            label_smoothing=config.label_smoothing,
            distillation_weight=config.distil,
            uses_teachers=_require_resolved("teachers", config.teachers),
            compensates_batch_norm=config.compensate_statistics,
            time_limit_seconds=60 * config.minutes,
        )


def _build_augment_config(config: TrainConfig) -> AugmentConfig:
    return AugmentConfig(
        mixup_alpha=config.mixup,
        parts=config.parts,
        min_area=config.min_area,
        rotation=config.rotation,
        shear=config.shear,
        shift=config.shift,
        zoom=config.zoom,
        flip_horizontal=_require_resolved("flip_horizontal", config.flip_horizontal),
        flip_vertical=_require_resolved("flip_vertical", config.flip_vertical),
        unflipped_classes=config.keep_orientation,
        hue=config.hue,
        saturation=config.saturation,
        brightness=config.brightness,
        contrast=config.contrast,
        recolor_fraction=_require_resolved("recolour", config.recolour),
        color_preserving_classes=config.keep_colour,
        noise=config.noise,
    )


def _require_resolved(name: str, value: T | Literal["auto"]) -> T:
    if isinstance(value, str):
        raise ValueError(f"The setting '{name}' must be resolved, got {value!r}.")
    return value
