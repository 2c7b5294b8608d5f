"""Loading of a dataset: each DATA argument goes to its reader, and the results are merged."""

import logging
import os
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tellapart.data.dataset import SPLITS, Dataset, DataSpec, ImageRecord, format_option
from tellapart.data.labels import find_similar_labels, match_known_labels
from tellapart.data.metadata_groups import (
    add_roboflow_groups,
    add_subdirectory_groups,
    merge_group_names,
)
from tellapart.data.naming import get_split_name, is_unlabeled_name
from tellapart.data.readers.archive import ArchiveReader
from tellapart.data.readers.base import (
    ReadContext,
    Reader,
    SourceContents,
)
from tellapart.data.readers.directory import DirectoryReader
from tellapart.data.readers.table import TableReader
from tellapart.errors import DatasetError
from tellapart.tasks import MULTI_LABEL, SINGLE_LABEL
from tellapart.utils.text import format_count, format_list

logger = logging.getLogger(__name__)

READERS: tuple[Reader, ...] = (DirectoryReader(), ArchiveReader(), TableReader())

PROJECT_LABELS_FILE = "labels.csv"
PROJECT_SETTINGS_FILE = "project.json"

_NULL_SPELLINGS = frozenset({"nan", "null", "n/a", "<na>", "?", "-"})


def load_dataset(data: Path | DataSpec, class_names: Collection[str] = ()) -> Dataset:
    """Call `read_dataset`, and log the notes and warnings of the result."""
    dataset = read_dataset(data, class_names)
    for note in dataset.notes:
        logger.info(note)
    for warning in dataset.warnings:
        logger.warning(warning)
    return dataset


def read_dataset(data: Path | DataSpec, class_names: Collection[str] = ()) -> Dataset:
    """Find the images and labels of `data`, without decoding the images or logging.

    `class_names` are the classes of the model that will be scored on it, if any. They decide
    whether a name is a class, and they set the spelling of labels.
    """
    spec = data if isinstance(data, DataSpec) else DataSpec((data,))
    for path in spec.sources:
        if not path.exists():
            raise DatasetError(f"{path} does not exist.")
    if spec.image_root and not spec.image_root.is_dir():
        raise DatasetError(f"--image-root must be a directory, got {spec.image_root}.")
    context = ReadContext(spec, class_names, is_multi_label=spec.task == MULTI_LABEL)
    for path in filter(Path.is_dir, spec.sources):  # A table may name the images of any of them.
        context.index_directory(path)

    merged = None
    for path in spec.sources:
        contents = _read_source(path, context)
        if merged is None:
            merged = contents
        else:
            _merge_contents(merged, contents, path, context)
        context.earlier_classes = merged.get_class_names()
        context.is_multi_label |= contents.is_multi_label
    if merged is None:
        raise DatasetError("No DATA was given. Give a directory, a label table or an archive.")
    for option, name in spec.get_column_options().items():
        if option not in merged.used_options:
            raise DatasetError(
                f"{format_option(option)} is '{name}', but no table in DATA has that column."
            )
    return _create_dataset(merged, context)


def _read_source(path: Path, context: ReadContext) -> SourceContents:
    if (path / PROJECT_SETTINGS_FILE).is_file() and (path / PROJECT_LABELS_FILE).is_file():
        path /= PROJECT_LABELS_FILE  # The subdirectories of a `ui` project are not classes.
    reader = next(reader for reader in READERS if reader.accepts(path))
    contents = reader.read(path, context)
    _remove_placeholder_labels(contents, context)
    if context.earlier_classes:
        _respell_labels(contents, context.earlier_classes)
    split = _get_source_split(path, context.spec.sources)
    if split and not any(annotation.split for annotation in contents.annotations):
        contents.split_origins[split] = str(path)
        contents.notes.append(f"{path} is the {split} split.")
        for annotation in contents.annotations:
            annotation.split = split
    add_roboflow_groups(contents)
    add_subdirectory_groups(contents, context.spec.group_subdirectories)
    return contents


def _get_source_split(path: Path, sources: tuple[Path, ...]) -> str | None:
    """Return "val" or "test" for an argument so named, if another argument is not held out."""

    def get_held_out_split(source: Path) -> str | None:
        split = get_split_name(source.stem if source.is_file() else source.resolve().name)
        if split is None and source.is_file():
            split = SPLITS.get(source.parent.name.casefold())
        return None if split == "train" else split

    return None if all(map(get_held_out_split, sources)) else get_held_out_split(path)


