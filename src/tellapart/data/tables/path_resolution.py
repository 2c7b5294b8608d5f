"""Resolution of a table's cell, which may be a path, a URL, a file name or an id, to an image."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from tellapart.data.naming import find_split_names
from tellapart.imaging.decoding import is_image_file
from tellapart.imaging.discovery import Directory, has_image_suffix
from tellapart.utils.csv_io import unescape_csv_cell

PathParts = tuple[str, ...]
NameIndex = dict[str, list[str]]

_LABEL_STUDIO_ADDRESS = re.compile(r".*/data/(?:upload/\d+/[0-9a-f]{8}-|local-files/\?d=)(.+)")
_ABSOLUTE_ADDRESS = re.compile(r"/|~/|[a-zA-Z][a-zA-Z0-9+]*:/")  # Including a drive and a URL.


def _fold_name(name: str) -> str:
    """Normalize case and accents, as Windows and macOS do when they compare names."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", name).casefold().replace("\N{NO-BREAK SPACE}", " ")


def _sanitize_name(name: str) -> str:
    """Alter a file name as Django, and so Label Studio, does on upload."""
    return re.sub(r"[^-\w.]", "", _fold_name(name).replace(" ", "_"))


def _convert_to_path(cell: str) -> str:
    return (unescape_csv_cell(cell) if cell.startswith("'") else cell).replace("\\", "/")


class ImageIndex:
    """Finds the images of one directory tree by their name and any trailing part of their path."""

    def __init__(self, root: Directory) -> None:
        self.root = root
        self._name_indexes: dict[tuple[PathParts, bool], NameIndex] = {}

    @cached_property
    def _directories_by_tail(self) -> dict[PathParts, list[tuple[Directory, bool]]]:
        """Map every trailing part of a directory's path to it, and whether that is all of it."""
        directories = defaultdict(list)
        root_depth = len(self.root.path.parts)
        for node in self.root.walk():
            if node.listing.image_names:
                parts = tuple(map(_fold_name, node.path.parts[root_depth:]))
                for start in range(len(parts) + 1):
                    directories[parts[start:]].append((node, start == 0))
        return dict(directories)

    @cached_property
    def _paths_by_name(self) -> NameIndex:
        return self._get_name_index((), is_whole_path=False)

    @cached_property
    def _paths_by_sanitized_name(self) -> NameIndex:
        index = defaultdict(list)
        for path in self.root.iter_image_paths():
            index[_sanitize_name(os.path.basename(path))].append(path)
        return dict(index)

    @cached_property
    def _paths_by_number(self) -> NameIndex:
        names = self._paths_by_name.items()
        return {name.lstrip("0"): paths for name, paths in names if name.isdecimal()}

    def _get_name_index(self, tail: PathParts, is_whole_path: bool) -> NameIndex:
        """Index by name and by stem the images of the directories whose path ends with `tail`."""
        if tail not in self._directories_by_tail:
            return {}
        if (tail, is_whole_path) not in self._name_indexes:
            index = defaultdict(list)
            for node, is_whole in self._directories_by_tail[tail]:
                if is_whole or not is_whole_path:
                    names = map(_fold_name, node.listing.image_names)
                    for name, path in zip(names, node.list_image_paths(), strict=True):
                        index[name].append(path)
                        if "." in name:
                            index[name.rpartition(".")[0]].append(path)
            self._name_indexes[tail, is_whole_path] = dict(index)
        return self._name_indexes[tail, is_whole_path]

    def find(self, path: str) -> list[str]:
        """Return the images whose path ends with `path`, or that `path` ends with."""
        if "/" not in path:
            return self._paths_by_name.get(_fold_name(path), [])
        *directory, name = [part for part in _fold_name(path).split("/") if part != "."] or [""]
        parts = tuple(filter(None, directory))
        for start in range(len(parts) + 1):
            matches = self._get_name_index(parts[start:], is_whole_path=start > 0).get(name)
            if matches:
                return matches
        if _ABSOLUTE_ADDRESS.match(path):
            # It was written on another machine, so match as much of it as exists here.
            for start in range(len(parts) + 1):
                if parts[start:] in self._directories_by_tail:
                    return self._get_name_index(parts[start:], is_whole_path=False).get(name, [])
        return []

    def find_number(self, number: str) -> list[str]:
        return self._paths_by_number.get(number.lstrip("0"), [])

    def find_sanitized(self, name: str) -> list[str]:
        return self._paths_by_sanitized_name.get(_sanitize_name(name), [])


