"""The schema of run.json, and its migration from earlier formats.

The keys are stored on disk, so they keep their spelling. No value holds an absolute path, so a
run directory can be shared.
"""

import re
from typing import Any, Literal, NotRequired, TypedDict, cast

RUN_FORMAT = 3  # Of the run directory, and of the metadata in model.onnx.
REQUIRED_KEYS = frozenset({"finished", "labels", "recipe", "data"})


class PathRecord(TypedDict):
    """A path of the dataset, without the directories above it."""

    name: str
    trail: str  # See `runs.path_hint`.


class ReadingRecord(TypedDict):
    """The DATA arguments, and the options that they were read with."""

    task: Literal["single-label", "multi-label"]
    sources: list[PathRecord]
    image_root: PathRecord | None
    columns: dict[str, str]  # Headings, by the name of the option.


class DataRecord(TypedDict):
    """Where the dataset was, and what was used of it."""

    name: str
    table: str  # The file name of the label table, or "".
    trail: str | None  # See `runs.path_hint`.
    reading: ReadingRecord | None  # None before format 3.
    train_photos: int
    val_photos: int
    unlabelled_photos: int
    per_class: dict[str, int]  # Training images.
    fingerprint: str  # Of the pixels, the labels and the split.
    skipped: dict[str, str]  # The reason, by relative path.


class ParentRecord(TypedDict):
    """How the classes differ from those of the run that training started from."""

    added_classes: list[str]
    removed_classes: list[str]


class BoxSourceRecord(TypedDict):
    """The detector or the box table that supervised the localizer."""

    name: str
    digest: str


class CroppingRecord(TypedDict):
    """The localizer of a cropping model."""

    locator_size: int
    kept_whole: int  # Training images that had no box.
    locator_iou: float | None  # On the validation images; None without ground-truth boxes.
    scene_weight: NotRequired[float]  # The ensemble weight of the auxiliary head.


class OperatingPointRecord(TypedDict):
    """What `calibrate` was asked for. The resulting thresholds are in model.onnx."""

    min_recall: dict[str, float]
    unsupported_classes: list[str]  # Those of `min_recall` that the images did not support.
    unknown_rate: float | None
    commands: list[str]  # One for each calibration since training.


class RunManifest(TypedDict):
    """The content of run.json. The keys that are not required appear when the run finishes."""

    format: int
    finished: bool
    task: str  # "single-label" or "multi-label".
    labels: list[str]
    command: str
    preset: str
    settings: dict[str, Any]  # The settings that the user gave.
    recipe: dict[str, Any]  # Every resolved setting.
    parent: ParentRecord | None
    decoding: dict[str, Any]
    start_weights: str | None  # The SHA-256 digest of --from's or --weights' file.
    boxes_from: BoxSourceRecord | None
    cropping: CroppingRecord | None
    data: DataRecord
    folds: int  # Of the cross-validation that gave the validation scores, or 0.
    parameters: int
    hardware: str
    versions: dict[str, str]
    operating_point: NotRequired[OperatingPointRecord]
    kept_epoch: NotRequired[int]
    temperature: NotRequired[float]


def migrate_manifest(stored: dict[str, Any]) -> RunManifest:
    """Return `stored` with every key of the current format. `format` keeps its stored value."""
    manifest = dict(stored)
    if stored["format"] < 3:
        # Early builds of format 2 also lack the first three groups of keys.
        manifest = {"command": "", "boxes_from": None, "cropping": None} | manifest
        manifest["data"] = {"table": "", "trail": None, "per_class": {}} | stored["data"]
        manifest["data"] |= {"reading": None, "unlabelled_photos": 0}
        manifest["recipe"] = {"crop": "", "crop_margin": 0.1, "recolour": 0.0} | stored["recipe"]
        manifest["recipe"] |= {"keep_orientation": [], "keep_colour": []}
        manifest["settings"] = _recover_explicit_settings(manifest)
        manifest |= {"parent": None, "decoding": {}, "folds": 0, "task": "single-label"}
    return cast(RunManifest, manifest)


def _recover_explicit_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that the user gave to a run of format 1 or 2, which did not list them."""
    recipe = manifest["recipe"]
    names = re.findall(r"--set ['\"]?(\w+)=", manifest["command"])
    if not recipe["flip_horizontal"]:  # Every preset of those formats flips.
        names.append("flip_horizontal")
    values = recipe["stages"][0] | recipe
    values["epochs"] = sum(stage["epochs"] for stage in recipe["stages"])
    return {name: values[name] for name in names if name in values}
