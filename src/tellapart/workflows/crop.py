"""Write a cropped copy of a directory tree of images."""

import hashlib
import json
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from tellapart.data.dataset import format_relative_name
from tellapart.detection.box_provider import BoxProvider
from tellapart.detection.box_table import BOX_TABLE_FILE, write_box_table
from tellapart.errors import DatasetError, UnreadableImageError
from tellapart.events import track_progress
from tellapart.imaging.boxes import expand_box
from tellapart.imaging.decoding import (
    FULL_BOX,
    Box,
    choose_decode_options,
    convert_box_to_pixels,
    decode_image,
)
from tellapart.imaging.discovery import iter_images
from tellapart.runs.directory import read_json
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.files import open_atomic, write_atomic
from tellapart.utils.notebook import render_html_table

logger = logging.getLogger(__name__)


# It records a digest of the source directory's path, and the crops that were written from it.
_MARKER_FILE = ".tellapart-crops"
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}


@dataclass(frozen=True)
class CropSummary:
    """What `crop` wrote.

    Attributes:
        cropped: The number of images that were cropped to a box.
        kept_whole: The number that had no box, and were written whole.
        unreadable: The reason for each skipped image, by its path within the source.

    Example:
        >>> tellapart.crop("photos", "crops", "bird")
        CropSummary(cropped=297, kept_whole=3, unreadable={})
    """

    cropped: int
    kept_whole: int
    unreadable: dict[str, str]

    def _repr_html_(self) -> str:
        rows = [("cropped", self.cropped), ("kept whole", self.kept_whole)]
        return render_html_table("Crops", (), [*rows, *self.unreadable.items()])


def contains_crops(directory: Path) -> bool:
    """Return whether `directory` is, or lies inside, the output of `crop`."""
    real_path = directory.resolve()
    return any((ancestor / _MARKER_FILE).exists() for ancestor in (real_path, *real_path.parents))


def check_not_cropped(directory: Path) -> None:
    """Raise DatasetError if `directory` holds crops, which must not be cropped again."""
    if contains_crops(directory):
        raise DatasetError(f"{directory} holds crops already. Give the original photos.")


def _compute_path_digest(source: Path) -> str:
    return hashlib.sha256(os.fsencode(source.resolve())).hexdigest()


def list_source_images(source: Path, dest: Path) -> list[Path]:
    """List the images under `source`, and check that writing `dest` can replace none of them."""
    if not source.is_dir():
        raise DatasetError(f"{source} is not a folder.")
    check_not_cropped(source)
    visited: set[str] = set()
    paths = list(iter_images(source, visited))
    if not paths:
        raise DatasetError(f"{source} has no photos.")
    real_path = dest.resolve()
    if any(
        real_path.is_relative_to(path) or path.is_relative_to(real_path)
        for path in map(Path, visited)
    ):
        raise DatasetError(f"{dest} overlaps the photos in {source}. Choose a folder beside them.")
    marker = read_json(dest / _MARKER_FILE) if (dest / _MARKER_FILE).is_file() else {}
    is_earlier_output = marker.get("source") == _compute_path_digest(source)
    if not is_earlier_output and dest.exists() and (not dest.is_dir() or any(dest.iterdir())):
        raise DatasetError(f"{dest} is neither empty nor an earlier crop of {source}.")
    return paths


def _choose_output_names(names: list[str]) -> list[str]:
    """Keep each name, but append .jpg for a format, such as HEIC, that is not written."""
    taken_names = set(names)
    output_names = []
    for name in names:
        if Path(name).suffix.lower() not in _FORMAT_BY_SUFFIX:
            while name in taken_names:
                name += ".jpg"
            taken_names.add(name)
        output_names.append(name)
    return output_names


def _delete_earlier_crops(source: Path, dest: Path, output_names: list[str]) -> None:
    """Delete the recorded crops, since that of a moved image would keep its old label or split."""
    if (dest / _MARKER_FILE).exists():
        earlier_names = set(read_json(dest / _MARKER_FILE)["crops"])
        for path in list(iter_images(dest)):
            if format_relative_name(dest, path) in earlier_names:
                path.unlink(missing_ok=True)
    write_atomic(
        dest / _MARKER_FILE,
        json.dumps({"source": _compute_path_digest(source), "crops": output_names}),
    )


def _write_crop(image: Image.Image, box: Box, path: Path) -> None:
    left, top, right, bottom = convert_box_to_pixels(box, image.size)
    region = image.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))
    image_format = _FORMAT_BY_SUFFIX[path.suffix.lower()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as file:
        region.save(file, image_format, **({} if image_format == "TIFF" else {"quality": 95}))


def write_crops(
    source: Path, paths: list[Path], dest: Path, box_provider: BoxProvider, margin: float
) -> CropSummary:
    """Crop each of `paths` to its box plus `margin`, mirror them in `dest`, and write boxes.csv."""
    options = choose_decode_options(paths)
    boxes = box_provider.find_boxes(paths, options)
    dest.mkdir(parents=True, exist_ok=True)
    names = [format_relative_name(source, path) for path in paths]
    output_names = _choose_output_names(names)
    _delete_earlier_crops(source, dest, output_names)

    def crop_image(index: int) -> list[int] | UnreadableImageError:
        """Write one crop, and return its box in pixels."""
        try:
            image = decode_image(paths[index], options=options)
        except UnreadableImageError as error:
            return error
        box = boxes[index] or FULL_BOX
        _write_crop(image, expand_box(box, margin), dest / output_names[index])
        return [round(edge) for edge in convert_box_to_pixels(box, image.size)]

    rows = []
    unreadable = {}
    kept_whole_count = 0
    results = track_progress(map_in_order(crop_image, range(len(paths))), "Cropping", len(paths))
    for result, name, box in zip(results, names, boxes, strict=True):
        if isinstance(result, UnreadableImageError):
            unreadable[name] = str(result)
            logger.warning(f"Skipping {name}: {result}")
        else:
            rows.append((name, result))
            kept_whole_count += box is None
    write_box_table(dest / BOX_TABLE_FILE, rows)
    return CropSummary(len(rows) - kept_whole_count, kept_whole_count, unreadable)
