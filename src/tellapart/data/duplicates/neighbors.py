"""Approximate nearest neighbours by cosine similarity, in a constant time for each query.

This is locality-sensitive hashing with random hyperplanes. Each table sorts the references by
their hash and cuts them into buckets of one size, so a crowded hash costs no more than another.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.intp]

_BUCKET_SIZE = 256
_HASH_BITS = 24
_CHUNK_SIZE = 4096
_MAX_SAMPLE_SIZE = 4096


def find_nearest_neighbors(
    queries: npt.NDArray[Any],
    references: npt.NDArray[Any],
    query_owners: Indices,
    reference_owners: Indices,
    table_count: int,
) -> tuple[Indices, npt.NDArray[np.float32]]:
    """Return the best reference found for each query, and their dot product.

    References with the query's owner are excluded. If that leaves none, the product is -inf.
    """
    rng = np.random.default_rng(0)
    center = references[:: len(references) // _MAX_SAMPLE_SIZE + 1].mean(0, dtype=np.float32)
    bucket_count = -(-len(references) // _BUCKET_SIZE)
    bounds = np.linspace(0, len(references), bucket_count + 1).astype(np.intp)
    neighbors = np.zeros(len(queries), np.intp)
    best_products = np.full(len(queries), -np.inf, np.float32)
    for _ in range(table_count if bucket_count > 1 else 1):
        planes = np.linalg.qr(rng.normal(size=(references.shape[1], _HASH_BITS)))[0]
        planes = planes.astype(np.float32)
        hashes = _compute_hashes(references, center, planes)
        order = np.argsort(hashes)
        query_order = order
        query_bounds = bounds
        if queries is not references:
            query_hashes = _compute_hashes(queries, center, planes)
            query_order = np.argsort(query_hashes)
            starts = np.searchsorted(query_hashes[query_order], hashes[order[bounds[1:-1]]])
            query_bounds = np.array([0, *starts, len(queries)])

        for bucket in np.flatnonzero(np.diff(query_bounds)):
            columns = order[bounds[bucket] : bounds[bucket + 1]]
            rows = query_order[query_bounds[bucket] : query_bounds[bucket + 1]]
            products = queries[rows].astype(np.float32) @ references[columns].astype(np.float32).T
            products[query_owners[rows, None] == reference_owners[columns]] = -np.inf
            best = products.argmax(1)
            maxima = products[np.arange(len(rows)), best]
            is_better = maxima > best_products[rows]
            neighbors[rows[is_better]] = columns[best[is_better]]
            best_products[rows[is_better]] = maxima[is_better]
    return neighbors, best_products


def _compute_hashes(
    vectors: npt.NDArray[Any], center: npt.NDArray[np.float32], planes: npt.NDArray[np.float32]
) -> npt.NDArray[np.float32]:
    """Return the side of each hyperplane that each vector is on, as the bits of one number."""
    bit_values = 2 ** np.arange(_HASH_BITS, dtype=np.float32)
    chunks = (vectors[start : start + _CHUNK_SIZE] for start in range(0, len(vectors), _CHUNK_SIZE))
    return np.concatenate([((chunk - center) @ planes > 0) @ bit_values for chunk in chunks])
