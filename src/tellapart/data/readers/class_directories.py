"""Labels from the names of class directories, with or without split directories above them."""

import os
import re
from collections.abc import Collection

import numpy as np

from tellapart.data.dataset import LAYOUT_HINT, SPLITS
from tellapart.data.labels import normalize_label
from tellapart.data.naming import (
    are_container_names,
    differ_only_in_digits,
    get_words,
    is_images_name,
    is_unlabeled_name,
)
from tellapart.data.readers.base import Annotation, NoLabelsError, SourceContents
from tellapart.data.readers.layout import (
    find_images_directory,
    find_splits,
    format_names,
    get_label,
    unwrap_directory,
)
from tellapart.data.readers.masks import load_thumbnail
from tellapart.data.tables.label_cells import split_delimited_cells
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import Directory
from tellapart.utils.text import format_count, format_list

# Numbered directories with one of these words are sources of images, and not classes.
_GROUP_WORDS = frozenset(
    "subject patient person participant user site session video fold batch shard".split()
)
_VERSION_WORDS = frozenset("augmented resized preprocessed processed segmented".split())
_MIN_COPY_CORRELATION = 0.9


def read_class_directories(root: Directory, class_names: Collection[str]) -> SourceContents:
    """Label each image by its class directory. `class_names` are the classes of a model, if any.

    Raises NoLabelsError if there are no class directories, and DatasetError if the layout is
    ambiguous.
    """
    contents = SourceContents(root.path)
    top = unwrap_directory(root, class_names)
    images_directory = find_images_directory(top, class_names)
    if images_directory and images_directory.image_children:
        others = [child for child in top.image_children if child is not images_directory]
        _exclude_directories(others, f"beside {images_directory.name}", contents)
        top = unwrap_directory(images_directory, class_names)
    if not top.image_children:
        if top.listing.image_names:
            raise NoLabelsError(top.path)
        raise DatasetError(f"{top.path} has no images. {LAYOUT_HINT}")
    if top is not root and top.name.casefold() not in SPLITS:
        contents.notes.append(f"Reading the classes inside {top.path}.")

    splits = find_splits(top.image_children, class_names)
    others = [child for child in top.image_children if child not in splits.values()]
    if "train" in splits:
        _exclude_directories(others, "beside the splits", contents)
        train = unwrap_directory(splits["train"], class_names)
        _read_classes(train, "train", class_names, contents)
    elif others:
        _read_classes(top, None, class_names, contents, excluded=splits.values())
    known_keys = set(map(normalize_label, class_names or contents.get_class_names()))
    for split in ("val", "test"):
        if split in splits:
            _read_held_out(splits[split], split, known_keys, class_names, contents)
    _warn_about_combined_classes(contents)
    contents.split_origins = {split: str(directory.path) for split, directory in splits.items()}
    return contents


def _warn_about_combined_classes(contents: SourceContents) -> None:
    """Point out the directories that Roboflow makes for images with several tags."""
    combined = split_delimited_cells(contents.get_class_names(), (), is_multi_label=False)
    if combined:
        contents.warnings.append(
            f"{format_list(sorted(combined))} may be combinations of other classes, but each "
            "directory is one class. For multi-label training, give a label table."
        )


def _exclude_directories(
    directories: list[Directory], location: str, contents: SourceContents
) -> None:
    """Keep flat directories as unlabelled images, and skip those that have subdirectories."""
    if directories:
        contents.warnings.append(f"Ignoring {format_names(directories)}, {location}.")
    for directory in directories:
        paths = directory.iter_image_paths()
        if len(unwrap_directory(directory, ()).image_children) > 1:
            contents.skipped |= dict.fromkeys(paths, f"in a directory that is {location}")
        else:
            contents.annotations += (Annotation(path, None) for path in paths)


def _read_held_out(
    directory: Directory,
    split: str,
    known_keys: set[str],
    class_names: Collection[str],
    contents: SourceContents,
) -> None:
    class_names = {*class_names, *contents.get_class_names()}
    inner = unwrap_directory(directory, class_names)
    keys = {normalize_label(get_label(child)) for child in inner.image_children}
    # The images are loose, or in one directory such as test/unknown that a data loader needed.
    if len(keys) <= 1 and keys.isdisjoint(known_keys):
        contents.annotations += (Annotation(p, None, split) for p in directory.iter_image_paths())
    else:
        _read_classes(inner, split, class_names, contents)


def _read_classes(
    parent: Directory,
    split: str | None,
    class_names: Collection[str],
    contents: SourceContents,
    excluded: Collection[Directory] = (),
) -> None:
    children = [child for child in parent.image_children if child not in excluded]
    children.sort(key=get_label)
    is_known = any(get_label(child) in class_names for child in children)
    if _are_initials(children):
        contents.notes.append(f"The classes in {parent.path} are filed under their initials.")
        children = [directory for child in children for directory in child.image_children]
    elif not is_known and _are_group_directories(children):
        contents.warnings.append(
            f"{format_names(children)} are read as groups, and their subdirectories as the classes."
        )
        for child in children:
            for directory in child.image_children:
                label = (get_label(directory),)
                contents.annotations += (
                    Annotation(path, label, split, subdirectory=child.name)
                    for path in directory.iter_image_paths()
                )
        return
    if not is_known:
        _check_not_containers(parent, children, contents)
        _check_not_versions(parent, children, contents)

    labels = set(map(get_label, children))
    for child in children:
        inner_labels = set(map(get_label, child.image_children))
        if len(labels) > 2 and inner_labels == labels - {get_label(child)}:
            _exclude_directories([child], "a copy of the dataset inside itself", contents)
            continue
        _check_no_inner_splits(child)
        contents.annotations += _annotate_class(child, split)
    empty = [child for child in parent.listing.children if not child.has_images]
    if empty:
        contents.notes.append(
            f"Ignoring directories with no images in {parent.path}: {format_names(empty)}."
        )
    loose_paths = parent.list_image_paths()
    if loose_paths:
        contents.annotations += (Annotation(path, None, split) for path in loose_paths)
        contents.warnings.append(
            f"No label for {format_count(len(loose_paths), 'image')} in {parent.path} outside any "
            "class directory."
        )


