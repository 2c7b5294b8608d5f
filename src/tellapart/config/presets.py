"""The presets."""

from dataclasses import replace
from typing import Any, NamedTuple

from tellapart.config.schema import StageConfig, TrainConfig

_FAST = TrainConfig(
    # The stem and the first four stages hold general features and the largest, slowest maps.
    stages=(StageConfig(epochs=3, frozen=5, optimiser="muon", rate=1e-3, muon_rate="auto"),),
    # Progressive resizing. Random crops enlarge the subject, so inference uses a larger size.
    sizes=(128, 160, 160),
    size=192,
    refresh_statistics=True,
    label_smoothing=0.3,  # beats the usual 0.1 on look-alikes; calibration restores confidence
    weight_decay=0.01,
    min_area=0.65,
    rotation=5,
    flip_horizontal="auto",
    folds="auto",
    teachers="auto",
    refit_head="auto",
    compensate_statistics=True,
    unlabelled_limit=1_000,
)

# For other lighting. No hue, because color is often what tells look-alikes apart.
MILD_COLOR_JITTER: dict[str, Any] = {"saturation": 0.1, "brightness": 0.1, "contrast": 0.1}

_BALANCED = replace(
    _FAST,
    stages=(replace(_FAST.stages[0], epochs=17, frozen=4),),
    sizes=(160, 192, 192),
    size=256,
    min_area=0.4,  # close views teach fine detail, at less cost than large images
    label_smoothing=0.2,
    flip_vertical="auto",
    unlabelled_limit=2_000,
    **MILD_COLOR_JITTER,
    recolour="auto",
    noise=12,  # apps shrink frames without antialiasing. It would cost `fast` a point or two.
)

_BEST = replace(_BALANCED, sizes=(192, 224, 256), size=320, distil=0.85, unlabelled_limit=10_000)

PRESETS = {
    "fast": _FAST,
    "balanced": _BALANCED,
    "best": _BEST,
    # The plant-seedlings tutorial, as published.
    "mixup-v3": TrainConfig(
        stages=(StageConfig(epochs=300, frozen=0, optimiser="adam", rate=3e-4),),
        seed=42,
        head="plain",
        resample="lanczos",
        val_share=0.2,
        val_limit=0,
        batch=16,
        schedule="plateau",
        keep="best",
        mixup=0.2,
        rotation=20,
        shift=0.2,
        flip_horizontal=True,
    ),
    # The Stanford Cars tutorial. It gives no sizes or strengths, so these are moderate ones.
    "staged-v2": TrainConfig(
        # Its Keras layers 75 and 30 lie nearest to the ends of stages 4 and 2.
        stages=(
            StageConfig(epochs=50, frozen=5, optimiser="adam", rate=2e-4),
            StageConfig(epochs=10, frozen=3, optimiser="rmsprop", rate=2e-5),
        ),
        model="mobilenetv2_100.ra_in1k",
        head="wide",
        schedule="constant",
        parts="halves",
        shear=10,
        zoom=0.15,
        shift=0.1,
        flip_horizontal=True,
        hue=0.05,
        saturation=0.2,
        brightness=0.2,
        contrast=0.2,
    ),
}
DEFAULT_PRESET = "balanced"


class PresetAdaptation(NamedTuple):
    """How `config.resolution` adapts a preset to a dataset."""

    min_sample_count: int  # Augmented images to train on, however small the dataset is.
    max_epochs: int
    max_upscaling: float  # Of small images. It helps a network that halves its input five times.
    uses_mixup: bool
    fold_count: int  # For a few-shot dataset.
    few_shot_sample_count: int  # For each model of a few-shot dataset.
    semi_supervised_sample_count: int  # Likewise, when it also has unlabelled images.


ADAPTIVE_PRESETS = {
    "fast": PresetAdaptation(6_000, 40, 1.3, False, 3, 2_400, 3_000),
    "balanced": PresetAdaptation(64_000, 40, 1.7, True, 5, 5_600, 6_000),
    "best": PresetAdaptation(200_000, 50, 2.1, True, 5, 12_000, 24_000),
}
