"""Inference of the label, split and group columns of a table, from their headings and values."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tellapart.data.dataset import SPLITS, DataSpec
from tellapart.data.naming import get_words, normalize_heading
from tellapart.data.tables.label_cells import parse_boolean
from tellapart.data.tables.table import Table

FILE_HEADINGS = frozenset(
    "file filename filepath path image imagename imagepath imageid img photo picture".split()
)
LABEL_HEADINGS = frozenset(
    "label labels labelname class classname category target species breed choice tag".split()
)
# The splits that the values false and true select.
SPLIT_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("train", "val")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("val", "train")),
    "istest": ("train", "test"),
}
SPLIT_VALUES = SPLITS | {"trainval": "train", "unassigned": "train", "dev": "val"}

_SPLIT_HEADINGS = frozenset(["split", "subset", "partition", "set", *SPLIT_FLAGS])
_LABEL_WORDS = LABEL_HEADINGS | frozenset(
    "classes categories targets tags choices diagnosis scientific".split()
)
_IDENTIFIER_WORDS = frozenset("id ids idx index uid uuid name names".split())
_GROUP_HEADING = re.compile(
    "(group|sequence|subject|patient|specimen|video|burst)"
    "|(group|seq|sequence|subject|patient|specimen|video|burst|clip|track|lesion|plant|vehicle"
    "|individual|person|animal|case|study|session|observation)(id|uid|uuid)"
)
# A heading with one of these words is never the label.
_NON_LABEL_WORDS = frozenset(
    "url path file filename sha md hash checksum width height xmin ymin xmax ymax bbox roi "
    "latitude longitude lat lon timestamp datetime created updated note notes comment comments "
    "remarks description caption confidence".split()
)
# These usually describe the file or the act of labelling, and are the label only if alone.
_METADATA_WORDS = _NON_LABEL_WORDS | frozenset(
    "id uid uuid index unnamed size x y date time annotator author photographer user reviewer "
    "agreement license licence source camera site location frame fold text score".split()
)
_MIN_BOOLEAN_FRACTION = 0.8
_FLAG_WORDS = ("is", "has")
_MIN_ROWS_FOR_UNIQUENESS = 5  # With fewer rows, distinct values do not imply an identifier.


@dataclass
class Columns:
    """The role of each column. If `label_problem` is set, there are no label columns."""

    labels: list[int] = field(default_factory=list)
    is_indicator: bool = False  # One boolean column for each class, named by its heading.
    is_label_guessed: bool = False  # Chosen by elimination, and not by a heading or an option.
    label_problem: str = ""
    label_candidates: list[int] = field(default_factory=list)
    split: int | None = None
    groups: list[int] = field(default_factory=list)
    identifier: int | None = None  # A row id that other files may refer to.
    used_options: set[str] = field(default_factory=set)


def find_named_column(table: Table, name: str | None) -> int | None:
    """Return the column with the heading `name`, or with that 1-based number, if there is one."""
    if not name:
        return None
    headings = table.header.cells
    normalized_headings = [normalize_heading(heading) for heading in headings]
    if name in headings:
        return headings.index(name)
    if normalize_heading(name) and normalize_heading(name) in normalized_headings:
        return normalized_headings.index(normalize_heading(name))
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1
    return None


def infer_columns(table: Table, spec: DataSpec) -> Columns:
    """Assign roles to the columns other than the file column. The options in `spec` come first."""
    columns = Columns()
    if find_named_column(table, spec.file_column) is not None:
        columns.used_options.add("file_column")
    named_labels = _find_named_columns(table, spec.label_column)
    columns.groups = _find_named_columns(table, spec.group_column)
    if columns.groups:
        columns.used_options.add("group_column")

    # Under a header, a column with no heading is a row number or the rest of an unquoted label.
    free = [
        column
        for column in range(table.width)
        if column not in (table.file_column, *named_labels, *columns.groups)
        and (table.get_heading(column) or not table.header.cells)
        and table.get_values(column)
    ]
    columns.split = _infer_split_column(table, free, has_labels=bool(named_labels))
    free = [column for column in free if column != columns.split]
    if not columns.groups:
        columns.groups = _infer_group_columns(table, free)
        free = [column for column in free if column not in columns.groups]

    if named_labels:
        columns.used_options.add("label_column")
        columns.labels = named_labels
        columns.is_indicator = len(named_labels) > 1 and all(
            _is_boolean(table, column) for column in named_labels
        )
    elif table.header.cells:
        _infer_labels_from_headings(table, free, columns)
    else:
        _infer_labels_from_values(table, free, columns)
    return columns


def _find_named_columns(table: Table, names: str | None) -> list[int]:
    """Resolve an option that is one heading, or several separated by commas."""
    column = find_named_column(table, names)
    if column is not None:
        return [column]
    found = [find_named_column(table, name.strip()) for name in (names or "").split(",")]
    return [] if None in found else [column for column in found if column is not None]


def _get_key(table: Table, column: int) -> str:
    return normalize_heading(table.get_heading(column))


def _is_boolean(table: Table, column: int) -> bool:
    """Return whether most cells are boolean, so that one bad cell cannot hide a class."""
    counts = Counter(filter(None, table.get_column(column)))
    boolean_count = sum(n for cell, n in counts.items() if parse_boolean(cell) is not None)
    return boolean_count >= _MIN_BOOLEAN_FRACTION * counts.total()


def _is_numeric(table: Table, column: int) -> bool:
    return all(re.fullmatch(r"-?[\d.]+", value) for value in table.get_values(column))


def _is_unique(table: Table, column: int) -> bool:
    return len(table.get_values(column)) == len(table.rows) >= _MIN_ROWS_FOR_UNIQUENESS


def are_equivalent(first: list[str], second: list[str]) -> bool:
    """Return whether two columns map one-to-one, as a class index and a class name do."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _infer_split_column(table: Table, free: list[int], has_labels: bool) -> int | None:
    named = [column for column in free if _get_key(table, column) == "split"] or [
        column for column in free if _get_key(table, column) in _SPLIT_HEADINGS
    ]
    if len(named) > 1:
        raise table.create_error(
            table.header.line,
            f"{table.format_columns(named)} could each be the split. Call only one 'split'.",
        )
    if named:
        return named[0]
    for column in free if has_labels or len(free) > 1 else []:
        # Classes may be named like splits, also under the `label_2` of a predictions table.
        is_label = _get_key(table, column).rstrip("0123456789") in LABEL_HEADINGS
        values = {value.casefold() for value in table.get_values(column)}
        is_conclusive = len(values) > 1 or (not table.header.cells and "train" in values)
        if not is_label and is_conclusive and values <= SPLIT_VALUES.keys():
            return column
    return None


