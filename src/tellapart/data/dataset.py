"""The types that describe a dataset: what to read, and the labelled images that were found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from tellapart.tasks import SINGLE_LABEL, Task
from tellapart.utils.text import format_count, format_portable_path

LAYOUT_HINT = (
    "Put each class's images in a directory of its own, such as photos/maize and photos/wheat, or "
    "give a table of file and label."
)

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class DataSpec:
    """The DATA arguments, and the options that control how they are read."""

    sources: tuple[Path, ...]
    task: Task | Literal["auto"] = "auto"
    file_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    image_root: Path | None = None
    group_subdirectories: bool | Literal["auto"] = "auto"

    def get_column_options(self) -> dict[str, str]:
        """Return the column options that are set, by parameter name."""
        options = {
            "file_column": self.file_column,
            "label_column": self.label_column,
            "group_column": self.group_column,
        }
        return {name: heading for name, heading in options.items() if heading}

    def to_arguments(self, source_option: str | None = None) -> list[str]:
        """Return the equivalent command-line arguments, with no absolute path.

        `source_option`, such as "--data", precedes each source where it is not positional.
        """
        prefix = [source_option] if source_option else []
        arguments = [
            word for path in self.sources for word in (*prefix, format_portable_path(path))
        ]
        if self.task != "auto":
            arguments += ["--task", self.task]
        for name, heading in self.get_column_options().items():
            arguments += [format_option(name), heading]
        if self.image_root:
            arguments += ["--image-root", format_portable_path(self.image_root)]
        return arguments


class ImageRecord(NamedTuple):
    """An image file and its annotation."""

    path: Path
    labels: tuple[str, ...]  # Sorted. Exactly one for a labelled single-label image.
    group: str = ""  # Images with the same non-empty value stay on one side of a split.
    subdirectory: str = ""  # The directory below the class directory that contains the image.

    @property
    def label(self) -> str:
        """The label of a single-label image. Raises ValueError for any other label count."""
        (label,) = self.labels
        return label


@dataclass(frozen=True)
class Dataset:
    """Images by the split that the data gives them. Data with no splits is all `train`."""

    spec: DataSpec
    root: Path  # The directory that reports name images relative to.
    train: list[ImageRecord]
    val: list[ImageRecord]
    test: list[ImageRecord]
    splits: dict[str, str]  # A description of where each explicit split came from.
    task: Task = SINGLE_LABEL
    unlabeled: list[ImageRecord] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # Excluded images, with the reason.
    notes: list[str] = field(default_factory=list)  # How the data was read.
    warnings: list[str] = field(default_factory=list)

    @property
    def source(self) -> Path:
        """The first DATA argument."""
        return self.spec.sources[0]

    @property
    def class_names(self) -> list[str]:
        """The sorted labels of the training images."""
        return sorted({label for record in self.train for label in record.labels})

    @property
    def home(self) -> Path:
        """The directory of the first training image, which for a table may be outside `root`."""
        return self.train[0].path.parent


def format_option(parameter: str) -> str:
    """Return the command-line spelling of a parameter, such as --label-column."""
    return "--" + parameter.replace("_", "-")


def format_relative_name(root: Path, path: Path) -> str:
    """Return `path` relative to `root` for a report, or its last two components if outside it."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ("..",)
    has_drive = bool(parts) and parts[0].endswith(":")  # A Windows path that was read on POSIX.
    return "/".join(path.parts[-2:] if ".." in parts or has_drive else parts)


def format_leak_notice(count: int, split: str) -> str:
    return (
        f"The score leaves out {format_count(count, f'{split} photo')} with a duplicate, "
        "or a photo of "
        "the same group, in training."
    )
