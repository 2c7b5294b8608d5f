"""Labels from file names such as cat.12.jpg or Maine_Coon_7.jpg."""

import os
import re
from collections import Counter
from collections.abc import Collection

from tellapart.data.labels import decode_label
from tellapart.data.naming import SPLIT_LIKE, get_split_name, get_words
from tellapart.data.readers.base import Annotation, SourceContents
from tellapart.imaging.discovery import Directory
from tellapart.utils.text import format_list

_LABELED_STEM = re.compile(
    r"(.+)-!-\d+"  # Teachable Machine.
    r"|([^\d.]+)\..+"  # Dogs vs. Cats, and Edge Impulse.
    r"|(\D*[^\W\d_])[-_ ]*\(?\d+\)?"
)
# Words that cameras and scripts put in front of a counter.
_COUNTER_WORDS = SPLIT_LIKE.keys() | frozenset(
    "img image photo picture pic frame screenshot scan capture file sample untitled download "
    "snapshot cam camera copy batch site plot dsc dscn dscf pxl".split()
)
_MIN_IMAGES_PER_CLASS = 3
_MIN_LABELED_FRACTION = 0.95


def read_file_names(root: Directory, class_names: Collection[str]) -> SourceContents | None:
    """Label each image by the start of its name, or return None if the names are not labels."""
    contents = SourceContents(root.path)
    for node in root.walk():
        parts = node.path.parts[len(root.path.parts) :]
        split = next(filter(None, map(get_split_name, parts)), None)
        for path in node.list_image_paths():
            label = _extract_label(os.path.basename(path))
            contents.annotations.append(Annotation(path, (label,) if label else None, split))

    train = [a for a in contents.annotations if a.split in (None, "train")] or contents.annotations
    counts = Counter(annotation.labels[0] for annotation in train if annotation.labels)
    if class_names:
        labels = counts.keys() & set(class_names)
    else:
        labels = {label for label, count in counts.items() if count >= _MIN_IMAGES_PER_CLASS}
        if len(labels) < 2 or not all(map(_could_be_class_name, labels)):
            return None
    if not labels or sum(counts[label] for label in labels) < _MIN_LABELED_FRACTION * len(train):
        return None

    for annotation in contents.annotations:
        if annotation.labels and annotation.labels[0] not in labels:
            annotation.labels = None
    contents.annotations.sort(key=lambda annotation: annotation.labels or ())
    contents.warnings.append(
        f"{root.path} has no class folders and no label table, so the labels are taken from the "
        f"file names: {format_list(sorted(labels))}."
    )
    return contents


def _extract_label(file_name: str) -> str | None:
    match = _LABELED_STEM.fullmatch(decode_label(os.path.splitext(file_name)[0]))
    return next(filter(None, match.groups())) if match else None


def _could_be_class_name(label: str) -> bool:
    is_camera_prefix = label.isascii() and (len(label) < 3 or (label.isupper() and len(label) < 5))
    return not is_camera_prefix and _COUNTER_WORDS.isdisjoint(get_words(label))
