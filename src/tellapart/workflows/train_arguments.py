"""The arguments of a training, and the command line that repeats it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

from tellapart.config.parsing import UserConfig
from tellapart.data.dataset import Dataset
from tellapart.detection.box_provider import BoxProvider
from tellapart.utils.text import format_command, format_portable_path


@dataclass(frozen=True)
class TrainArguments:
    """What the caller asked for, after the checks that need no PyTorch."""

    dataset: Dataset
    run_directory: Path  # Only rank 0's is used.
    user_config: UserConfig
    start_time: float  # When the command started, by `time.monotonic`.
    unlabeled_sources: tuple[Path, ...] = ()  # --unlabelled, as given.
    unlabeled_paths: tuple[Path, ...] = ()  # The image files that those name.
    resume: bool = False
    parent_directory: Path | None = None  # The run to start from.
    weights_path: Path | None = None
    device: str | None = None
    box_provider: BoxProvider | None = None
    box_source: str | os.PathLike[str] | None = None  # --boxes or --detector, as given.


def format_train_command(arguments: TrainArguments) -> str:
    """Return a command that trains the same model, from the same working directory."""
    user_config = arguments.user_config
    words = ["train", *arguments.dataset.spec.to_arguments()]
    words += ["--preset", user_config.preset]
    for name, value in user_config.settings.items():
        words += ["--set", f"{name}={value if isinstance(value, str) else _format_toml(value)}"]
    for path in arguments.unlabeled_sources:
        words += ["--unlabelled", format_portable_path(path)]
    if arguments.box_provider:
        source = arguments.box_source
        words.append("--boxes" if user_config.base_config.crop == "boxes" else "--detector")
        words.append(format_portable_path(source) if source else arguments.box_provider.name)
    if arguments.parent_directory:
        words += ["--from", format_portable_path(arguments.parent_directory)]
    if arguments.weights_path:
        words += ["--weights", format_portable_path(arguments.weights_path)]
    return format_command(*words)


def _format_toml(value: Any) -> str:
    """Format `value` as an inline TOML value."""
    if isinstance(value, Mapping) or is_dataclass(value):
        items = value.items() if isinstance(value, Mapping) else vars(value).items()
        return "{" + ",".join(f"{name}={_format_toml(item)}" for name, item in items) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_toml, value))}]"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)
