"""Runtime type checks for the arguments of the public API."""

import os
from pathlib import Path

import numpy as np

from tellapart.errors import ConfigError

PathLike = str | os.PathLike[str]


def _create_type_error(name: str, expected: str, value: object) -> ConfigError:
    return ConfigError(f"'{name}' must be {expected}, got {type(value).__name__}.")


def parse_path(name: str, value: object) -> Path:
    """Convert the parameter `name` to a Path, expanding a leading tilde."""
    text = value.__fspath__() if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise _create_type_error(name, "a path (str or os.PathLike[str])", text)
    if "\0" in text:
        raise ConfigError(f"'{name}' must not contain a NUL character, got {text!r}.")
    return Path(os.path.expanduser(text))


def parse_optional_path(name: str, value: object) -> Path | None:
    """Convert like `parse_path`, but return None for None and for an empty string."""
    if value is None or (isinstance(value, str) and not value):
        return None
    return parse_path(name, value)


def parse_optional_file(name: str, value: object) -> Path | None:
    """Convert like `parse_path`, and require an existing regular file. None is passed through."""
    if value is None:
        return None
    path = parse_path(name, value)
    if not path.is_file():
        raise ConfigError(f"{value} is not a file.")
    return path


def check_booleans(**values: object) -> None:
    """Raise ConfigError for a non-boolean value, such as the truthy string "false"."""
    for name, value in values.items():
        if not isinstance(value, bool | np.bool_):
            raise _create_type_error(name, "a bool", value)


def check_event_arguments(on_event: object, cancel: object) -> None:
    """Raise ConfigError unless `on_event` is callable and `cancel` is an event, or each is None."""
    if on_event is not None and not callable(on_event):
        raise _create_type_error("on_event", "a callable or None", on_event)
    if cancel is not None and not hasattr(cancel, "is_set"):
        raise _create_type_error("cancel", "a threading.Event or None", cancel)


def check_optional_strings(**values: object) -> None:
    """Raise ConfigError for a value that is neither a string nor None."""
    for name, value in values.items():
        if value is not None and not isinstance(value, str):
            raise _create_type_error(name, "a str or None", value)


def parse_rate(name: str, value: object) -> float:
    """Convert the parameter `name` to a float strictly between 0 and 1."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating):
        raise _create_type_error(name, "a number", value)
    if not 0 < value < 1:
        raise ConfigError(f"'{name}' must be strictly between 0 and 1, as 0.95 is, got {value}.")
    return float(value)