def _annotate_class(directory: Directory, split: str | None) -> list[Annotation]:
    labels = (get_label(directory),)
    inner = unwrap_directory(directory, ())
    prefix = os.path.join(inner.path, "")
    annotations = []
    for node in directory.walk():
        node_path = str(node.path)
        relative_path = node_path[len(prefix) :] if node_path.startswith(prefix) else ""
        subdirectory = relative_path.partition(os.sep)[0]
        annotations += [
            Annotation(path, labels, split, (), subdirectory) for path in node.list_image_paths()
        ]
    return annotations


def _check_no_inner_splits(directory: Directory) -> None:
    splits = {SPLITS.get(child.name.casefold()) for child in directory.listing.children}
    held_out = [split for split in ("test", "val") if split in splits]
    if "train" in splits and held_out:
        label = get_label(directory)
        raise DatasetError(
            f"{directory.path} has a train and a {held_out[0]} directory inside it, whose images "
            f"would be mixed. If it is a class, put the splits above the classes, as in "
            f"train/{label} and {held_out[0]}/{label}. If it is a dataset, give it as DATA."
        )


def _check_not_containers(
    parent: Directory, children: list[Directory], contents: SourceContents
) -> None:
    names = [child.name for child in children if not is_unlabeled_name(child.name)]
    images_directory = find_images_directory(parent, ())
    if not names or are_container_names(names) or images_directory:
        detail = f" {format_names(children)} cannot be class names." if children else ""
        raise NoLabelsError(parent.path, detail)
    doubtful = [name for name in names if is_images_name(name) or name.casefold() in SPLITS]
    if differ_only_in_digits(names) and not _GROUP_WORDS.isdisjoint(get_words(names[0])):
        doubtful = names
    if doubtful:
        contents.warnings.append(
            f"Reading {format_list(doubtful)} in {parent.path} as class names. Move any directory "
            "that is not a class."
        )


def _get_shared_subdirectories(children: list[Directory]) -> list[str]:
    """Return the subdirectory names that all `children` have, if they contain little else."""
    if len(children) < 2 or any(child.listing.image_names for child in children):
        return []
    name_sets = [{inner.name for inner in child.image_children} for child in children]
    shared_names = set.intersection(*name_sets)
    is_most = 2 * len(shared_names) > max(map(len, name_sets))
    return sorted(shared_names) if len(shared_names) > 1 and is_most else []


def _are_initials(children: list[Directory]) -> bool:
    """Return whether the layout is a/abbey, a/airfield, b/bakery and so on."""
    return len(children) > 1 and all(
        len(child.name) == 1
        and not child.listing.image_names
        and all(
            re.fullmatch(rf"{re.escape(child.name)}\D{{2,}}", d.name) for d in child.image_children
        )
        for child in children
    )


def _are_group_directories(children: list[Directory]) -> bool:
    """Return whether the layout is subject_1/CLASS or fold_1/CLASS."""
    if not differ_only_in_digits([child.name for child in children]):
        return False
    shared_names = _get_shared_subdirectories(children)
    return (
        not _GROUP_WORDS.isdisjoint(get_words(children[0].name))
        and bool(shared_names)
        and not differ_only_in_digits(shared_names)
    )


def _check_not_versions(
    parent: Directory, children: list[Directory], contents: SourceContents
) -> None:
    """Refuse directories such as color and grayscale that are versions of one dataset."""
    shared_names = _get_shared_subdirectories(children)
    if not shared_names or differ_only_in_digits(shared_names):
        return
    description = (
        f"{format_names(children)} in {parent.path} have the same subdirectories "
        f"({format_list(shared_names)})"
    )
    is_named_version = any(_VERSION_WORDS & set(get_words(child.name)) for child in children)
    if is_named_version or _contain_copies(children[0], children[1]):
        raise DatasetError(
            f"{description} and look like versions of one dataset. Give one of them as DATA, such "
            f"as {children[0].path}. If they are the classes, list the images in a label table."
        )
    contents.warnings.append(
        f"{description}. If those are the classes, give each of the former as a DATA argument."
    )


def _contain_copies(first: Directory, second: Directory) -> bool:
    """Return whether equally named files in both show the same picture, by Pearson correlation."""

    def index_paths(directory: Directory) -> dict[str, str]:
        prefix_length = len(str(directory.path))
        paths = directory.iter_image_paths()
        return {re.sub(r"\.\w+$", "", path[prefix_length:]): path for path in paths}

    first_paths = index_paths(first)
    second_paths = index_paths(second)
    shared_keys = sorted(first_paths.keys() & second_paths.keys())
    for key in shared_keys[:: len(shared_keys) // 3 + 1]:
        thumbnails = [load_thumbnail(paths[key]) for paths in (first_paths, second_paths)]
        pixels = np.array([np.asarray(image.convert("L")).ravel() for image in thumbnails if image])
        if len(pixels) < 2 or not pixels.std(axis=1).all():
            return False
        if np.corrcoef(pixels)[0, 1] < _MIN_COPY_CORRELATION:
            return False
    return bool(shared_keys)
