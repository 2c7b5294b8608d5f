"""An on-disk key-value store of immutable segment files, evicted least recently used first.

A segment holds fixed-size values, then a key and a short metadata field for each, then their
count. It is written once and renamed into place, so processes need no lock, and a killed one
leaves no partial entry. Values are read with plain reads, not mapped, to keep RSS flat.
"""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tellapart.errors import DatasetError
from tellapart.utils.files import (
    PARTIAL_SUFFIX,
    compute_digest,
    get_cache_directory,
    open_atomic,
)

MAX_BYTES = 10 * 10**9  # The segments in use stay even if they exceed this.
MAX_FILE_COUNT = 2000
MAX_OPEN_SEGMENTS = 16  # The entries of smaller segments count as missing, and so are merged.
_PARTIAL_FILE_TIMEOUT = 3600  # Seconds since an unfinished file last grew.
_ENTRY_DTYPE = np.dtype([("key", "S16"), ("metadata", "S32")])
_COUNT_BYTES = 8


def get_store_directory() -> Path:
    """Return the directory of the image cache, creating it for this user alone."""
    directory = get_cache_directory() / "photos"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def make_key(*parts: object) -> bytes:
    """Return a store key for `parts`, each of which must have a stable `repr`."""
    return compute_digest(ascii(parts).encode()).encode()


class _Segment:
    """An open segment, which stays readable even if another process evicts it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()

    def read_entries(self, value_size: int) -> list[tuple[bytes, bytes]]:
        """Return the key and metadata of each value, or nothing if the file is damaged."""
        end = self._file.seek(0, os.SEEK_END) - _COUNT_BYTES
        self._file.seek(max(end, 0))
        count = int.from_bytes(self._file.read(_COUNT_BYTES))
        if count * (value_size + _ENTRY_DTYPE.itemsize) != end:
            return []
        entries = np.empty(count, _ENTRY_DTYPE)
        self.read_into(count * value_size, entries.view(np.uint8).data)
        return list(zip(entries["key"].tolist(), entries["metadata"].tolist(), strict=True))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            self._file.seek(offset)
            byte_count = self._file.readinto(buffer)
        if byte_count != buffer.nbytes:
            raise DatasetError(f"The cache file {self.path} was truncated in use. Run this again.")

    def close(self) -> None:
        self._file.close()


class Entry(NamedTuple):
    """The location of a value, and its metadata."""

    segment: _Segment
    offset: int
    metadata: bytes

    def read_into(self, buffer: memoryview) -> None:
        """Fill `buffer` with the value. Threads may call this concurrently."""
        self.segment.read_into(self.offset, buffer)


class SegmentStore:
    """The entries of one namespace that `keys` asks for, and those added since."""

    def __init__(self, namespace: bytes, value_size: int, keys: Iterable[bytes]) -> None:
        self.entries: dict[bytes, Entry] = {}
        self._prefix = namespace.decode()
        self._value_size = value_size
        self._segments: list[_Segment] = []
        missing_keys = set(keys)
        files = list_files(f"{self._prefix}-*.segment")
        for path in sorted(files, key=lambda path: -files[path].st_size):
            if not missing_keys or len(self._segments) == MAX_OPEN_SEGMENTS:
                break
            with suppress(FileNotFoundError):
                self._open_segment(path, missing_keys)

    def add(self, items: Iterable[tuple[bytes, bytes, bytes]], max_count: int) -> None:
        """Write up to `max_count` triples of key, metadata and value as one new segment."""
        if not max_count:
            return
        path = get_store_directory() / f"{self._prefix}-{secrets.token_hex(8)}.segment"
        byte_count = max_count * (self._value_size + _ENTRY_DTYPE.itemsize)
        evict_files(byte_count, keep={segment.path for segment in self._segments})
        entries = []
        with open_atomic(path) as file:
            for key, metadata, value in items:
                file.write(value)
                entries.append((key, metadata))
            file.write(np.array(entries, _ENTRY_DTYPE).tobytes())
            file.write(len(entries).to_bytes(_COUNT_BYTES))
        self._open_segment(path, {key for key, _ in entries})
        if not entries:
            path.unlink(missing_ok=True)

    def close(self) -> None:
        for segment in self._segments:
            segment.close()

    def _open_segment(self, path: Path, missing_keys: set[bytes]) -> None:
        """Move the keys that the segment at `path` holds from `missing_keys` to `entries`."""
        segment = _Segment(path)
        found = {
            key: Entry(segment, index * self._value_size, metadata)
            for index, (key, metadata) in enumerate(segment.read_entries(self._value_size))
            if key in missing_keys
        }
        if not found:
            segment.close()
            return
        missing_keys.difference_update(found)
        self.entries.update(found)
        self._segments.append(segment)
        with suppress(OSError):  # The file may be evicted already, or belong to another user.
            os.utime(path)


def list_files(pattern: str) -> dict[Path, os.stat_result]:
    """Return the status of the store's files that match `pattern`, most recently used first."""
    files = {}
    for path in get_store_directory().glob(pattern):
        with suppress(FileNotFoundError):
            files[path] = path.stat()
    return dict(sorted(files.items(), key=lambda item: -item[1].st_mtime_ns))


def evict_files(required_bytes: int, keep: Collection[Path] = ()) -> None:
    """Delete abandoned and least recently used files until `required_bytes` more fit."""
    total_bytes = required_bytes
    for rank, (path, status) in enumerate(list_files("*").items()):
        if path.name.endswith(PARTIAL_SUFFIX):
            is_evicted = time.time() - status.st_mtime > _PARTIAL_FILE_TIMEOUT
        else:
            total_bytes += status.st_size
            is_evicted = total_bytes > MAX_BYTES or rank >= MAX_FILE_COUNT
        if is_evicted and path not in keep:
            with suppress(OSError):  # Another process deleted it or, on Windows, has it open.
                path.unlink()
    directory = get_store_directory()
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise DatasetError(
            f"The decoded photos need {required_bytes / 1e9:.1f} GB in {directory}, which has "
            f"{free_bytes / 1e9:.1f} GB free. Free some space, or set TELLAPART_CACHE to another "
            "directory."
        )
