"""Building a training's manifest, and checking that a resumed run is the same training."""

import hashlib
import json
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from pydantic_core import to_jsonable_python

from tellapart.backends.base import Backend
from tellapart.config.schema import TrainConfig
from tellapart.data.recorded_spec import record_spec
from tellapart.errors import RunError
from tellapart.imaging.decoding import DecodeOptions
from tellapart.runs.directory import WEIGHTS_FILE, read_finished_manifest
from tellapart.runs.manifest import RUN_FORMAT, DataRecord, ParentRecord, RunManifest
from tellapart.runs.path_hint import encode_path_hint
from tellapart.training.targets import count_images_per_class
from tellapart.workflows.train_arguments import TrainArguments, format_train_command
from tellapart.workflows.train_data import SplitData

_RECORDED_PACKAGES = ("tellapart", "torch", "timm", "numba", "numpy", "pillow", "onnx")


def build_manifest(
    arguments: TrainArguments,
    config: TrainConfig,
    split: SplitData,
    decode_options: DecodeOptions,
    backend: Backend,
) -> RunManifest:
    """Return the manifest of an unfinished run, with the types that JSON gives it."""
    data = split.labeled
    parent = arguments.parent_directory
    start_weights = parent / WEIGHTS_FILE if parent else arguments.weights_path
    provider = arguments.box_provider
    settings = dict(arguments.user_config.settings)
    manifest = RunManifest(
        format=RUN_FORMAT,
        finished=False,
        task=arguments.dataset.task,
        labels=data.labels,
        command=format_train_command(arguments),
        preset=arguments.user_config.preset,
        # A setting may be a NumPy scalar or array.
        settings=to_jsonable_python(settings, fallback=lambda value: np.asarray(value).tolist()),
        parent=_describe_parent(parent, data.labels) if parent else None,
        decoding=decode_options.to_dict(),
        recipe=asdict(config),
        start_weights=_hash_file(start_weights) if start_weights else None,
        boxes_from={"name": provider.name, "digest": provider.digest} if provider else None,
        cropping=None,
        data=_describe_data(arguments, split),
        folds=split.fold_count,
        parameters=sum(parameter.numel() for parameter in backend.model.parameters()),
        hardware=backend.describe_hardware(),
        versions={"python": platform.python_version(), "opencv": cv2.__version__}
        | {name: version(name) for name in _RECORDED_PACKAGES},
    )
    return cast(RunManifest, json.loads(json.dumps(manifest)))


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _describe_data(arguments: TrainArguments, split: SplitData) -> DataRecord:
    data = split.labeled
    dataset = arguments.dataset
    class_sizes = count_images_per_class(data.train.targets, len(data.labels)).tolist()
    return DataRecord(
        name=dataset.root.resolve().name,
        table=dataset.source.name if dataset.source.is_file() else "",
        trail=encode_path_hint(dataset.source),
        reading=record_spec(dataset),
        train_photos=len(data.train),
        val_photos=len(data.val),
        unlabelled_photos=len(split.unlabeled or ()),
        per_class=dict(zip(data.labels, class_sizes, strict=True)),
        fingerprint=data.fingerprint,
        skipped=data.skipped,
    )


def _describe_parent(parent_directory: Path, labels: list[str]) -> ParentRecord:
    parent_labels = set(read_finished_manifest(parent_directory)["labels"])
    return ParentRecord(
        added_classes=sorted(set(labels) - parent_labels),
        removed_classes=sorted(parent_labels - set(labels)),
    )


def check_resumable(saved: RunManifest, current: RunManifest, run_directory: Path) -> None:
    """Raise RunError, naming the differences, unless both manifests describe one training."""
    is_older_format = saved["format"] < RUN_FORMAT
    if is_older_format and not saved["finished"]:
        raise RunError(
            f"Cannot resume {run_directory}: an earlier release of Tellapart started it. Finish it "
            "with that release, or train into another --out."
        )
    saved_values = _flatten_comparable_values(saved, is_older_format)
    current_values = _flatten_comparable_values(current, is_older_format)
    differences = [
        f"{name} was {saved_values.get(name)} and is now {value}"
        for name, value in current_values.items()
        if saved_values.get(name) != value
    ]
    if saved["start_weights"] != current["start_weights"]:
        differences.append("the starting weights (--from or --weights) differ")
    saved_boxes, current_boxes = (
        manifest["boxes_from"] and manifest["boxes_from"]["digest"] for manifest in (saved, current)
    )
    if saved_boxes != current_boxes:
        differences.append("the source of the boxes (--detector or --boxes) differs")
    is_same_data = saved["data"]["fingerprint"] == current["data"]["fingerprint"]
    if not (differences or is_same_data or is_older_format):
        differences.append("some photos or their labels have changed")
    if differences:
        raise RunError(
            f"Cannot resume {run_directory}: {'; '.join(differences)}. "
            "Repeat the first command, or train into another --out."
        )


def _flatten_comparable_values(manifest: RunManifest, explicit_only: bool) -> dict[str, Any]:
    """Return the values by display name. Presets change between releases; explicit ones do not."""
    data = manifest["data"]
    values: dict[str, Any] = {
        "the number of photos": data["train_photos"] + data["val_photos"],
        "the number of classes": len(manifest["labels"]),
    }
    if explicit_only:
        return values | {"the preset": manifest["preset"]} | manifest["settings"]
    settings = dict(manifest["recipe"])
    stages = settings.pop("stages")
    values["the number of stages"] = len(stages)
    for stage_number, stage in enumerate(stages, start=1):
        prefix = f"stage {stage_number}'s " if len(stages) > 1 else ""
        settings |= {prefix + name: value for name, value in stage.items()}
    return values | settings
