"""Staging of an exported file or directory, so that a failed export changes nothing."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def stage_artifact(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content moves to `path` if the block succeeds.

    Each file is replaced atomically. Other files in an existing directory are left as they are.
    """
    staging_parent = path if path.is_dir() else path.parent
    staging_parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=staging_parent) as staging_directory:
        staged_path = Path(staging_directory, f"model{path.suffix}")
        yield staged_path
        for staged_file in list_artifact_files(staged_path):
            with staged_file.open("rb+") as file:
                os.fsync(file.fileno())
            destination = path / staged_file.relative_to(staged_path)
            destination.parent.mkdir(parents=True, exist_ok=True)
            staged_file.replace(destination)


def list_artifact_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, and otherwise every file below it."""
    return [file for file in [path, *sorted(path.rglob("*"))] if file.is_file()]
