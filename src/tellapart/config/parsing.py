"""Reading, merging and validating the settings that the user gives."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import TypeAdapter, ValidationError

from tellapart.config.presets import DEFAULT_PRESET, PRESETS
from tellapart.config.schema import StageConfig, TrainConfig
from tellapart.errors import ConfigError

_STAGE_SETTINGS = [setting.name for setting in fields(StageConfig)]
SETTINGS = [setting.name for setting in fields(TrainConfig)] + _STAGE_SETTINGS
_AUTO_SETTINGS = tuple(
    setting.name
    for setting in fields(TrainConfig) + fields(StageConfig)
    if Literal["auto"] in get_args(setting.type)
)


@dataclass(frozen=True)
class UserConfig:
    """A preset and the explicit settings that override it, validated on construction."""

    preset: str = DEFAULT_PRESET
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.preset, str) or self.preset not in PRESETS:
            raise ConfigError(f"Unknown preset '{self.preset}'. Use {', '.join(PRESETS)}.")
        self.check_names(self.settings)
        if self.settings.get("minutes") and "epochs" in self.settings:
            raise ConfigError("Give the length as 'epochs' or as 'minutes', not both.")
        _check_validation_settings(self.base_config)

    @staticmethod
    def check_names(settings: Mapping[str, Any]) -> None:
        for name in settings:
            if name not in SETTINGS:
                matches = difflib.get_close_matches(name, SETTINGS, n=1)
                hint = f"Did you mean '{matches[0]}'?" if matches else f"Use {', '.join(SETTINGS)}."
                raise ConfigError(f"Unknown setting '{name}'. {hint}")

    @classmethod
    def from_sources(
        cls,
        preset: str | None,
        config: Path | None,
        settings: Mapping[str, Any],
        parent: Mapping[str, Any] | None = None,
    ) -> Self:
        """Combine direct arguments, a TOML file and a `parent` manifest, in that priority.

        A value of None counts as not given.
        """
        from_file = _read_toml(config) if config else {}
        file_preset = from_file.pop("preset", None)
        preset = preset or file_preset
        given = {name: value for name, value in settings.items() if value is not None}
        explicit = _merge_settings(from_file, given)
        if parent is None:
            return cls(DEFAULT_PRESET if preset is None else preset, explicit)
        preset = parent["preset"] if preset is None else preset
        return cls(preset, _merge_settings(_select_inherited(parent, preset, explicit), explicit))

    @property
    def base_config(self) -> TrainConfig:
        """The settings prior to any adaptation to the dataset."""
        return apply_settings(PRESETS[self.preset], self.settings)

    def with_boxes(self, given: bool) -> Self:
        """Return this config with `crop` set to "boxes" if a box table is `given`."""
        if self.base_config.crop == ("auto" if given else "boxes"):
            raise ConfigError("Crop to a subject, to 'auto', or to --boxes FILE: one of the three.")
        return replace(self, settings={**self.settings, "crop": "boxes"}) if given else self


def _check_validation_settings(config: TrainConfig) -> None:
    """Refuse settings that need a validation split, together with settings that make none."""
    if config.folds == 1:
        raise ConfigError(
            "Setting 'folds' cannot be 1: it should be 2 or more, or 0 for one split."
        )
    has_folds = config.folds not in (0, "auto")
    if has_folds and config.minutes:
        raise ConfigError("Give 'folds' or 'minutes', not both: a time limit is for one model.")
    if config.selects_on_validation and (has_folds or not config.val_share):
        cause = f"folds={config.folds}" if has_folds else "val_share=0"
        raise ConfigError(
            f'With {cause} there is no validation split, which keep="best", early_stopping and '
            'schedule="plateau" need. Change those settings, or leave this one unset.'
        )


def _merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `overrides` to `base`. A length in `epochs` or `minutes` replaces one in either."""
    sets_length = "epochs" in overrides or overrides.get("minutes")
    replaced = ("epochs", "minutes") if sets_length else ()
    return {name: value for name, value in base.items() if name not in replaced} | dict(overrides)


def _select_inherited(
    parent: Mapping[str, Any], preset: str, explicit: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the parent run's explicit settings, less those that would override `explicit`."""
    # The parent's locator is reused, and its class indices may not be the new run's.
    excluded = {"crop", "keep_colour", "keep_orientation"}
    if preset != parent["preset"]:
        excluded |= {"epochs", "minutes", "stages"}
    if "stages" in explicit:
        excluded |= {"minutes", *_STAGE_SETTINGS}
    if "size" in explicit:
        excluded.add("sizes")
    return {name: value for name, value in parent["settings"].items() if name not in excluded}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from error


def _validate_settings(schema: Any, values: Mapping[str, Any]) -> Any:
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        detail = error.errors()[0]
        # A union's errors name its member too.
        location = [
            p for p in detail["loc"] if p not in ("bool", "constrained-float", "constrained-int")
        ]
        name = ".".join(str(p + 1 if isinstance(p, int) else p) for p in location)
        if detail["type"] == "unexpected_keyword_argument":
            raise ConfigError(f"Unknown setting '{name}'.") from error
        if detail["type"] == "missing":
            raise ConfigError(f"Setting '{name}' is missing.") from error
        reason = detail["msg"].replace("Input should", "it should")
        reason += ", or be 'auto'" if name.endswith(_AUTO_SETTINGS) else ""
        raise ConfigError(f"Setting '{name}' cannot be {detail['input']!r}: {reason}.") from error


def apply_settings(base: TrainConfig, settings: Mapping[str, Any]) -> TrainConfig:
    """Return `base` with `settings` applied, and with the settings that they imply."""
    explicit = {name: value for name, value in settings.items() if name not in _STAGE_SETTINGS}
    stage_settings = {name: value for name, value in settings.items() if name in _STAGE_SETTINGS}
    config: TrainConfig = _validate_settings(TrainConfig, asdict(base) | explicit)
    stages = [
        _validate_settings(StageConfig, asdict(stage) | stage_settings) for stage in config.stages
    ]

    # Settings that follow another one, unless they were given too.
    implied: dict[str, Any] = {"stages": [asdict(stage) for stage in stages]}
    if "epochs" in stage_settings:
        total = stages[0].epochs
        for stage, original in zip(implied["stages"], config.stages, strict=True):
            stage["epochs"] = total * (original.epochs / config.epochs)
        if "plateau_patience" not in explicit and base.schedule == "plateau":
            implied["plateau_patience"] = max(1, round(base.plateau_patience * total / base.epochs))
    if "size" in explicit and "sizes" not in explicit:
        implied["sizes"] = [max(32, round(s * config.size / base.size)) for s in base.sizes]
    crop = config.crop.strip().casefold()
    implied["crop"] = "" if crop == "none" else crop
    if implied["crop"] == "boxes" and "crop_min_share" not in explicit:
        implied["crop_min_share"] = 0  # The user's small boxes are not detection noise.
    if explicit.keys() & {"hue", "saturation"} and "recolour" not in explicit:
        implied["recolour"] = 0
    if "val_share" in explicit and "val_limit" not in explicit:
        implied["val_limit"] = 0
    if "val_share" in explicit and "folds" not in explicit:
        implied["folds"] = 0
    resolved: TrainConfig = _validate_settings(TrainConfig, asdict(config) | implied)
    return resolved