class ImagePathResolver:
    """Resolves cells as paths from `base_directory` first, and then in each index in turn."""

    def __init__(self, base_directory: Path, indexes: Sequence[ImageIndex]) -> None:
        self.base_directory = base_directory
        self._prefix = os.path.join(base_directory, "")
        self._indexes = indexes

    def join_path(self, cell: str) -> str:
        """Return the path that `cell` denotes when it is taken literally."""
        path = _convert_to_path(cell)
        return path if os.path.isabs(path) else self._prefix + path

    def find_images(self, cell: str) -> list[str]:
        """Return the images that `cell` could name: usually one, or none."""
        path = _convert_to_path(cell)
        # An id has no suffix, and is looked up without a system call.
        literal_path = self.join_path(cell) if "." in path or "/" in path else ""
        is_file = literal_path and os.path.isfile(literal_path)
        if is_file and (has_image_suffix(path) or is_image_file(Path(literal_path))):
            return [literal_path]
        address = _LABEL_STUDIO_ADDRESS.fullmatch(path) if "/data/" in path else None
        spellings = [path]
        if address:
            spellings.append(unquote(address[1]))
        elif "://" in path:
            spellings.append(unquote(path.partition("?")[0]))
        for index in self._indexes:
            for spelling in spellings:
                matches = index.find(spelling)
                if matches:
                    return _prefer_exact_case(matches, spelling) if matches[1:] else matches
            if address:
                matches = index.find_sanitized(spellings[-1].rpartition("/")[2])
                if matches:
                    return matches
        return self._find_altered_name(path)

    def _find_altered_name(self, path: str) -> list[str]:
        """Find an image that was converted to another format, or whose id lost its zero padding."""
        for index in self._indexes:
            if has_image_suffix(path):
                matches = index.find(path.rpartition(".")[0])
            else:
                matches = index.find_number(path) if path.isdecimal() else []
            if matches:
                return matches
        return []


def _prefer_exact_case(matches: list[str], spelling: str) -> list[str]:
    name = spelling.rpartition("/")[2]
    suffixes = (os.sep + name,)
    exact = [m for m in matches if m.endswith(suffixes) or m.rpartition(".")[0].endswith(suffixes)]
    return exact or matches


def disambiguate_paths(matches: list[list[str]], table_path: Path) -> list[list[str]]:
    """Resolve names that occur in several directories, such as train/1.jpg and test/1.jpg.

    They go to the only directory that has most of the table's names, if it has them all. Among
    several such directories, they go to the one that is named for the table's split.
    """
    if all(len(paths) < 2 for paths in matches):
        return matches
    resolved_count = sum(map(bool, matches))
    counts = Counter(parent for paths in matches for parent in set(map(os.path.dirname, paths)))
    candidates = [parent for parent, count in counts.items() if count > resolved_count / 2]
    if len(candidates) > 1:
        splits = find_split_names(table_path.stem) or {"train"}
        candidates = [parent for parent in candidates if _find_innermost_splits(parent) == splits]
    elif candidates and counts[candidates[0]] < resolved_count:
        return matches
    if len(candidates) != 1:
        return matches
    return [[path for path in paths if os.path.dirname(path) == candidates[0]] for paths in matches]


def _find_innermost_splits(directory: str) -> set[str]:
    """Return the splits named by a directory or, as for train/images, by its parent."""
    parent, name = os.path.split(directory)
    return find_split_names(name) or find_split_names(os.path.basename(parent))
