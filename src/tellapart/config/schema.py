"""Every setting of a training run, with its range. docs/settings.md describes them for users."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidatorFunctionWrapHandler, field_validator
from pydantic.dataclasses import dataclass
from pydantic_core import PydanticKnownError

from tellapart.imaging.decoding import Resample

DEFAULT_MODEL = "mobilenetv3_large_100.ra_in1k"
DEFAULT_FROZEN_STAGES = 4
DEFAULT_MUON_RATE = 0.01
MAX_FOLD_COUNT = 20
MAX_BATCH_SIZE = 4096
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Fraction = Annotated[float, Field(ge=0, lt=1)]
LearningRate = Annotated[float, Field(gt=0, le=1)]
ImageSize = Annotated[int, Field(ge=32, le=1024)]
Head = Literal["norm", "plain", "wide"]
Optimizer = Literal["muon", "adamw", "adam", "rmsprop"]
RateSchedule = Literal["linear", "constant", "plateau"]
Parts = Literal["none", "halves", "quarters"]


class _StrictNumbers:
    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_bool_as_number(cls, value: Any, convert: ValidatorFunctionWrapHandler) -> Any:
        """`early_stopping = true` must not come to mean a patience of 1."""
        converted = convert(value)
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise PydanticKnownError("float_type")
        return converted


@dataclass(frozen=True, config=_STRICT)
class StageConfig(_StrictNumbers):
    """A span of training with one optimizer and one frozen depth."""

    epochs: Annotated[float, Field(gt=0, le=10_000)]
    # Leading stages; the stem is the first.
    frozen: Annotated[int, Field(ge=0)] | Literal["auto"] = DEFAULT_FROZEN_STAGES
    optimiser: Optimizer = "muon"
    rate: LearningRate = 1e-3
    # A fraction of each layer's norm. Under Muon, `rate` serves the other layers.
    muon_rate: LearningRate | Literal["auto"] = DEFAULT_MUON_RATE


@dataclass(frozen=True, config=_STRICT)
class TrainConfig(_StrictNumbers):
    """The flat settings, under the names that users write and run.json stores."""

    stages: Annotated[tuple[StageConfig, ...], Field(min_length=1)]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    head: Head = "norm"
    size: ImageSize = 224  # the saved model's input
    sizes: Annotated[tuple[ImageSize, ...], Field(min_length=1)] = (224,)  # Equal steps each.
    resample: Resample = "bilinear"

    val_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # 0 trains on everything.
    val_limit: Annotated[int, Field(ge=0)] = 500  # 0: none
    folds: Annotated[int, Field(ge=0, le=MAX_FOLD_COUNT)] | Literal["auto"] = 0  # 0: one split.
    group_subfolders: bool | Literal["auto"] = "auto"

    batch: Annotated[int, Field(ge=2, le=MAX_BATCH_SIZE)] = 32
    minutes: Annotated[float, Field(ge=0, le=100_000)] = 0.0  # of the whole command; 0: by epochs
    schedule: RateSchedule = "linear"
    plateau_patience: Annotated[int, Field(ge=1)] = 10
    min_rate: Fraction = 1e-6
    early_stopping: Annotated[int, Field(ge=0)] = 0  # 0: never
    keep: Literal["last", "best"] = "last"
    label_smoothing: Fraction = 0.0
    distil: Annotated[float, Field(ge=0, le=1)] = 0.0  # Maximum weight of its loss.
    teachers: bool | Literal["auto"] = False  # Pseudo-label with them.
    unlabelled_limit: Annotated[int, Field(ge=1, le=100_000)] = 2_000
    weight_decay: Fraction = 0.0
    compensate_statistics: bool = False
    refresh_statistics: bool = False
    refit_head: bool | Literal["auto"] = False  # End with a linear probe as the output layer.

    crop: str = ""  # a detector's classes, "auto", "boxes" for the user's own, or "" for none
    crop_confidence: Annotated[float, Field(ge=0.01, le=1)] = 0.1
    crop_pick: Literal["largest", "likeliest"] = "largest"
    crop_min_share: Fraction = 0.005
    crop_margin: Annotated[float, Field(ge=0, le=1)] = 0.1  # of the box, on each side

    mixup: Annotated[float, Field(ge=0, le=10)] = 0.0
    parts: Parts = "none"
    min_area: Annotated[float, Field(gt=0, le=1)] = 1.0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    shear: Annotated[float, Field(ge=0, le=45)] = 0.0  # degrees
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    zoom: Fraction = 0.0
    flip_horizontal: bool | Literal["auto"] = False
    flip_vertical: bool | Literal["auto"] = False
    keep_orientation: tuple[Annotated[int, Field(ge=0)], ...] = ()  # classes that never flip
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # turns of the colour wheel
    saturation: Fraction = 0.0
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    recolour: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = 0.0  # Of the images.
    keep_colour: tuple[Annotated[int, Field(ge=0)], ...] = ()  # classes that are never recoloured
    noise: Annotated[float, Field(ge=0, le=64)] = 0.0  # grey levels

    @property
    def epochs(self) -> float:
        return sum(stage.epochs for stage in self.stages)

    @property
    def selects_on_validation(self) -> bool:
        """Whether the validation score steers the training."""
        return self.keep == "best" or self.early_stopping > 0 or self.schedule == "plateau"
