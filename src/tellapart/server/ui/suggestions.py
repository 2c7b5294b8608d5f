"""A project's suggested labels, similarity groups and labelling queue."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tellapart.evaluation import active_learning
from tellapart.evaluation.active_learning import Indices, Matrix
from tellapart.evaluation.predictions import encode_targets
from tellapart.server.ui.image_cache import ImageCache
from tellapart.server.ui.project import ProjectState


@dataclass(frozen=True)
class _FeatureTable:
    ids: list[str] = field(default_factory=list)
    features: Matrix = field(default_factory=lambda: np.empty((0, 1), np.float32))
    groups: list[Indices] = field(default_factory=list)


class SuggestionEngine:
    """Refits a linear probe to the current labels on request. Nothing that it suggests is saved."""

    def __init__(self, cache: ImageCache) -> None:
        self.feature_revision = 0
        self._cache = cache
        self._table = _FeatureTable()
        self._reload_lock = threading.Lock()
        self._compute_lock = threading.Lock()  # So that many tabs do not multiply the memory.

    def reload_features(self, image_ids: Collection[str]) -> None:
        """Recompute the features and the groups from the cached embeddings of `image_ids`."""
        with self._reload_lock:
            ids, embeddings = self._cache.read_embeddings(image_ids)
            if ids and ids != self._table.ids:
                features = active_learning.compute_features(embeddings)
                groups = active_learning.group_by_similarity(features)
                self._table = _FeatureTable(ids, features, groups)
                self.feature_revision += 1

    def compute_suggestions(self, state: ProjectState) -> dict[str, Any]:
        """Return the `labels` and `margins` for unlabelled `ids`, with `groups` and `queue`."""
        with self._compute_lock:
            table = self._table
            entries = [state.entries.get(image_id) for image_id in table.ids]
            labels_by_row = {
                row: entry.labels
                for row, entry in enumerate(entries)
                if entry and entry.labels is not None
            }
            is_unlabeled = np.array(
                [bool(entry and entry.labels is None) for entry in entries], bool
            )
            probe = active_learning.fit_ridge_probe(
                table.features[list(labels_by_row)],
                encode_targets(list(labels_by_row.values()), state.classes),
                state.is_multi_label,
            )
            ids = np.array(table.ids, object)
            pool_ids = ids[is_unlabeled]
            pool_features = table.features[is_unlabeled]
            result = {
                "groups": [ids[group[is_unlabeled[group]]].tolist() for group in table.groups],
                "queue": pool_ids[active_learning.select_queue(probe, pool_features)].tolist(),
            }
            if not probe.can_predict:
                return result | {"ids": [], "labels": [], "margins": []}
            mask, margins = probe.predict(pool_features)
            labels: list[list[str]] = [[] for _ in pool_ids]
            for row, class_index in np.argwhere(mask).tolist():
                labels[row].append(state.classes[class_index])
            rounded_margins = margins.astype(float).round(3).tolist()
            return result | {"ids": pool_ids.tolist(), "labels": labels, "margins": rounded_margins}
