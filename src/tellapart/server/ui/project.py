"""A project directory: its lock, its images and classes, and transactional edits to them."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Literal

import filelock

from tellapart.data.loading import PROJECT_LABELS_FILE, PROJECT_SETTINGS_FILE
from tellapart.errors import ConfigError, DatasetError, TellapartError
from tellapart.server.ui.label_table import (
    ImageEntry,
    Labels,
    LabelTableWriter,
    parse_label_cell,
    read_label_table,
)
from tellapart.utils.files import PARTIAL_SUFFIX, write_atomic

CACHE_DIRECTORY = ".cache"
MAX_IMAGE_COUNT = 100_000
MAX_CLASS_COUNT = 1000
MAX_CLASS_NAME_LENGTH = 200

REMOVED: Final = "removed"
ImageState = Labels | Literal["removed"]


class ConflictError(TellapartError):
    """A request was made for a state of the project that no longer holds."""


@dataclass(frozen=True)
class ImageEdit:
    """A compare-and-set of one image's labels, or of its presence in the project."""

    id: str
    before: ImageState
    after: ImageState


@dataclass(frozen=True)
class ClassEdit:
    """A compare-and-set of the class list."""

    before: tuple[str, ...]
    after: tuple[str, ...]


@dataclass(frozen=True)
class ProjectState:
    """An immutable snapshot, which any thread may read. Each saved change increments `revision`."""

    revision: int
    entries: dict[str, ImageEntry]
    classes: tuple[str, ...]
    is_multi_label: bool


def check_class_name(name: str) -> None:
    """Raise ConfigError unless `name` reads back from a label table as itself."""
    if not name or name != name.strip() or len(name) > MAX_CLASS_NAME_LENGTH:
        raise ConfigError(
            f"A class name must have 1 to {MAX_CLASS_NAME_LENGTH} characters and no space at "
            f"either end, got {name[:MAX_CLASS_NAME_LENGTH]!r}."
        )
    has_control_character = any(ord(character) < 32 for character in name)
    if has_control_character or parse_label_cell(name) != (name,) or name.startswith('{"'):
        raise ConfigError(f"A class name cannot be JSON or hold a control character, got {name!r}.")


