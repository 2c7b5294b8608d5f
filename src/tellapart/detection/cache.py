"""A SQLite cache of each image's detections, after non-maximum suppression (NMS)."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tellapart.data.image_cache import get_file_key
from tellapart.detection.base import Detections, Detector
from tellapart.errors import ModelError
from tellapart.events import track_progress
from tellapart.imaging.boxes import Boxes, compute_iou
from tellapart.imaging.decoding import DecodeOptions
from tellapart.utils.files import get_cache_directory

_CACHE_FILE = "boxes.sqlite"
_MAX_CACHED_IMAGE_COUNT = 500_000
_MIN_SCORE = 0.01  # The lowest valid `crop_confidence`.
_MAX_BOX_COUNT = 20
_NMS_IOU_THRESHOLD = 0.5


def apply_nms(detections: Detections) -> list[list[float]]:
    """Apply greedy NMS, and return rows of a box and its score, best first."""
    rows = np.column_stack(detections).astype(float)
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    rows = rows[rows[:, 4] >= _MIN_SCORE]
    kept_rows: list[list[float]] = []
    while len(rows) and len(kept_rows) < _MAX_BOX_COUNT:
        kept_rows.append(rows[0].round(5).tolist())
        rows = rows[1:][compute_iou(rows[1:, :4], rows[0, :4]) < _NMS_IOU_THRESHOLD]
    return kept_rows


def detect_with_cache(
    detector: Detector, paths: Sequence[Path], class_indices: list[int], options: DecodeOptions
) -> list[Boxes]:
    """Return each image's boxes and scores, `[K, 5]`. Only uncached images reach `detector`."""
    prefix = f"{detector.identity}|{class_indices}|{options}"
    keys = [
        hashlib.sha256(ascii(f"{prefix}|{get_file_key(path)}").encode()).digest() for path in paths
    ]
    cache_path = get_cache_directory() / _CACHE_FILE
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(cache_path, timeout=60, isolation_level=None)) as database:
            _prepare_table(database)
            entries = [_read_entry(database, key) for key in keys]
            missing_indices = [index for index, entry in enumerate(entries) if entry is None]
            if missing_indices:
                missing_paths = [paths[index] for index in missing_indices]
                results = detector.detect_objects(missing_paths, class_indices, options)
                results = track_progress(results, "Finding the subject", len(missing_paths))
                for detections, index in zip(results, missing_indices, strict=True):
                    if detections is not None:  # An unreadable image is tried again next time.
                        entries[index] = json.dumps(apply_nms(detections))
                        statement = "INSERT OR REPLACE INTO boxes VALUES (?, ?)"
                        database.execute(statement, [keys[index], entries[index]])
    except sqlite3.Error as error:
        raise ModelError(f"Cannot use {cache_path} ({error}). It is safe to delete.") from error
    return [np.array(json.loads(entry or "[]")).reshape(-1, 5) for entry in entries]


def _prepare_table(database: sqlite3.Connection) -> None:
    """Create the table if it is missing, and evict its oldest rows."""
    database.execute("PRAGMA synchronous = OFF")  # A row is cheaper to recompute than to flush.
    database.execute("CREATE TABLE IF NOT EXISTS boxes (key BLOB PRIMARY KEY, found TEXT)")
    database.execute(
        "DELETE FROM boxes WHERE rowid < (SELECT max(rowid) FROM boxes) - ?",
        [_MAX_CACHED_IMAGE_COUNT],
    )


def _read_entry(database: sqlite3.Connection, key: bytes) -> str | None:
    row = database.execute("SELECT found FROM boxes WHERE key = ?", [key]).fetchone()
    return str(row[0]) if row else None
