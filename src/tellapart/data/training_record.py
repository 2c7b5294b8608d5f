"""The images that a model was trained on, recognised by their bytes or by their content."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from tellapart.data.dataset import ImageRecord
from tellapart.data.duplicates.descriptors import DESCRIPTOR_DTYPE, Descriptors
from tellapart.data.duplicates.index import DuplicateIndex, Mask, hash_labels
from tellapart.errors import RunError
from tellapart.runs.directory import (
    DESCRIPTORS_FILE,
    TRAINED_ON_FILE,
    read_finished_manifest,
    read_json,
    write_json,
)
from tellapart.utils.files import compute_digest, write_atomic

_DESCRIPTOR_FIELDS = DESCRIPTOR_DTYPE.names or ()


class ImageQuery(NamedTuple):
    """An image to look up. It needs a descriptor only if `match_digest` gives None for it."""

    record: ImageRecord
    digest: str
    descriptor: Descriptors | None = None


@dataclass(frozen=True)
class TrainingRecord:
    """File digests and descriptors of the training images of a run and of its ancestors.

    Runs of formats 1 and 2 stored no descriptors, so their images are recognised by their
    digests alone.
    """

    train_digests: frozenset[str] = frozenset()
    validation_digests: frozenset[str] = frozenset()
    index: DuplicateIndex = field(default_factory=DuplicateIndex.create_empty)

    def match_digest(self, digest: str) -> bool | None:
        """Return whether the file with `digest` was trained on, or None for an unrecorded file."""
        if digest in self.train_digests:
            return True
        return False if digest in self.validation_digests else None

    def find_training_images(self, queries: Sequence[ImageQuery]) -> Mask:
        """Return whether each of `queries` is a training image or a copy of one."""
        mask = np.array([query.digest in self.train_digests for query in queries], bool)
        unrecorded = {
            row: query
            for row, query in enumerate(queries)
            if query.descriptor is not None and self.match_digest(query.digest) is None
        }
        descriptors = np.array([q.descriptor for q in unrecorded.values()], DESCRIPTOR_DTYPE)
        label_ids = hash_labels([query.record for query in unrecorded.values()])
        mask[list(unrecorded)] = self.index.find_originals(descriptors, label_ids) >= 0
        return mask

    def extend(self, child: "TrainingRecord") -> "TrainingRecord":
        """Return the record of a run that started from this one and then trained on `child`."""
        index = child.index.concatenate(self.index)
        # Repeated fine-tuning on the same images would otherwise store them once for each run.
        digests = [compute_digest(descriptor.tobytes()) for descriptor in index.descriptors]
        _, unique_rows = np.unique(digests, return_index=True)
        train_digests = self.train_digests | child.train_digests
        return TrainingRecord(train_digests, child.validation_digests, index.select(unique_rows))

    def save(self, run_directory: Path) -> None:
        digests = {
            "sha256_prefixes": sorted(self.train_digests),
            "validation_sha256_prefixes": sorted(self.validation_digests),
        }
        write_json(run_directory / TRAINED_ON_FILE, digests)
        descriptors = self.index.descriptors
        tensors = {name: np.ascontiguousarray(descriptors[name]) for name in _DESCRIPTOR_FIELDS}
        tensors |= {"label_ids": self.index.label_ids, "thresholds": self.index.thresholds}
        write_atomic(run_directory / DESCRIPTORS_FILE, safetensors.numpy.save(tensors))

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        manifest = read_finished_manifest(run_directory)
        digests = read_json(run_directory / TRAINED_ON_FILE)
        has_descriptors = manifest["format"] >= 3
        return cls(
            frozenset(digests["sha256_prefixes"]),
            frozenset(digests.get("validation_sha256_prefixes", ())),
            _load_index(run_directory / DESCRIPTORS_FILE)
            if has_descriptors
            else DuplicateIndex.create_empty(),
        )


def _load_index(path: Path) -> DuplicateIndex:
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
        descriptors = np.empty(len(tensors["label_ids"]), DESCRIPTOR_DTYPE)
        for name in _DESCRIPTOR_FIELDS:
            descriptors[name] = tensors[name]
        return DuplicateIndex(descriptors, tensors["label_ids"], tensors["thresholds"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise RunError(f"{path} is damaged: {error}") from error