def _infer_group_columns(table: Table, free: list[int]) -> list[int]:
    if len(free) == 1 and _get_key(table, free[0]) in ("subject", "specimen"):
        return []  # With no other column, the subject of a photo is its class.
    return [column for column in free if _get_key(table, column) == "group"] or [
        column for column in free if _GROUP_HEADING.fullmatch(_get_key(table, column))
    ]


def _find_label_headings(table: Table, free: list[int]) -> list[int]:
    """Return the columns whose heading most clearly means a label."""

    def ends_with_label_word(column: int) -> bool:
        words = [w for w in get_words(table.get_heading(column)) if w not in _IDENTIFIER_WORDS]
        return bool(words) and words[-1] in _LABEL_WORDS and not _is_unique_number(table, column)

    return (
        [column for column in free if _get_key(table, column) == "label"]
        or [column for column in free if _get_key(table, column) in LABEL_HEADINGS]
        or list(filter(ends_with_label_word, free))
    )


def _is_unique_number(table: Table, column: int) -> bool:
    return _is_unique(table, column) and _is_numeric(table, column)


def _find_indicator_columns(table: Table, free: list[int], named: list[int]) -> list[int]:
    """Return the one-hot or multi-hot columns, or none if the booleans could be mere flags."""
    booleans = [column for column in free if _is_boolean(table, column)]
    if set(named) - set(booleans):
        return []
    without_flags = [
        column
        for column in booleans
        if (get_words(table.get_heading(column)) or ("",))[0] not in _FLAG_WORDS
        and _get_key(table, column) not in ("id", "annotator", "annotationid")
    ]
    for candidates in (booleans, without_flags):
        if len(candidates) > 1 and all(
            sum(bool(parse_boolean(row.get_cell(column))) for column in candidates) == 1
            for row in table.rows
        ):
            return candidates
    # A class may be called "target", but so may a binary label that stands beside a flag.
    if named:
        return []
    rivals = [c for c in free if c not in booleans and not _is_metadata(table, c)]
    if len(without_flags) > (2 if rivals else 1):
        return without_flags
    return booleans if len(booleans) > 1 and not rivals and not without_flags else []


