"""Conversion of the arguments that every function which reads DATA has."""

from collections.abc import Sequence
from typing import cast

from tellapart.data.dataset import DataSpec
from tellapart.errors import ConfigError
from tellapart.tasks import TASKS, Task
from tellapart.utils.arguments import (
    PathLike,
    check_optional_strings,
    parse_optional_path,
    parse_path,
)

Data = PathLike | Sequence[PathLike]


def parse_data_spec(
    data: Data,
    file_column: str | None,
    label_column: str | None,
    group_column: str | None,
    image_root: PathLike | None,
    task: str = "auto",
) -> DataSpec:
    """Check the types of the arguments, and combine them. `data` is one path or a list of them."""
    sources = data if isinstance(data, list | tuple) else [data]
    if not sources:
        raise ConfigError("'data' must have at least one path, got an empty list.")
    check_optional_strings(
        file_column=file_column, label_column=label_column, group_column=group_column
    )
    if task not in ("auto", *TASKS):
        raise ConfigError(f"'task' must be auto, single-label or multi-label, got {task!r}.")
    return DataSpec(
        tuple(parse_path("data", source) for source in sources),
        task=cast(Task, task),
        file_column=file_column,
        label_column=label_column,
        group_column=group_column,
        image_root=parse_optional_path("image_root", image_root),
    )


def parse_optional_data_spec(
    data: Data | None,
    file_column: str | None,
    label_column: str | None,
    group_column: str | None,
    image_root: PathLike | None,
) -> DataSpec | None:
    """Convert like `parse_data_spec`, but return None if `data` is None or an empty string."""
    if data is not None and not (isinstance(data, str) and not data):
        return parse_data_spec(data, file_column, label_column, group_column, image_root)
    if file_column or label_column or group_column or image_root:
        raise ConfigError("The column options and --image-root apply to --data, which is not set.")
    return None
