"""The run directory: its file names, reading its manifest, choosing it and locking it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from tellapart.errors import RunError, TellapartError
from tellapart.runs.manifest import REQUIRED_KEYS, RUN_FORMAT, RunManifest, migrate_manifest
from tellapart.utils.files import PARTIAL_SUFFIX, write_atomic

MANIFEST_FILE = "run.json"
MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
LAST_WEIGHTS_FILE = "last.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
LOCALIZER_CHECKPOINT_FILE = "locator-checkpoint.safetensors"
FOLDS_CHECKPOINT_FILE = "folds-checkpoint.safetensors"
HISTORY_FILE = "history.csv"
METRICS_FILE = "metrics.json"
TRAINED_ON_FILE = "trained-on.json"
DESCRIPTORS_FILE = "trained-on.safetensors"
REPORT_FILE = "report.html"
PREDICTIONS_FILE = "predictions.csv"
RUN_FILES = (
    MANIFEST_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    LAST_WEIGHTS_FILE,
    CHECKPOINT_FILE,
    LOCALIZER_CHECKPOINT_FILE,
    FOLDS_CHECKPOINT_FILE,
    HISTORY_FILE,
    METRICS_FILE,
    REPORT_FILE,
    PREDICTIONS_FILE,
    TRAINED_ON_FILE,
    DESCRIPTORS_FILE,
)
_LOCK_FILE = ".lock"
DEFAULT_RUNS_DIRECTORY = Path("runs")


def is_run_directory(directory: Path) -> bool:
    return os.path.isfile(directory / MANIFEST_FILE)


def is_run_artifact(path: Path) -> bool:
    """Return whether `path` is one of a run's own files."""
    return is_run_directory(path.parent) and path.name in RUN_FILES


def check_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise RunError(f"{path} is damaged, or was not made by Tellapart.")
    if version > RUN_FORMAT:
        raise RunError(
            f"{path} has format {version}, and this Tellapart reads up to {RUN_FORMAT}. Upgrade it."
        )


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict):
        raise RunError(f"{path} is damaged: it is not a JSON object.")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomic(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_manifest(directory: Path) -> RunManifest:
    if not is_run_directory(directory):
        cause = f"it has no {MANIFEST_FILE}" if directory.exists() else "it does not exist"
        raise RunError(f"{directory} is not a run folder: {cause}.")
    manifest = read_json(directory / MANIFEST_FILE)
    check_format(manifest.get("format"), directory / MANIFEST_FILE)
    missing_keys = REQUIRED_KEYS - manifest.keys()
    if missing_keys:
        raise RunError(f"{directory / MANIFEST_FILE} is damaged: it lacks '{min(missing_keys)}'.")
    return migrate_manifest(manifest)


def read_finished_manifest(directory: Path) -> RunManifest:
    manifest = read_manifest(directory)
    if not manifest["finished"]:
        raise RunError(f"{directory} is unfinished. Repeat its train command with --resume.")
    return manifest


def _get_default_name(data: Path) -> str:
    """Return the name of a data directory or an archive, or of the directory that has a table."""
    archive = re.fullmatch(r"(.+?)(\.zip|\.tgz|\.tar(\.\w+)?)", data.name, re.IGNORECASE)
    if archive and data.is_file():
        return archive[1]
    return (data.parent if data.is_file() else data).resolve().name or "photos"


def find_resumable_run(data: Path) -> Path | None:
    """Return the latest run of `data` under runs/, preferring an unfinished one."""
    name = _get_default_name(data)
    pattern = re.compile(rf"{re.escape(name)}(-\d+)?")
    candidates = []
    for directory in DEFAULT_RUNS_DIRECTORY.glob("*"):
        if not pattern.fullmatch(directory.name):
            continue
        with suppress(TellapartError):  # Not a run, or one that cannot be resumed.
            manifest = read_manifest(directory)
            if manifest["data"]["name"] in (name, ""):
                modified_time = (directory / MANIFEST_FILE).stat().st_mtime
                candidates.append((not manifest["finished"], modified_time, directory))
    return max(candidates)[-1] if candidates else None


@contextmanager
def reserve_default_directory(data: Path, suffix: str = "") -> Iterator[Path]:
    """Create and yield the first free one of runs/NAME, runs/NAME-2 and so on.

    `mkdir` is atomic, so concurrent commands get different directories. A directory that is still
    empty on exit is removed, so that a refused command leaves nothing.
    """
    name = _get_default_name(data) + suffix
    parent_existed = DEFAULT_RUNS_DIRECTORY.exists()
    DEFAULT_RUNS_DIRECTORY.mkdir(exist_ok=True)
    for number in count(1):
        directory = DEFAULT_RUNS_DIRECTORY / (f"{name}-{number}" if number > 1 else name)
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    try:
        yield directory
    finally:
        with suppress(OSError):  # Not empty.
            directory.rmdir()
            if not parent_existed:
                DEFAULT_RUNS_DIRECTORY.rmdir()


def check_empty_directory(directory: Path, option: str = "--out") -> None:
    if directory.exists() and (
        not directory.is_dir() or any(not path.name.startswith(".") for path in directory.iterdir())
    ):
        raise RunError(f"{directory} exists and is not an empty folder. Choose another {option}.")


def check_writable_run(directory: Path, resume: bool) -> None:
    """Refuse a directory where training would overwrite anything."""
    if not is_run_directory(directory):
        check_empty_directory(directory)
    elif not resume:
        advice = "" if read_manifest(directory)["finished"] else ", or finish it with --resume"
        raise RunError(f"{directory} already holds a run. Choose another --out{advice}.")


@contextmanager
def lock_run_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Hold the directory's exclusive lock. The system releases the lock if the process dies."""
    import filelock  # slow to import, and `predict` has no use for it

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE, timeout=0).acquire()
    except filelock.Timeout as error:
        raise RunError(f"Another training is using {directory}.") from error
    with lock:
        check_writable_run(directory, resume)
        for partial_file in directory.glob(f".*{PARTIAL_SUFFIX}"):
            partial_file.unlink()
        yield