def _remove_placeholder_labels(contents: SourceContents, context: ReadContext) -> None:
    """Treat a class such as `no_label` as unlabelled, unless it is one of only two classes."""
    class_names = contents.get_class_names()
    placeholders = set(filter(is_unlabeled_name, class_names)).difference(context.model_classes)
    others = {*class_names, *context.earlier_classes, *context.model_classes} - placeholders
    if placeholders and len(others) > 1:
        contents.warnings.append(
            f"The images of {format_list(sorted(placeholders))} count as unlabelled. If that is a "
            "class, rename it."
        )
        for annotation in contents.annotations:
            if annotation.labels and not placeholders.isdisjoint(annotation.labels):
                labels = tuple(label for label in annotation.labels if label not in placeholders)
                annotation.labels = labels or None


def _respell_labels(contents: SourceContents, known_labels: Collection[str]) -> None:
    replacements = match_known_labels(contents.get_class_names(), known_labels)
    if not replacements:
        return
    contents.notes.append(
        f"Matched {format_list(list(replacements))} to classes that differ only in case or spaces."
    )
    for annotation in contents.annotations:
        if annotation.labels:
            labels = {replacements.get(label, label) for label in annotation.labels}
            annotation.labels = tuple(sorted(labels))


def _merge_contents(
    merged: SourceContents, later: SourceContents, path: Path, context: ReadContext
) -> None:
    """Add the images of `later`, whose labels replace those of images that `merged` has."""
    by_key = {context.get_file_key(a.path): a for a in merged.annotations}
    has_labels = bool(context.earlier_classes)
    counts: Counter[str] = Counter()
    for annotation in later.annotations:
        earlier = by_key.get(context.get_file_key(annotation.path))
        if earlier is None:
            merged.annotations.append(annotation)
            counts["adds"] += 1
            continue
        if annotation.labels is not None and annotation.labels != earlier.labels:
            counts["labels" if earlier.labels is None else "changes"] += 1
            earlier.labels = annotation.labels
        # A split that only the argument's name implies does not move a training image.
        is_implied = later.split_origins.get(annotation.split or "") == str(path)
        if annotation.split and not (is_implied and has_labels):
            earlier.split = annotation.split
        earlier.groups += annotation.groups

    merged.is_multi_label |= later.is_multi_label
    merged.split_origins |= later.split_origins
    merged.skipped |= later.skipped
    merged.used_options |= later.used_options
    merged.notes += later.notes
    merged.warnings += later.warnings
    effects = [
        f"{verb} {format_count(counts[verb], noun)}"
        for verb, noun in (("changes", "label"), ("labels", "unlabelled image"), ("adds", "image"))
        if counts[verb]
    ]
    summary = f"{path} {' and '.join(effects) or 'changes no label'}."
    (merged.warnings if counts["changes"] else merged.notes).append(summary)


def _create_dataset(contents: SourceContents, context: ReadContext) -> Dataset:
    train_labels = {
        label
        for annotation in contents.annotations
        if annotation.split in (None, "train")
        for label in annotation.labels or ()
    }
    for spellings in find_similar_labels(train_labels):
        contents.warnings.append(
            f"{format_list(spellings)} differ only in case or spaces and count as separate "
            "classes. Merge them if they are one."
        )
    nulls = sorted(label for label in train_labels if label.casefold() in _NULL_SPELLINGS)
    if nulls:
        contents.warnings.append(
            f"{format_list(nulls)} counts as a class. Leave the label blank if it is missing."
        )
    _respell_labels(contents, context.model_classes or train_labels)

    records: dict[str, list[ImageRecord]] = {"train": [], "val": [], "test": [], "unlabeled": []}
    groups = merge_group_names(contents.annotations)
    unscored_splits = set()
    parse_directory = cache(Path)  # Parsing each whole path would take twice as long.
    for annotation, group in zip(contents.annotations, groups, strict=True):
        labels = annotation.labels
        directory, separator, name = annotation.path.rpartition(os.sep)
        path = parse_directory(directory + separator) / name
        record = ImageRecord(path, labels or (), group, annotation.subdirectory)
        records["unlabeled" if labels is None else annotation.split or "train"].append(record)
        if labels is None and annotation.split in ("val", "test"):
            unscored_splits.add(annotation.split)
    for split in sorted(unscored_splits):
        if not records[split]:
            contents.warnings.append(f"The {split} images have no labels, so they are not scored.")
    return Dataset(
        spec=context.spec,
        root=contents.root,
        splits=contents.split_origins,
        task=MULTI_LABEL if context.is_multi_label else SINGLE_LABEL,
        skipped={Path(path): reason for path, reason in contents.skipped.items()},
        notes=contents.notes,
        warnings=contents.warnings,
        train=records["train"],
        val=records["val"],
        test=records["test"],
        unlabeled=records["unlabeled"],
    )