class Project:
    """The images and labels of one directory. Every change is on disk before its method returns."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._table_path = directory / PROJECT_LABELS_FILE
        self._writer = LabelTableWriter(self._table_path)
        self._lock = threading.Lock()
        self._removed_entries: dict[str, ImageEntry] = {}  # Kept so that a removal can be undone.
        self.is_new = not self._table_path.exists()  # The first change creates the table.
        self._load_state(revision=0)

    def get_image_path(self, entry: ImageEntry) -> Path:
        return self.directory / entry.file

    def apply_edits(self, edits: Sequence[ImageEdit], class_edit: ClassEdit | None = None) -> int:
        """Apply all of the edits or none, and return the new revision.

        Raises:
            ConflictError: If a `before` does not hold, or a deleted class is still in use.
            ConfigError: If an `after` is invalid.
        """
        with self._begin_transaction() as state:
            if class_edit and class_edit.before != state.classes:
                raise ConflictError("The classes were changed elsewhere. Check them, and retry.")
            classes = tuple(dict.fromkeys(class_edit.after)) if class_edit else state.classes
            for name in set(classes).difference(self._known_class_names):
                check_class_name(name)
            entries = dict(state.entries)
            for edit in edits:
                self._apply_image_edit(edit, entries, state.is_multi_label)
            if missing_names := set(_list_class_names(entries.values())).difference(classes):
                raise ConflictError(
                    f"The class '{min(missing_names)}' was changed elsewhere. Check it, and retry."
                )
            return self._save_state(replace(state, entries=entries, classes=classes))

    def add_images(self, new_entries: Iterable[ImageEntry]) -> int:
        """Add images, and return how many of them were already there.

        An image that is already there keeps its labels, or takes the new ones if it has none. It
        takes the new file only if its own is missing.
        """
        with self._begin_transaction() as state:
            entries = dict(state.entries)
            existing_count = 0
            for new_entry in new_entries:
                entry = entries.get(new_entry.id, new_entry)
                if entry is not new_entry:
                    if entry.labels is None:
                        entry = new_entry._replace(file=entry.file)
                    if not self.get_image_path(entry).is_file():
                        entry = entry._replace(file=new_entry.file)
                    existing_count += 1
                entries[entry.id] = entry
            self._save_state(_infer_settings(replace(state, entries=entries)))
            return existing_count

    def set_multi_label(self, is_multi_label: bool) -> None:
        with self._begin_transaction() as state:
            new_state = _infer_settings(replace(state, is_multi_label=is_multi_label))
            if new_state.is_multi_label != is_multi_label:
                raise ConfigError("Some photos have several labels or none. Give each one first.")
            self._save_state(new_state)

    def _apply_image_edit(
        self, edit: ImageEdit, entries: dict[str, ImageEntry], is_multi_label: bool
    ) -> None:
        entry = entries.get(edit.id) or self._removed_entries.get(edit.id)
        expected = _normalize_state(edit.before)
        if entry is None or expected != (entry.labels if edit.id in entries else REMOVED):
            raise ConflictError(
                "A photo was changed in another tab or program, so nothing was saved. The page "
                "now shows its current labels."
            )
        after = _normalize_state(edit.after)
        if isinstance(after, str):
            self._removed_entries[edit.id] = entries.pop(edit.id, entry)
        elif after is None or len(after) == 1 or is_multi_label:
            entries[edit.id] = entry._replace(labels=after)
        else:
            raise ConfigError(f"A single-label project takes one label a photo, got {list(after)}.")

    @contextmanager
    def _begin_transaction(self) -> Iterator[ProjectState]:
        """Hold the lock, and yield the state, reloaded if another program has edited the table."""
        with self._lock:
            if self._stat_table() not in (None, self._table_stat):
                self._load_state(self.state.revision + 1)
            yield self.state

    def _stat_table(self) -> tuple[int, int] | None:
        if not self._table_path.exists():
            return None
        status = self._table_path.stat()
        return status.st_mtime_ns, status.st_size

    def _load_state(self, revision: int) -> None:
        table_stat = self._stat_table()
        rows = read_label_table(self._table_path) if table_stat else []
        entries = {entry.id: entry for entry in rows}
        classes, is_multi_label = _read_settings(self.directory / PROJECT_SETTINGS_FILE)
        self.state = _infer_settings(ProjectState(revision, entries, classes, is_multi_label))
        self._table_stat = table_stat
        self._known_class_names = set(self.state.classes)

    def _save_state(self, state: ProjectState) -> int:
        for count, limit, noun in (
            (len(state.entries), MAX_IMAGE_COUNT, "photos"),
            (len(state.classes), MAX_CLASS_COUNT, "classes"),
        ):
            if count > limit:
                raise DatasetError(f"That makes {count:,} {noun}; a project's limit is {limit:,}.")
        # The table goes first: the settings only add empty classes and an order to it.
        self._writer.write(state.entries.values(), state.is_multi_label)
        self._table_stat = self._stat_table()
        self.state = replace(state, revision=state.revision + 1)
        self._known_class_names.update(state.classes)
        settings = {"classes": state.classes, "multi_label": state.is_multi_label}
        write_atomic(self.directory / PROJECT_SETTINGS_FILE, json.dumps(settings, indent=2) + "\n")
        return self.state.revision


def _normalize_state(state: ImageState) -> ImageState:
    return tuple(sorted(set(state))) if isinstance(state, tuple) else state


def _list_class_names(entries: Iterable[ImageEntry]) -> list[str]:
    return sorted({name for entry in entries for name in entry.labels or ()})


def _infer_settings(state: ProjectState) -> ProjectState:
    """Add the classes that the images use, and become multi-label if an image needs it."""
    entries = state.entries.values()
    needs_multi_label = any(
        entry.labels is not None and len(entry.labels) != 1 for entry in entries
    )
    return replace(
        state,
        classes=tuple(dict.fromkeys([*state.classes, *_list_class_names(entries)])),
        is_multi_label=state.is_multi_label or needs_multi_label,
    )


def _read_settings(path: Path) -> tuple[tuple[str, ...], bool]:
    if not path.exists():
        return (), False
    try:
        settings = json.loads(path.read_bytes())
        return tuple(map(str, settings["classes"])), bool(settings["multi_label"])
    except (ValueError, KeyError, TypeError) as error:
        raise DatasetError(
            f"{path} is not a project's settings file ({error!r}). Move it away; the labels are "
            f"in {PROJECT_LABELS_FILE}."
        ) from error


@contextmanager
def open_project(directory: Path) -> Iterator[Project]:
    """Open or create a project as its only writer. The lock ends with the process."""
    if directory.exists() and not directory.is_dir():
        raise ConfigError(f"project must be a directory, but {directory} is a file.")
    (directory / CACHE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / CACHE_DIRECTORY / "lock", timeout=0).acquire()
    except filelock.Timeout as error:
        raise ConflictError(
            f"{directory} is open in another 'tellapart ui'. Use the address that it printed, or "
            "stop it first."
        ) from error
    with lock:
        for partial_path in directory.glob(f".{'?' * 16}{PARTIAL_SUFFIX}"):  # Left by a kill.
            partial_path.unlink()
        yield Project(directory)
