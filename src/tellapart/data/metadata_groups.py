"""Groups of related images that are known from names and columns, without decoding anything."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from tellapart.data.naming import are_container_names, get_words
from tellapart.data.readers.base import Annotation, SourceContents
from tellapart.utils.graphs import find_connected_components
from tellapart.utils.text import format_count

_ROBOFLOW_MARKER = ".rf."
# Subdirectories with these names are conditions that validation should cover, and not subjects.
_CONDITION_WORDS = frozenset(
    "front back rear side top bottom left right day night indoor outdoor view".split()
)


def add_roboflow_groups(contents: SourceContents) -> None:
    """Group the augmented copies that Roboflow names `<source>.rf.<hash>.jpg`."""
    count = 0
    for annotation in contents.annotations:
        if _ROBOFLOW_MARKER in annotation.path:
            prefix, marker, _ = os.path.basename(annotation.path).partition(_ROBOFLOW_MARKER)
            if marker:
                # Uploads in different classes may have had the same name.
                annotation.groups += ("/".join([*(annotation.labels or ()), prefix]),)
                count += 1
    if count:
        contents.notes.append(f"Files with the same name before '{_ROBOFLOW_MARKER}' form a group.")


def add_subdirectory_groups(contents: SourceContents, setting: bool | Literal["auto"]) -> None:
    """Make a group of each subdirectory of a class that has at least two.

    A name that occurs in several classes is one group, because it may be one subject. Names are
    not compared between splits, which may each number their own subdirectories.
    """
    names_by_class = defaultdict(set)
    for annotation in contents.annotations:
        if annotation.subdirectory and setting:
            names_by_class[annotation.split, annotation.labels].add(annotation.subdirectory)
    grouped = set()
    for (split, _), names in names_by_class.items():
        if len(names) > 1 and (setting is True or not _are_conditions(names)):
            grouped |= {(split, name) for name in names}
    if not grouped:
        return
    for annotation in contents.annotations:
        if (annotation.split, annotation.subdirectory) in grouped:
            annotation.groups += (f"{annotation.split or 'train'}/{annotation.subdirectory}",)
    contents.notes.append(
        f"Each subdirectory name is a group: {format_count(len(grouped), 'name')} in all "
        "(group_subfolders)."
    )


def _are_conditions(names: set[str]) -> bool:
    has_digits = any(character.isdigit() for name in names for character in name)
    words = {word for name in names for word in get_words(name)}
    return not has_digits and (words <= _CONDITION_WORDS or are_container_names(list(names)))


def merge_group_names(annotations: Sequence[Annotation]) -> list[str]:
    """Return one group name for each image, joining the groups that share an image."""
    linked = [annotation.groups for annotation in annotations if len(annotation.groups) > 1]
    names = sorted({name for groups in linked for name in groups})
    indices = {name: index for index, name in enumerate(names)}
    pairs = [(indices[groups[0]], indices[name]) for groups in linked for name in groups[1:]]
    components = find_connected_components(len(names), pairs)
    merged = {name: names[component] for name, component in zip(names, components, strict=True)}
    return [merged.get(a.groups[0], a.groups[0]) if a.groups else "" for a in annotations]
