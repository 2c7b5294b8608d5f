"""What the words in the name of a directory, a file or a column say about its role."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tellapart.data.dataset import SPLITS

# Also names that are certainly splits, but could be either validation or test data.
SPLIT_LIKE = (
    SPLITS | {"trainval": "train"} | dict.fromkeys(("eval", "evaluation", "dev", "holdout"), "test")
)

_IMAGE_WORDS = frozenset("images imgs img jpegimages jpg jpeg png".split())
_CONTAINER_WORDS = _IMAGE_WORDS | frozenset(
    "image photo photos picture pictures pics frames media files data dataset annotations".split()
)
_QUALIFIER_WORDS = frozenset("all part raw original resized set".split()) | SPLIT_LIKE.keys()
_UNLABELED_NAMES = frozenset(
    "nolabel nolabels unlabeled unlabelled unannotated untagged unsorted tolabel".split()
)


@lru_cache(maxsize=4096)
def get_words(name: str) -> tuple[str, ...]:
    """Split a snake_case, camelCase or spaced name into lowercase words, dropping digits."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.casefold()))


def normalize_heading(heading: str) -> str:
    """Return `heading` in lowercase, with only its letters and digits."""
    return "".join(filter(str.isalnum, heading)).casefold()


def get_stem_words(name: str) -> set[str]:
    """Return the words of `name` without endings that any split may have, as in `trainset`."""
    return {re.sub("(dataset|set|data|images)$", "", word) for word in get_words(name)} - {""}


def find_split_names(name: str, splits: Mapping[str, str] = SPLITS) -> set[str]:
    """Return the splits that the words of `name` refer to."""
    return {splits[word] for word in get_stem_words(name) if word in splits}


def get_split_name(name: str) -> str | None:
    """Return the one split that `name` refers to, or None if it refers to none or to several."""
    splits = find_split_names(name)
    return splits.pop() if len(splits) == 1 else None


def is_unlabeled_name(name: str) -> bool:
    """Return whether `name` is a labelling tool's placeholder, such as `no_label`."""
    return normalize_heading(name) in _UNLABELED_NAMES


def is_images_name(name: str) -> bool:
    """Return whether `name` means "the images" too plainly to be a class, as `all_images` does."""
    return not _IMAGE_WORDS.isdisjoint(get_words(name)) and are_container_names([name])


def are_container_names(names: Sequence[str]) -> bool:
    """Return whether sibling directories are named for what they store, and not for classes.

    Words that all siblings share are ignored, so `skin_images_part_1` and `skin_images_part_2` are
    containers, and `cat_images` and `dog_images` are not.
    """
    word_sets = [set(get_words(name)) for name in names]
    shared_words = set.intersection(*word_sets) if len(names) > 1 else set()
    return all(
        words & _CONTAINER_WORDS and words - shared_words <= _CONTAINER_WORDS | _QUALIFIER_WORDS
        for words in word_sets
    )


def differ_only_in_digits(names: Sequence[str]) -> bool:
    """Return whether `names` are numbered copies of one name, such as `batch_1` and `batch_2`."""
    return len(names) > 1 and len({get_words(name) for name in names}) == 1