def _is_metadata(table: Table, column: int) -> bool:
    words = get_words(table.get_heading(column))
    return not _METADATA_WORDS.isdisjoint(words) or _is_unique(table, column)


def _infer_labels_from_headings(table: Table, free: list[int], columns: Columns) -> None:
    named = _find_label_headings(table, free)
    indicators = _find_indicator_columns(table, free, named)
    empty = [
        column
        for column in range(table.width)
        if _get_key(table, column) in LABEL_HEADINGS and not table.get_values(column)
    ]
    numbered = [c for c in named if re.fullmatch(r"[a-z]+\d+", _get_key(table, c))]
    if indicators:
        columns.labels = indicators
        columns.is_indicator = True
    elif len(numbered) == len(named) > 1 and _are_list_items(table, numbered):
        columns.labels = numbered  # label_1, label_2 and so on.
    elif named:
        _choose_label_column(table, named, columns)
    elif empty:
        columns.label_problem = f"the column {table.format_columns(empty[:1])} has no labels in it."
    else:
        candidates = [column for column in free if not _is_metadata(table, column)]
        if (
            len(free) == 1
            and not columns.groups
            and _NON_LABEL_WORDS.isdisjoint(get_words(table.get_heading(free[0])))
        ):
            candidates = free
        _choose_label_column(table, candidates, columns)
        columns.is_label_guessed = True


def _infer_labels_from_values(table: Table, free: list[int], columns: Columns) -> None:
    """Choose the label column of a table that has no header."""
    if free and free[0] < table.file_column and _is_unique_number(table, free[0]):
        columns.identifier = free[0]
        free = free[1:]
    text_columns = [column for column in free if not _is_numeric(table, column)]
    if len(text_columns) > 1 and _are_list_items(table, text_columns):
        columns.labels = text_columns
    elif len(free) > 2 and all(table.get_values(column) <= {"0", "1"} for column in free):
        columns.labels = free
        columns.is_indicator = True
    else:
        _choose_label_column(table, text_columns or free, columns)


def _are_list_items(table: Table, candidates: list[int]) -> bool:
    """Return whether the columns are a list of labels that spills over several cells."""
    first, second = map(table.get_column, candidates[:2])
    # Columns that repeat a label within a row are several opinions on it.
    has_repeats = any(cell and cell == other for cell, other in zip(first, second, strict=True))
    return not has_repeats and not table.get_values(candidates[0]).isdisjoint(second)


def _choose_label_column(table: Table, candidates: list[int], columns: Columns) -> None:
    """Accept a sole candidate, or the class name among equivalent columns of class indices."""
    columns.label_candidates = candidates
    names = [column for column in candidates if not _is_numeric(table, column)]
    if len(candidates) == 1:
        columns.labels = candidates
    elif len(names) == 1 and all(
        are_equivalent(table.get_column(names[0]), table.get_column(column))
        for column in candidates
    ):
        columns.labels = names
    elif candidates:
        columns.label_problem = (
            f"{table.format_columns(candidates, 20)} could each be the label. Choose one with "
            "--label-column, by its heading or its number."
        )
    else:
        headings = table.format_columns(range(table.width), 20)
        columns.label_problem = (
            f"there is no label column among {headings}. Add a column called 'label', or choose "
            "one with --label-column."
        )
