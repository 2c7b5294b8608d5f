"""Cache the matches within a dataset, so that only added images need a search."""

import io
import secrets
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from tellapart.data.duplicates.descriptors import DESCRIPTOR_VERSION, Descriptors
from tellapart.data.duplicates.search import MATCH_DTYPE, Matches, find_matches_within
from tellapart.data.segment_store import get_store_directory, list_files, make_key
from tellapart.utils.files import write_atomic

_MAX_CANDIDATE_FILES = 16
_MIN_CACHED_IMAGES = 500  # A smaller search takes less time than it is worth to reuse.
_MAX_NEW_FRACTION = 0.25


def load_matches(descriptors: Descriptors, image_ids: Sequence[str], namespace: bytes) -> Matches:
    """Return the matches within `descriptors`, reusing the most similar earlier search."""
    all_indices = np.arange(len(descriptors))
    if len(descriptors) < _MIN_CACHED_IMAGES:
        return find_matches_within(descriptors, all_indices)
    prefix = make_key("matches", DESCRIPTOR_VERSION, namespace).decode()
    keys = _make_unique_keys(image_ids)
    matches = np.empty(0, MATCH_DTYPE)
    is_new = np.ones(len(keys), bool)
    for path in islice(list_files(f"{prefix}-*.npz"), _MAX_CANDIDATE_FILES):
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):  # Evicted or damaged.
            cached_matches, is_unsearched = _read_search(path, keys)
            if is_unsearched.mean() < min(is_new.mean(), _MAX_NEW_FRACTION):
                matches = cached_matches
                is_new = is_unsearched
        if not is_new.any():
            return matches

    matches = np.concatenate([matches, find_matches_within(descriptors, all_indices[is_new])])
    content = io.BytesIO()
    np.savez(content, keys=np.array(keys), matches=matches)
    write_atomic(get_store_directory() / f"{prefix}-{secrets.token_hex(8)}.npz", content.getvalue())
    return matches


def _make_unique_keys(image_ids: Sequence[str]) -> list[bytes]:
    """Number the occurrences of each id, because identical files share one."""
    occurrence_counts: dict[str, int] = {}
    keys = []
    for image_id in image_ids:
        occurrence_counts[image_id] = occurrence_counts.get(image_id, 0) + 1
        keys.append(f"{image_id}:{occurrence_counts[image_id]}".encode())
    return keys


def _read_search(path: Path, keys: Sequence[bytes]) -> tuple[Matches, np.ndarray]:
    """Return the saved matches between `keys`, and a mask of the keys that need a search."""
    with path.open("rb") as file, np.load(file) as arrays:
        saved_keys = arrays["keys"].tolist()
        matches = arrays["matches"]
    indices = {key: index for index, key in enumerate(keys)}
    new_indices = np.array([indices.get(key, -1) for key in saved_keys])
    is_unsearched = ~np.isin(np.arange(len(keys)), new_indices)
    ends = new_indices[[matches["query"], matches["reference"]]]
    matches["query"], matches["reference"] = ends
    is_kept = (ends >= 0).all(0)
    # Two images may have been connected only through one that has since been removed.
    orphans = ends[:, ~is_kept].max(0)
    is_unsearched[orphans[orphans >= 0]] = True
    return matches[is_kept], is_unsearched
