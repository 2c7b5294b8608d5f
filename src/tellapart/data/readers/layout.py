"""Classification of sibling directories as splits, classes or mere containers."""

from collections.abc import Collection
from itertools import permutations

from tellapart.data.dataset import SPLITS
from tellapart.data.labels import decode_label
from tellapart.data.naming import SPLIT_LIKE, find_split_names, get_stem_words, is_images_name
from tellapart.data.readers.base import NoLabelsError
from tellapart.errors import DatasetError
from tellapart.imaging.discovery import Directory
from tellapart.utils.text import format_list


def get_label(directory: Directory) -> str:
    return decode_label(directory.name)


def format_names(directories: Collection[Directory]) -> str:
    return format_list([directory.name for directory in directories])


def unwrap_directory(directory: Directory, class_names: Collection[str]) -> Directory:
    """Descend through each sole subdirectory, such as the one that unzipping creates."""
    while len(directory.image_children) == 1:
        (child,) = directory.image_children
        is_split = child.name.casefold() in SPLITS
        is_wrapper = child.image_children and (is_split or not child.listing.image_names)
        if get_label(child) in class_names or not is_wrapper:
            break
        directory = child
    return directory


def find_images_directory(directory: Directory, class_names: Collection[str]) -> Directory | None:
    """Return the subdirectory called `images` or similar, if it has at least half of the images."""
    named = [
        child
        for child in directory.image_children
        if is_images_name(child.name) and child.name not in class_names
    ]
    if len(named) != 1 or find_split_names(named[0].name):
        return None
    counts = {
        child: sum(len(node.listing.image_names) for node in child.walk())
        for child in directory.image_children
    }
    return named[0] if 2 * counts[named[0]] >= sum(counts.values()) else None


def find_splits(directories: list[Directory], class_names: Collection[str]) -> dict[str, Directory]:
    """Return the split directories by split. `class_names` are known not to be splits.

    Raises DatasetError if the directories could be read in two ways.
    """
    unknown = [directory for directory in directories if get_label(directory) not in class_names]
    splits = _find_loosely_named_splits(unknown, class_names) or _find_exactly_named_splits(
        directories, class_names
    )
    missing = [split for split in ("train", "val", "test") if split not in splits]
    third = [d for d in unknown if d.name.casefold() in SPLIT_LIKE.keys() - {*SPLITS, "trainval"}]
    if missing in (["val"], ["test"]) and len(third) == 1:  # Such as train, dev and test.
        splits[missing[0]] = third[0]
    if "train" not in splits:
        _check_not_splits([d for d in unknown if d not in splits.values()], class_names)
    return splits


def _get_other_words(directory: Directory) -> set[str]:
    return get_stem_words(directory.name) - SPLIT_LIKE.keys()


def _could_be_paired(first: Directory, second: Directory) -> bool:
    """Accept leaf_train with leaf_test or train with test_public, but not toy_train, test_tube."""
    fewer, more = sorted((_get_other_words(first), _get_other_words(second)), key=len)
    return fewer <= more


def _get_child_names(directory: Directory, class_names: Collection[str]) -> set[str]:
    return {child.name for child in unwrap_directory(directory, class_names).image_children}


def _find_loosely_named_splits(
    directories: list[Directory], class_names: Collection[str]
) -> dict[str, Directory]:
    """Recognize names such as training_set and test_set by the class directories that they share.

    Kaggle's train_images and test_images, where only the first has classes, also qualify.
    """
    splits: dict[str, Directory] = {}
    for split in ("train", "val", "test"):
        named = [d for d in directories if split in find_split_names(d.name)]
        if len(named) > 1:
            named = [d for d in named if _get_child_names(d, class_names)]
            if len(named) != 1:
                return {}
        if named:
            splits[split] = named[0]
    if "train" not in splits or not 1 < len(splits) == len(set(splits.values())):
        return {}
    train, *held_out = splits.values()
    classes = _get_child_names(train, class_names)
    others = set(directories).difference(splits.values())
    if any(classes & _get_child_names(directory, class_names) for directory in held_out):
        # Classes share subdirectories too: toy_train, test_tube and doll may each have a front.
        is_paired = all(_get_other_words(d) <= _get_other_words(train) for d in held_out)
        is_shared_by_others = any(classes & _get_child_names(d, class_names) for d in others)
        return splits if is_paired or not is_shared_by_others else {}
    is_unlabeled = all(
        _could_be_paired(train, d) and len(_get_child_names(d, class_names)) <= 1 for d in held_out
    )
    return splits if is_unlabeled and len(classes) > 1 and not others else {}


def _find_exactly_named_splits(
    directories: list[Directory], class_names: Collection[str]
) -> dict[str, Directory]:
    """Distinguish splits from classes that are called `train` (a vehicle) or `valid` (a part)."""
    splits: dict[str, Directory] = {}
    for directory in directories:
        split = SPLITS.get(directory.name.casefold())
        if split is None or (get_label(directory) in class_names and not directory.image_children):
            continue
        if split in splits:
            raise DatasetError(
                f"Both {splits[split].path} and {directory.path} look like the {split} split. "
                "Rename or merge one."
            )
        splits[split] = directory
    others = [directory for directory in directories if directory not in splits.values()]

    if "train" in splits and splits["train"].image_children:
        if others and len(splits) == 1:
            raise DatasetError(
                f"{splits['train'].path} could be the training split, or a class like "
                f"{format_names(others)}. Give that directory itself as DATA, or rename it."
            )
        return splits
    if not others:
        if "train" in splits:
            raise NoLabelsError(splits["train"].path)
        return splits

    classes = set(map(get_label, others))
    held_out = {
        split: directory
        for split, directory in splits.items()
        if any(get_label(child) in classes for child in directory.image_children)
    }
    if "test" in splits and "test" not in held_out and len(others) > 1:
        raise DatasetError(
            f"{splits['test'].path} could be a class, or unlabelled test images. Rename it if it "
            "is a class; otherwise move the class directories into train/."
        )
    return held_out


def _check_not_splits(directories: list[Directory], class_names: Collection[str]) -> None:
    """Refuse to read names such as train_val and test, or cars_train and cars_test, as classes."""
    splits = {d: find_split_names(d.name, SPLIT_LIKE) for d in directories}
    children = {d: _get_child_names(d, class_names) for d in directories if splits[d]}
    for train, held_out in permutations(children, 2):
        if "train" not in splits[train] or splits[held_out] == {"train"}:
            continue
        has_same_words = _get_other_words(train) == _get_other_words(held_out)
        if len(children[train]) < 2:
            if has_same_words:
                raise NoLabelsError(train.path)
            continue
        is_unlabeled = len(children[held_out]) <= 1 and (
            has_same_words or len(children) == len(directories)
        )
        shares_classes = children[train] & children[held_out]
        if _could_be_paired(train, held_out) and (is_unlabeled or shares_classes):
            raise DatasetError(
                f"{format_names(children)} in {train.path.parent} look like splits. If they are, "
                "rename or merge them into train, val and test. If they are classes, rename "
                f"{train.name}, or list the images in a label table."
            )
