"""Running the frozen teachers, and caching each image's features by its content."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.backends.base import Backend
from tellapart.backends.distributed import SINGLE_PROCESS, DistributedContext
from tellapart.data.preparation import ImageSubset
from tellapart.events import track_progress
from tellapart.imaging.decoding import Pixels
from tellapart.models.teachers import TeacherSpec, load_teacher
from tellapart.training.loader import EVAL_BATCH_SIZE, iter_eval_batches
from tellapart.utils.devices import select_compute_dtype, to_device
from tellapart.utils.files import compute_digest, get_cache_directory

_CACHE_FILE = "teacher-features.sqlite"
_MAX_CACHED_ROWS = 200_000  # About 400 MB.


@dataclass(frozen=True)
class Teacher:
    """A frozen teacher on a device."""

    backend: Backend
    image_size: int

    @classmethod
    def load(
        cls,
        spec: TeacherSpec,
        device: torch.device,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> Self:
        backend = Backend(load_teacher(spec), device, select_compute_dtype(device), distributed)
        return cls(backend, spec.image_size)

    def resize_batch(self, pixels: Pixels | Tensor) -> Tensor:
        batch = to_device(pixels, self.backend.device).permute(0, 3, 1, 2).float()
        batch = functional.interpolate(batch, self.image_size, mode="bilinear", antialias=True)
        return batch.permute(0, 2, 3, 1)

    def embed_images(self, samples: ImageSubset, phase: str) -> Tensor:
        """Return the features of `samples`, on the CPU."""
        batch_count = -(-len(samples) // EVAL_BATCH_SIZE)
        batches = track_progress(iter_eval_batches(samples), phase, batch_count)
        return self.backend.predict_batches(map(self.resize_batch, batches))


def compute_teacher_features(
    specs: Sequence[TeacherSpec], samples: ImageSubset, device: torch.device
) -> Tensor:
    """Return the teachers' concatenated features `[N, features]`, computing only uncached ones."""
    digests = [compute_digest(samples[index].tobytes()) for index in range(len(samples))]
    columns = []
    for teacher_number, spec in enumerate(specs, start=1):
        keys = [f"{spec.repository}|{spec.image_size}|{digest}" for digest in digests]
        rows = _read_cached_rows(keys)
        missing = [index for index, key in enumerate(keys) if key not in rows]
        if missing:
            phase = f"Running teacher {teacher_number} of {len(specs)}"
            features = Teacher.load(spec, device).embed_images(
                samples.select(np.array(missing)), phase
            )
            # Rounded here, so that a training gets the same values with and without the cache.
            new_rows = {
                keys[i]: row.tobytes()
                for i, row in zip(missing, features.half().numpy(), strict=True)
            }
            _write_cached_rows(new_rows)
            rows |= new_rows
        columns.append(np.stack([np.frombuffer(rows[key], np.float16) for key in keys]))
    return torch.from_numpy(np.concatenate(columns, axis=1)).float()


def _connect_cache() -> sqlite3.Connection:
    connection = sqlite3.connect(get_cache_directory() / _CACHE_FILE)
    connection.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)")
    return connection


def _read_cached_rows(keys: Sequence[str]) -> dict[str, bytes]:
    rows: dict[str, bytes] = {}
    # A locked or damaged cache only costs the time to compute the features again.
    with suppress(sqlite3.Error), closing(_connect_cache()) as connection:
        for key in keys:
            rows.update(connection.execute("SELECT * FROM features WHERE key = ?", (key,)))
    return rows


def _write_cached_rows(rows: dict[str, bytes]) -> None:
    with suppress(sqlite3.Error), closing(_connect_cache()) as connection, connection:
        connection.executemany("REPLACE INTO features VALUES (?, ?)", rows.items())
        connection.execute(
            "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?",
            (_MAX_CACHED_ROWS,),
        )
