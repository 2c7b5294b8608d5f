"""The protocol that every reader implements, with its input and output types."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tellapart.data.dataset import LAYOUT_HINT, DataSpec
from tellapart.data.readers.masks import remove_masks
from tellapart.data.tables.label_cells import Labels
from tellapart.data.tables.path_resolution import ImageIndex
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import Directory


class NoLabelsError(DatasetError):
    """A directory has images, but nothing that labels them."""

    def __init__(self, directory: Path, detail: str = "") -> None:
        super().__init__(f"{directory} has images but no class folders.{detail} {LAYOUT_HINT}")


@dataclass(slots=True)
class Annotation:
    """What one source says about one image. The path is a string because Path is slow."""

    path: str
    labels: Labels | None  # None if the image is not annotated, and () if it has no class.
    split: str | None = None  # None unless the source states it.
    groups: tuple[str, ...] = ()
    subdirectory: str = ""


@dataclass
class SourceContents:
    """The result of reading one DATA argument."""

    root: Path
    annotations: list[Annotation] = field(default_factory=list)
    is_multi_label: bool = False
    split_origins: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason, by path.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    used_options: set[str] = field(default_factory=set)  # Column options that matched a heading.

    def get_class_names(self) -> set[str]:
        return {label for annotation in self.annotations for label in annotation.labels or ()}


@dataclass
class ReadContext:
    """The options, and the state that the readers of one dataset share."""

    spec: DataSpec
    model_classes: Collection[str] = ()  # The classes of the model that will be scored, if any.
    earlier_classes: Collection[str] = ()  # Those of the preceding DATA arguments.
    is_multi_label: bool = False  # By the options, or by a preceding DATA argument.
    indexes: dict[Path, ImageIndex] = field(default_factory=dict)
    masks: dict[Path, list[str]] = field(default_factory=dict)
    _real_directories: dict[str, str] = field(default_factory=dict)

    def index_directory(self, path: Path, read_headers: bool = True) -> ImageIndex:
        """Return the index of the images under `path`, less masks. Each tree is listed once."""
        if path not in self.indexes:
            root = Directory(path, read_headers)
            self.masks[path] = remove_masks(root, self.model_classes)
            self.indexes[path] = ImageIndex(root)
        return self.indexes[path]

    def get_file_key(self, path: str) -> str:
        """Return a key that is equal for all spellings of an image's directory."""
        directory, _, name = path.replace(os.sep, "/").rpartition("/")
        if directory not in self._real_directories:
            self._real_directories[directory] = os.path.realpath(directory) + os.sep
        return self._real_directories[directory] + name


class Reader(Protocol):
    """Reads one kind of DATA argument. Register an implementation in `loading.READERS`."""

    def accepts(self, path: Path) -> bool:
        """Return whether `path`, which exists, is this reader's kind of source."""

    def read(self, path: Path, context: ReadContext) -> SourceContents:
        """Return the annotations in `path`, or raise DatasetError with the cause and a remedy."""
