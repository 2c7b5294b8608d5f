"""Add a directory, an archive, a label table or a batch of uploads to a project."""

import os
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tellapart.data.dataset import ImageRecord
from tellapart.data.loading import read_dataset
from tellapart.data.readers.archive import extract_archive
from tellapart.data.readers.base import NoLabelsError
from tellapart.errors import DatasetError, TellapartError
from tellapart.imaging.decoding import is_image_file, read_header_size
from tellapart.imaging.discovery import iter_images
from tellapart.server.ui.label_table import ImageEntry, Labels, compute_image_id
from tellapart.server.ui.project import MAX_IMAGE_COUNT, ConflictError, Project, check_class_name
from tellapart.server.ui.uploads import create_batch_directory, is_archive
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.text import escape_control_chars, format_command, format_count

_MAX_NOTICE_COUNT = 50
_HASHING_CHUNK_LENGTH = 64  # Files per task of the thread pool.


@dataclass
class ImportStatus:
    """The progress and the outcome of one import, as the page shows them."""

    number: int
    state: Literal["running", "finished", "failed"] = "running"
    completed: int = 0
    total: int = 0
    message: str = ""
    notices: list[str] = field(default_factory=list)
    command: str | None = None

    def add_notice(self, text: str) -> None:
        if len(self.notices) < _MAX_NOTICE_COUNT:
            self.notices.append(escape_control_chars(text))


@dataclass(frozen=True)
class _Candidate:
    path: Path
    labels: Labels = None
    split: str = ""
    group: str = ""


class Importer:
    """Runs one import at a time on a thread, and calls `on_added` after each."""

    def __init__(self, project: Project, on_added: Callable[[], None]) -> None:
        self.status: ImportStatus | None = None
        self._project = project
        self._root = Path(os.path.abspath(project.directory))
        self._on_added = on_added
        self._lock = threading.Lock()

    def start_import(
        self, source: Path, *, is_upload: bool, read_labels: bool = True, label: str | None = None
    ) -> None:
        """Add the images of `source`, all with the class `label` if that is given.

        With `is_upload`, `source` is a batch directory, whose archives and redundant files may be
        deleted. Otherwise nothing in it changes.
        """
        if label is not None and label not in self._project.state.classes:
            check_class_name(label)
        if not source.exists():
            raise DatasetError(f"{source} does not exist.")
        with self._lock:
            if self.status and self.status.state == "running":
                raise ConflictError("Wait until the current photos have been added.")
            self.status = ImportStatus(self.status.number + 1 if self.status else 1)
            arguments = (self.status, Path(os.path.abspath(source)), is_upload, read_labels, label)
            threading.Thread(target=self._run_import, args=arguments, daemon=True).start()

    def _run_import(
        self,
        status: ImportStatus,
        source: Path,
        is_copy: bool,
        read_labels: bool,
        label: str | None,
    ) -> None:
        try:
            if is_copy:
                source = _unpack_batch(source)
            elif source.is_file() and is_archive(source):
                batch_directory = create_batch_directory(self._root)
                shutil.copytree(extract_archive(source), batch_directory, dirs_exist_ok=True)
                source = _unpack_batch(batch_directory)
                is_copy = True
            candidates = _read_labeled_images(source, status) if read_labels and not label else []
            if not candidates:
                paths = iter_images(source) if source.is_dir() else filter(is_image_file, [source])
                candidates = [_Candidate(path, (label,) if label else None) for path in paths]
            self._add_candidates(candidates, status, is_copy)
            status.state = "finished"
        except Exception as error:  # Nothing else would report it.
            is_expected = isinstance(error, TellapartError | OSError)
            status.message = escape_control_chars(str(error) if is_expected else repr(error))
            status.state = "failed"
        self._on_added()

    def _add_candidates(
        self, candidates: list[_Candidate], status: ImportStatus, is_copy: bool
    ) -> None:
        if len(candidates) > MAX_IMAGE_COUNT:
            raise DatasetError(
                f"There are {len(candidates):,} photos; a project's limit is {MAX_IMAGE_COUNT:,}."
            )
        status.total = len(candidates)
        entries = []
        chunks = (
            candidates[start : start + _HASHING_CHUNK_LENGTH]
            for start in range(0, len(candidates), _HASHING_CHUNK_LENGTH)
        )
        for results in map_in_order(lambda chunk: list(map(self._create_entry, chunk)), chunks):
            status.completed += len(results)
            for result in results:
                if isinstance(result, str):
                    status.add_notice(result)
                else:
                    entries.append(result)
        if not entries:
            raise DatasetError("No readable photo was found.")
        existing_count = self._project.add_images(entries)
        current_entries = self._project.state.entries
        conflict_count = 0
        for entry in entries:
            current = current_entries.get(entry.id, entry)
            conflict_count += entry.labels not in (None, current.labels)
            if is_copy and current.file != entry.file:
                self._project.get_image_path(entry).unlink(missing_ok=True)
        labeled_count = sum(entry.labels is not None for entry in entries)
        counts = {
            "came with labels": labeled_count,
            "already in the project, or exact copies": existing_count,
            "of those kept an earlier, different label": conflict_count,
            "skipped": len(candidates) - len(entries),
        }
        details = "".join(f"; {count:,} {text}" for text, count in counts.items() if count)
        status.message = f"Added {format_count(len(entries) - existing_count, 'photo')}{details}."

    def _create_entry(self, candidate: _Candidate) -> ImageEntry | str:
        """Return the candidate's entry, or a notice with the reason that it has none."""
        path = Path(os.path.abspath(candidate.path))
        file = (
            path.relative_to(self._root) if path.is_relative_to(self._root) else path
        ).as_posix()
        if file.encode(errors="replace").decode() != file:
            return f"Skipped {path.name}: its path is not valid Unicode."
        if read_header_size(path) is None:
            return f"Skipped {path.name}: {'not a readable image' if path.exists() else 'missing'}."
        return ImageEntry(
            compute_image_id(path), file, candidate.labels, candidate.split, candidate.group
        )


def _unpack_batch(directory: Path) -> Path:
    """Replace the archives in a batch by their content, and skip directories that only wrap it."""
    for path in list(directory.iterdir()):
        if path.is_file() and is_archive(path):
            try:
                content_directory = extract_archive(path)
            finally:
                path.unlink()
            shutil.copytree(content_directory, path.with_suffix(""), dirs_exist_ok=True)
    children = list(directory.iterdir())
    while len(children) == 1 and children[0].is_dir():
        directory = children[0]
        children = list(directory.iterdir())
    return directory


def _read_labeled_images(source: Path, status: ImportStatus) -> list[_Candidate]:
    """Read `source` with the dataset readers. Return [] if it is only a pile of images."""
    if source.is_file() and is_image_file(source):
        return []
    try:
        dataset = read_dataset(source)
    except DatasetError as error:
        if source.is_file():
            raise
        if not isinstance(error, NoLabelsError):
            status.add_notice(f"No labels were read. {error}")
        return []
    if source.is_dir() and len(dataset.class_names) < 2:
        return []
    status.command = format_command("inspect", source)
    for text in [*dataset.warnings, *dataset.notes]:
        status.add_notice(text)
    for path, reason in dataset.skipped.items():
        status.add_notice(f"Skipped {path.name}: {reason}")
    splits: dict[str, list[ImageRecord]] = {
        "": dataset.train,
        "val": dataset.val,
        "test": dataset.test,
    }
    return [
        _Candidate(record.path, record.labels, split, record.group)
        for split, records in splits.items()
        for record in records
    ] + [_Candidate(record.path, group=record.group) for record in dataset.unlabeled]
