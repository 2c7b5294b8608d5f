"""Numba's on-disk cache, with integrity checks and one version for all the kernels.

Numba raises on a truncated cache file and executes a corrupt one. It also ignores edits to the
modules whose functions a kernel inlines.
"""

import functools
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


@functools.cache
def hash_sources(directory: Path) -> str:
    """Return the SHA-256 digest of the Python files in `directory`."""
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _VerifiedCacheFile(IndexDataCacheFile):
    """Treats a damaged index (.nbi) or data file (.nbc) as a cache miss."""

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((key, data))
        with suppress(OSError):  # On a full disk, the next process compiles again.
            super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise any type.
            checksum, payload = super().load(key)
            if hashlib.sha256(payload).digest() == checksum:
                saved_key, data = pickle.loads(payload)
                # Concurrent processes can assign one data file to two signatures.
                if saved_key == key:
                    return data
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}


class KernelCache(FunctionCache):
    """Caches one function until any module in its directory changes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = hash_sources(Path(function.__code__.co_filename).parent)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp
        )
