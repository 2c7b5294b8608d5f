"""Recognition of segmentation masks and per-image box files, which are not class labels."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tellapart.data.naming import get_words
from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import decode_image
from tellapart.imaging.discovery import Directory

_MASK_WORDS = frozenset(
    "mask masks seg segmentation segmentations trimap trimaps gt truth groundtruth annotation "
    "annotations label labels".split()
)
_MASK_FILE_NAME = re.compile(rf"[-_. ]({'|'.join(_MASK_WORDS)})([-_]?\d+)?\.\w+$", re.IGNORECASE)
_SAMPLE_COUNT = 3
_THUMBNAIL_SIZE = 48
_MAX_MASK_COLORS = 32
_MIN_ANNOTATED_FRACTION = 0.6
_SIDECAR_PATTERNS = {
    ".xml": ("Pascal VOC boxes", re.compile(rb"<bndbox")),
    ".txt": ("YOLO boxes or polygons", re.compile(rb"\A\s*\d+(\s+[-+\d.eE]+){4}")),
    ".json": ("boxes or polygons", re.compile(rb'"(points|bbox|polygon|segmentation)"')),
}


def load_thumbnail(path: str) -> Image.Image | None:
    """Return a small nearest-neighbour copy of an image, or None if it is unreadable."""
    try:
        image = decode_image(path, 4 * _THUMBNAIL_SIZE)
    except UnreadableImageError:
        return None
    return image.resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.NEAREST)


def remove_masks(root: Directory, class_names: Collection[str]) -> list[str]:
    """Remove the segmentation masks from the listings under `root`, and return their paths.

    A name only makes an image a candidate, because "mask" may be a class. The candidates of each
    name are removed if a sample of them has a mask's few colours and the other images do not.
    """
    candidates: dict[str, list[tuple[Directory, str]]] = defaultdict(list)
    inherited_names: dict[Directory, str] = {}
    other_paths = []
    for node in root.walk():
        directory_name = inherited_names.get(node, "")
        for child in node.listing.children:
            is_candidate = child.name not in class_names and _MASK_WORDS & {*get_words(child.name)}
            inherited_names[child] = child.name if is_candidate else directory_name
        for index, name in enumerate(node.listing.image_names):
            match = _MASK_FILE_NAME.search(name)
            if match or directory_name:
                candidates[directory_name or f"*{match and match[1]}"].append((node, name))
            elif index == 0:
                other_paths.append(os.path.join(node.path, name))
    if not candidates or not other_paths or _look_like_masks(other_paths):
        return []

    mask_paths = []
    mask_names = defaultdict(set)
    for files in candidates.values():
        paths = [os.path.join(node.path, name) for node, name in files]
        if _look_like_masks(paths):
            mask_paths += paths
            for node, name in files:
                mask_names[node].add(name)
    for node, names in mask_names.items():
        node.listing.image_names = [name for name in node.listing.image_names if name not in names]
    return mask_paths


def _look_like_masks(paths: Sequence[str]) -> bool:
    """Return whether all of a sample have few colours or, as JPEG masks do, only extreme values."""
    for path in paths[:: len(paths) // _SAMPLE_COUNT + 1]:
        thumbnail = load_thumbnail(path)
        if thumbnail is None:
            return False
        pixels = np.asarray(thumbnail)
        is_binary = np.mean((pixels < 32) | (pixels > 223)) > 0.95
        if not is_binary and thumbnail.getcolors(_MAX_MASK_COLORS) is None:
            return False
    return True


def describe_box_files(root: Directory) -> str | None:
    """Describe the box or polygon files that most images have, or return None if there are none."""
    nodes = list(root.walk())
    stems = {os.path.splitext(name)[0] for node in nodes for name in node.listing.image_names}
    for suffix, (description, pattern) in _SIDECAR_PATTERNS.items():
        paths = [
            os.path.join(node.path, name)
            for node in nodes
            for name in node.listing.other_names
            if name.endswith(suffix) and name.removesuffix(suffix) in stems
        ]
        if paths and len(paths) >= _MIN_ANNOTATED_FRACTION * len(stems):
            for path in map(Path, paths[:: len(paths) // 10 + 1]):
                if path.is_file() and pattern.search(path.read_bytes()):
                    return f"{path} and the other annotation files of the images have {description}"
    return None
