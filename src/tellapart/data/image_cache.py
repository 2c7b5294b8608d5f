"""Decoded pixels and descriptors, cached for each image under the digest of its file.

Adding an image costs one image's work, and moving or relabelling one decodes nothing.
"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

import numpy as np
import PIL

from tellapart.data.duplicates.descriptors import (
    DESCRIPTOR_DTYPE,
    DESCRIPTOR_VERSION,
    Descriptors,
    compute_descriptor,
)
from tellapart.data.segment_store import Entry, SegmentStore, make_key
from tellapart.errors import UnreadableImageError
from tellapart.events import track_progress
from tellapart.imaging.decoding import (
    DEFAULT_OPTIONS,
    FULL_BOX,
    Box,
    DecodeOptions,
    Pixels,
    Resample,
    check_regular_file,
    describe_decode_error,
    load_image_with_aspect_ratio,
)
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.files import compute_digest, compute_file_digest

_PIXELS_VERSION = 3  # Increment this when `imaging` gives other pixels for the same file.
_READ_ERRORS = (UnreadableImageError, OSError, MemoryError)


def get_file_key(path: Path) -> str:
    """Return a string that changes whenever the file does, without reading it."""
    try:
        status = path.stat()
    except OSError:
        return f"{path.absolute()}|missing"
    return f"{path.absolute()}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"


class ImageCache:
    """Decoded images, by their index in the list of paths that the cache was opened with.

    Attributes:
        namespace: A key of the size and the decoding rules.
        image_ids: Each image's content id, which is the digest of its file's bytes.
        pixel_digests: The digest of each image's decoded pixels.
        errors: The reason that each unreadable image has no pixels, by index.
    """

    def __init__(
        self,
        store: SegmentStore,
        namespace: bytes,
        size: int,
        entries: dict[int, Entry],
        image_ids: list[str],
        errors: dict[int, str],
    ) -> None:
        self.namespace = namespace
        self.image_ids = image_ids
        self.errors = errors
        self.pixel_digests = [""] * len(image_ids)
        self._aspect_ratios = [1.0] * len(image_ids)
        for index, entry in entries.items():
            pixel_digest, aspect_ratio = entry.metadata.decode().split()
            self.pixel_digests[index] = pixel_digest
            self._aspect_ratios[index] = float(aspect_ratio)
        self._store = store
        self._size = size
        self._entries = entries

    def __getitem__(self, index: int) -> Pixels:
        pixels = np.empty((self._size, self._size, 3), np.uint8)
        self._entries[index].read_into(pixels.data)
        return pixels

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._store.close()

    def load_descriptors(self, indices: Sequence[int]) -> Descriptors:
        """Return the descriptors of the readable images at `indices`, computing the new ones."""
        keys = [make_key(self._entries[index].metadata) for index in indices]
        namespace = make_key("descriptors", DESCRIPTOR_VERSION)
        with closing(SegmentStore(namespace, DESCRIPTOR_DTYPE.itemsize, keys)) as store:
            missing = {k: i for k, i in zip(keys, indices, strict=True) if k not in store.entries}
            items = (
                (key, b"", compute_descriptor(self[index], self._aspect_ratios[index]).tobytes())
                for key, index in missing.items()
            )
            store.add(track_progress(items, "Describing photos", len(missing)), len(missing))
            rows = np.empty((len(keys), DESCRIPTOR_DTYPE.itemsize), np.uint8)
            for key, row in zip(keys, rows, strict=True):
                store.entries[key].read_into(row.data)
        return rows.view(DESCRIPTOR_DTYPE)[:, 0]


def open_image_cache(
    paths: Sequence[Path],
    size: int,
    resample: Resample,
    boxes: Sequence[Box] | None = None,
    options: DecodeOptions = DEFAULT_OPTIONS,
) -> ImageCache:
    """Return the images at `paths`, or a box in each, decoding those that are not cached.

    Failures are never cached, because decoders also report a failed allocation as a damaged file.
    """
    file_keys = [get_file_key(path) for path in paths]
    image_ids, errors = _load_image_ids(paths, file_keys)
    image_boxes = boxes or [FULL_BOX] * len(paths)
    keys = {
        index: make_key(image_id, *map(float, image_boxes[index]))
        for index, image_id in enumerate(image_ids)
        if image_id
    }
    namespace = make_key(_PIXELS_VERSION, PIL.__version__, size, resample, options.to_dict())
    store = SegmentStore(namespace, size * size * 3, keys.values())
    missing = [index for index, key in keys.items() if key not in store.entries]

    def decode(index: int) -> tuple[bytes, bytes, bytes] | None:
        try:
            pixels, aspect_ratio = load_image_with_aspect_ratio(
                paths[index], size, resample, image_boxes[index], options
            )
            if get_file_key(paths[index]) != file_keys[index]:  # Its id may be of other content.
                raise UnreadableImageError("the file changed while it was read")
        except _READ_ERRORS as error:
            errors[index] = describe_decode_error(error)
            return None
        value = pixels.tobytes()
        return keys[index], f"{compute_digest(value)} {aspect_ratio:.6g}".encode(), value

    try:
        phase = "Cropping photos" if boxes else "Reading photos"
        decoded = track_progress(map_in_order(decode, missing), phase, len(missing))
        store.add(filter(None, decoded), len(missing))
    except BaseException:
        store.close()
        raise
    entries = {index: store.entries[key] for index, key in keys.items() if index not in errors}
    return ImageCache(store, namespace, size, entries, image_ids, dict(sorted(errors.items())))


def _load_image_ids(
    paths: Sequence[Path], file_keys: Sequence[str]
) -> tuple[list[str], dict[int, str]]:
    """Return each file's digest, or "" and a reason. Only new and changed files are read."""
    keys = [make_key(file_key) for file_key in file_keys]
    errors = {}

    def hash_file(index: int) -> tuple[bytes, bytes, bytes] | None:
        try:
            check_regular_file(paths[index])
            return keys[index], compute_file_digest(paths[index]).encode(), b""
        except _READ_ERRORS as error:
            errors[index] = describe_decode_error(error)
            return None

    with closing(SegmentStore(make_key("image ids"), 0, keys)) as store:
        missing = [index for index, key in enumerate(keys) if key not in store.entries]
        hashed = track_progress(map_in_order(hash_file, missing), "Checking files", len(missing))
        store.add(filter(None, hashed), len(missing))
    image_ids = [
        "" if index in errors else store.entries[key].metadata.decode()
        for index, key in enumerate(keys)
    ]
    return image_ids, errors
