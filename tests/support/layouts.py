"""Builders and a compact notation for tests of the dataset readers."""

import json
import zlib

import numpy as np
from PIL import Image

from tellapart.data.dataset import DataSpec
from tellapart.data.loading import read_dataset


def write_layout(root, images="", files=None, masks=""):
    """Write noise `images` and binary `masks` (space-separated paths), and text or JSON `files`.

    Images with the same file stem in a directory of the same name have the same pixels.
    """
    for name in [*images.split(), *masks.split()]:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(f"{path.parent.name}/{path.stem}".encode()))
        pixels = rng.integers(0, 256, (12, 12, 3), np.uint8)
        image = Image.fromarray(pixels[..., 0] > 127 if name in masks.split() else pixels)
        image.save(path, "PNG")
    for name, content in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (root / name).write_text(text, encoding="utf-8")
    return root


def read_sources(*sources, class_names=(), **options):
    return read_dataset(DataSpec(sources, **options), class_names)


def format_labels(dataset):
    """Format as "train|val|test|unlabelled count", with "+" between labels and "-" for none."""
    splits = [
        " ".join("+".join(record.labels) or "-" for record in records)
        for records in (dataset.train, dataset.val, dataset.test)
    ]
    return "|".join([*splits, str(len(dataset.unlabeled))])


def join_messages(dataset):
    return " ".join(dataset.notes + dataset.warnings)


def get_group_partition(records):
    """Return the sets of file stems that share a group, as sorted strings."""
    groups = {record.group for record in records} - {""}
    return sorted(" ".join(sorted(r.path.stem for r in records if r.group == g)) for g in groups)
