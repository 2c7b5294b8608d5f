"""What a dataset would be trained on, found without decoding its images."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tellapart.data.dataset import LAYOUT_HINT, Dataset, ImageRecord
from tellapart.errors import DatasetError
from tellapart.imaging.decoding import describe_decode_error, read_header_size
from tellapart.tasks import Task
from tellapart.utils.notebook import MAX_ROW_COUNT, render_html_table
from tellapart.utils.text import escape_control_chars, format_count, format_list

MAX_CLASSES = 10_000
MAX_IMAGES_FOR_SIGNATURES = 5_000  # Opening every file of a larger dataset is too slow.

_LABELED_SPLITS = ("train", "val", "test")
_UNLABELED_SPLIT = "unlabelled"
_COMMON_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"II*\0", b"MM\0*", b"BM", b"GIF8")


class ImageSummary(NamedTuple):
    """One image of a dataset. An image with no group has its own path as `group`."""

    path: str
    labels: list[str]
    split: str
    group: str


class SkippedImage(NamedTuple):
    """An image that is not used."""

    path: str
    reason: str


@dataclass(frozen=True, repr=False)
class DatasetSummary:
    """What `tellapart.inspect` found.

    Attributes:
        task: "single-label" or "multi-label".
        classes: The sorted names of the classes that have training images.
        images: Each image's path, labels, split ("train", "val", "test" or "unlabelled", before any
            automatic split) and group. Images of one group stay on one side of an automatic split.
        skipped: The path and the reason of each image that is not used.
        warnings: What was ignored, changed or guessed.
        notes: How the data was read, such as which columns were used.

    Example:
        >>> summary = tellapart.inspect("download.zip")
        >>> summary.task, len(summary.images)
        ('single-label', 1200)
    """

    task: Task
    classes: list[str]
    images: list[ImageSummary]
    skipped: list[SkippedImage]
    warnings: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        images = format_count(len(self.images), "image")
        return f"<tellapart.DatasetSummary: {self.task}, {len(self.classes)} classes, {images}>"

    def _repr_html_(self) -> str:
        header, *rows = self._tabulate_classes()
        return render_html_table(" ".join(self._describe_totals()), header, rows[:MAX_ROW_COUNT])

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `tellapart inspect --json` prints."""
        return {
            "task": self.task,
            "classes": self.classes,
            "images": [image._asdict() for image in self.images],
            "skipped": [image._asdict() for image in self.skipped],
            "warnings": self.warnings,
            "notes": self.notes,
        }

    def format_lines(self, max_classes: int = MAX_CLASSES) -> list[str]:
        """Return the summary as lines of text, with a table row for up to `max_classes` classes."""
        header, *rows = self._tabulate_classes()
        table = [
            [escape_control_chars(cell) for cell in row] for row in [header, *rows[:max_classes]]
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = self._describe_totals()
        for name, *counts in table:
            cells = [name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])]
            lines.append("  " + "  ".join(cells))
        if len(rows) > max_classes:
            lines.append(f"  and {len(rows) - max_classes:,} more, which `tellapart inspect` lists")
        return lines

    def _describe_totals(self) -> list[str]:
        counts = Counter(image.split for image in self.images)
        splits = [split for split in (*_LABELED_SPLITS, _UNLABELED_SPLIT) if counts[split]]
        lines = [
            f"Task:     {self.task}, {format_count(len(self.classes), 'class')}",
            f"Images:   {', '.join(f'{counts[split]:,} {split}' for split in splits)}",
        ]
        groups = Counter(image.group for image in self.images if image.group != image.path)
        if groups:
            images = format_count(groups.total(), "image")
            lines.append(f"Groups:   {images} in {format_count(len(groups), 'group')}")
        examples = {image.reason: image.path for image in reversed(self.skipped)}
        for reason, count in Counter(image.reason for image in self.skipped).items():
            text = f"{format_count(count, 'image')}: {reason} (first: {examples[reason]})"
            lines.append(f"Skipped:  {escape_control_chars(text)}")
        return lines

    def _tabulate_classes(self) -> list[list[str]]:
        counts: Counter[tuple[str, str]] = Counter(
            (label, image.split)
            for image in self.images
            if image.split != _UNLABELED_SPLIT
            for label in image.labels or [""]
        )
        present_splits = {split for _, split in counts}
        splits = [split for split in _LABELED_SPLITS if split in present_splits]
        rows = [
            [label or "(no label)", *(f"{counts[label, split]:,}" for split in splits)]
            for label in sorted({label for label, _ in counts})
        ]
        return [["class", *splits], *rows]


def summarize_dataset(dataset: Dataset) -> DatasetSummary:
    """List the images of `dataset`, skipping those that are missing, empty or not images."""
    skipped = [SkippedImage(str(path), reason) for path, reason in dataset.skipped.items()]
    records_by_split = {split: getattr(dataset, split) for split in _LABELED_SPLITS}
    records_by_split[_UNLABELED_SPLIT] = dataset.unlabeled
    check_signatures = sum(map(len, records_by_split.values())) <= MAX_IMAGES_FOR_SIGNATURES
    images = []
    for split, records in records_by_split.items():
        for record in records:
            path = str(record.path)
            reason = _find_file_problem(path, check_signatures)
            if reason:
                skipped.append(SkippedImage(path, reason))
            else:
                images.append(ImageSummary(path, list(record.labels), split, record.group or path))
    classes = sorted({label for i in images if i.split == "train" for label in i.labels})
    return DatasetSummary(dataset.task, classes, images, skipped, dataset.warnings, dataset.notes)


def _find_file_problem(path: str, check_signature: bool) -> str | None:
    """Return why a file is unusable. Damage after its header is found only by decoding it."""
    try:
        if not os.stat(path).st_size:
            return "empty file"
        if not check_signature:
            return None
        with open(path, "rb", buffering=0) as file:
            has_signature = file.read(4).startswith(_COMMON_SIGNATURES)
    except OSError as error:
        return describe_decode_error(error)
    if has_signature or read_header_size(Path(path)):
        return None
    return "not an image in a supported format"


def check_trainable(dataset: Dataset) -> None:
    """Raise DatasetError unless the training images have between 2 and MAX_CLASSES classes."""
    class_names = dataset.class_names
    if not class_names:
        raise DatasetError(f"{dataset.source} has no labelled training images. {LAYOUT_HINT}")
    if len(class_names) == 1:
        raise DatasetError(
            f"{dataset.source} has only one class, '{class_names[0]}', and training needs at least "
            f"two. {_suggest_more_classes(dataset.val + dataset.test, class_names[0])}"
        )
    check_class_count(len(class_names))


def _suggest_more_classes(held_out: list[ImageRecord], class_name: str) -> str:
    others = sorted({label for record in held_out for label in record.labels} - {class_name})
    if not others:
        return LAYOUT_HINT
    return (
        f"Only the held-out images have {format_list(others)}, as in an anomaly detection dataset. "
        "Move some of them into the training split."
    )


def check_class_count(class_count: int) -> None:
    """Raise DatasetError if there are more than MAX_CLASSES classes."""
    if class_count > MAX_CLASSES:
        raise DatasetError(f"There are {class_count:,} classes; the limit is {MAX_CLASSES:,}.")
