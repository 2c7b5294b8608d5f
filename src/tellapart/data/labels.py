"""Class names that differ only in case, whitespace or Unicode form."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable


def decode_label(file_name: str) -> str:
    """Convert a directory or file name to a label in Unicode form NFC.

    macOS and Linux store accents differently, and a name need not be valid UTF-8.
    """
    return unicodedata.normalize("NFC", os.fsencode(file_name).decode(errors="backslashreplace"))


def normalize_label(label: str) -> str:
    """Return a key that is equal for labels that differ only in case or whitespace."""
    return " ".join(label.split()).casefold()


def find_similar_labels(labels: Iterable[str]) -> list[list[str]]:
    """Return the sets of `labels` that differ only in case or whitespace."""
    return [spellings for spellings in _group_spellings(labels).values() if len(spellings) > 1]


def match_known_labels(labels: Iterable[str], known_labels: Collection[str]) -> dict[str, str]:
    """Map each unknown label to the only known one that differs in case or whitespace alone."""
    spellings = _group_spellings(known_labels)
    replacements = {}
    for label in sorted(set(labels).difference(known_labels)):
        matches = spellings.get(normalize_label(label), [])
        if len(matches) == 1:
            replacements[label] = matches[0]
    return replacements


def _group_spellings(labels: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[normalize_label(label)].append(label)
    return spellings
