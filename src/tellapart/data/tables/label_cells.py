"""Conversion of label cells to class names, including cells that list several."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from tellapart.utils.csv_io import unescape_csv_cell

Labels = tuple[str, ...]

# What a failed formula leaves, such as #N/A, #REF! or #DIV/0!, in any language.
SPREADSHEET_ERROR = re.compile(r"#(N/?[ABDV]|¡?[A-ZÀ-Ý/0_]+[!?]|¿[A-Z]+\?)")

_QUOTED_ITEM = r"'([^']*)'|\"([^\"]*)\""
_PYTHON_LIST = re.compile(rf"[\[(]\s*(?:(?:{_QUOTED_ITEM})[,\s]*)+[\])]")
_INDICATOR_VECTOR = re.compile(r"\[?-?[01](\.0)?([,;\s]+-?[01](\.0)?){2,}\]?")
_BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "x"), True),
    **dict.fromkeys(("false", "no", "n"), False),
}
_PUNCTUATION = "|;,"


def clean_label(cell: str) -> str:
    return unicodedata.normalize("NFC", unescape_csv_cell(cell))


@lru_cache(maxsize=1024)
def parse_boolean(cell: str) -> bool | None:
    """Parse a word such as "True" or "x", or the number 1, 0 or -1. Return None for the rest."""
    with suppress(ValueError):
        return {1.0: True, 0.0: False, -1.0: False}.get(float(cell.replace(",", ".")))
    return _BOOLEAN_WORDS.get(cell.casefold())


def parse_list_cell(cell: str) -> Labels | None:
    """Parse a JSON or Python list of labels, or return None if `cell` is not one."""
    if not cell.startswith(("[", "{", "(")):
        return None
    with suppress(ValueError, RecursionError):
        value = json.loads(cell)
        if isinstance(value, dict):  # Label Studio wraps multiple choices in an object.
            value = value.get("choices")
        if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
            return tuple(filter(None, (str(item).strip() for item in value)))
    if _PYTHON_LIST.fullmatch(cell):  # As pandas and NumPy print lists.
        return tuple(single or double for single, double in re.findall(_QUOTED_ITEM, cell))
    return None


def parse_indicator_cells(cells: Collection[str]) -> dict[str, Labels] | None:
    """Convert cells such as "0,1,1" to class indices, if they are all vectors of one length."""
    if not all(_INDICATOR_VECTOR.fullmatch(cell) for cell in cells):
        return None
    vectors = {cell: re.findall(r"-?\d(?:\.0)?", cell) for cell in cells}
    if len(set(map(len, vectors.values()))) != 1:
        return None
    return {
        cell: tuple(str(index) for index, value in enumerate(vector) if float(value) == 1)
        for cell, vector in vectors.items()
    }


def split_delimited_cells(
    cells: Collection[str], class_names: Collection[str], is_multi_label: bool
) -> dict[str, Labels]:
    """Return the labels of each cell that lists several, if the cells as a whole are delimited.

    A delimiter may also be part of a class name, as in "Fat Hen" or "Ford, Focus". It separates
    labels only if the parts recur independently of each other. `class_names` are never split, and
    `is_multi_label` says that the task is already known, which lowers the evidence required.
    """
    unknown_cells = set(cells).difference(class_names)
    vocabulary = {*cells, *class_names}
    for delimiter in _PUNCTUATION:
        parts = {
            cell: tuple(filter(None, map(str.strip, cell.split(delimiter))))
            for cell in unknown_cells
            if delimiter in cell
        }
        is_expected = is_multi_label and not class_names
        if parts and (is_expected or _are_independent(parts, vocabulary)):
            return parts
    return _split_on_spaces(vocabulary, unknown_cells, is_multi_label)


def _are_independent(parts: dict[str, Labels], vocabulary: set[str]) -> bool:
    """Return whether the parts combine freely, unlike the levels of a taxonomy or of a name."""
    offsets = defaultdict(set)
    for labels in parts.values():
        for offset, label in enumerate(labels):
            offsets[label].add(offset)
    is_reordered = {label for label, found in offsets.items() if len(found) > 1}
    independent = is_reordered | vocabulary
    return _is_majority([not independent.isdisjoint(labels[1:]) for labels in parts.values()])


def _is_majority(flags: list[bool]) -> bool:
    return bool(flags) and 2 * sum(flags) >= len(flags)


def _split_on_spaces(
    vocabulary: set[str], unknown_cells: set[str], is_multi_label: bool
) -> dict[str, Labels]:
    words = {cell: tuple(cell.split(" ")) for cell in vocabulary}
    phrases = {cell: tuple(filter(None, words[cell])) for cell in unknown_cells if " " in cell}
    if not phrases:
        return {}
    distinct_words = {word for cell_words in words.values() for word in cell_words}
    has_varying_length = len({len(cell_words) for cell_words in words.values()}) > 1
    if has_varying_length and all(word.isdecimal() for word in distinct_words):
        return phrases

    # A cell that is a sequence of other cells is a list. The remaining cells are class names.
    names: set[str] = set()
    lists = {}
    for cell in sorted(vocabulary, key=lambda cell: len(words[cell])):
        segments = _segment_words(phrases[cell], names) if cell in phrases else None
        if segments:
            lists[cell] = segments
        else:
            names.add(cell)
    if any(" " in name for name in vocabulary - unknown_cells):  # A known class has a space.
        return lists if is_multi_label else {}
    long_names = [cell for cell in phrases if cell in names]

    # A label that never occurs alone, such as "haze" in "haze forest", is missed by that.
    word_sets = {frozenset(cell_words) for cell_words in words.values()}
    extends_another = _is_majority(
        [any(frozenset(p) - {word} in word_sets for word in p) for p in phrases.values()]
    )
    has_many_combinations = len(vocabulary) >= 1.5 * len(distinct_words)
    if extends_another and has_many_combinations and _are_independent(phrases, vocabulary):
        return phrases
    if not is_multi_label and len(lists) < len(long_names):
        return {}
    if all(not names.isdisjoint(phrases[cell]) for cell in long_names):
        return phrases
    return lists


def _segment_words(words: Labels, names: set[str]) -> Labels | None:
    """Divide `words` into a sequence of `names` by dynamic programming, if that is possible."""
    segmentations: dict[int, Labels] = {0: ()}
    for end in range(1, len(words) + 1):
        for start in list(segmentations):
            name = " ".join(words[start:end])
            if name in names:
                segmentations[end] = (*segmentations[start], name)
                break
    return segmentations.get(len(words))
