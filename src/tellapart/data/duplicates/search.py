"""Find the pairs of images that are similar enough to be copies. Labels play no part here."""

import numpy as np
import numpy.typing as npt

from tellapart.data.duplicates.alignment import compute_aligned_distances
from tellapart.data.duplicates.descriptors import (
    KEYPOINT_COUNT,
    PATCH_NORM,
    Descriptors,
    Floats,
    get_dct_vectors,
)
from tellapart.data.duplicates.neighbors import Indices, find_nearest_neighbors
from tellapart.utils.graphs import find_connected_components

Matches = npt.NDArray[np.void]  # Of `MATCH_DTYPE`.

# Both distances are 1 minus a cosine similarity.
MATCH_DTYPE = np.dtype(
    [("query", "<i4"), ("reference", "<i4"), ("dct_distance", "<f4"), ("aligned_distance", "<f4")]
)
MAX_DCT_DISTANCE = 0.15
MAX_ALIGNED_DISTANCE = 0.08

_DCT_TABLE_COUNT = 8
_PATCH_TABLE_COUNT = 6
_CANDIDATES_PER_IMAGE = 3
_VOTE_POLE = 1.03  # A vote weighs 1 / (this - cosine), so a close match outweighs several others.
_MAX_ROUND_COUNT = 4
_BATCH_SIZE = 512


def find_matches(queries: Descriptors, references: Descriptors) -> Matches:
    """Return the matches of each of `queries` among `references`."""
    query_owners = np.full(len(queries), -1)
    pairs = _propose_pairs(queries, references, query_owners, np.arange(len(references)))
    return _verify_pairs(queries, references, pairs)


def find_matches_within(descriptors: Descriptors, query_indices: Indices) -> Matches:
    """Return enough matches to connect each of `query_indices` to all of its copies.

    An image's nearest neighbours may all be copies that it is already connected to. As in
    Borůvka's algorithm, later rounds therefore search only between different components.
    """
    count = len(descriptors)
    owners = np.arange(count)
    queries = descriptors if len(query_indices) == count else descriptors[query_indices]
    pairs = _propose_pairs(queries, descriptors, query_indices, owners)
    pairs[:, 0] = query_indices[pairs[:, 0]]
    # Video frames are listed in order, so neighbours in the list are always compared.
    previous = np.union1d(
        query_indices[query_indices > 0] - 1, query_indices[query_indices < count - 1]
    )
    pairs = np.concatenate([pairs, np.column_stack([previous, previous + 1])])
    matches = new_matches = _verify_pairs(descriptors, descriptors, np.sort(pairs))

    for _ in range(_MAX_ROUND_COUNT - 1):
        if not len(new_matches):
            break
        owners = np.array(
            find_connected_components(count, matches[["query", "reference"]].tolist())
        )
        active = np.flatnonzero(np.isin(owners, owners[new_matches["query"]]))
        subset = descriptors[active]
        pairs = active[_propose_pairs(subset, subset, owners[active], owners[active])]
        new_matches = _verify_pairs(descriptors, descriptors, np.sort(pairs))
        matches = np.concatenate([matches, new_matches])
    return matches


def _propose_pairs(
    queries: Descriptors, references: Descriptors, query_owners: Indices, reference_owners: Indices
) -> Indices:
    """Return `[M, 2]` query and reference indices that have different owners and may match."""
    if not len(queries) or not len(references):
        return np.empty((0, 2), np.intp)
    is_self_search = queries is references
    vectors = get_dct_vectors(references)
    dct_neighbors, _ = find_nearest_neighbors(
        vectors if is_self_search else get_dct_vectors(queries),
        vectors,
        query_owners,
        reference_owners,
        _DCT_TABLE_COUNT,
    )
    patches = np.concatenate(references["patches"])
    patch_neighbors, products = find_nearest_neighbors(
        patches if is_self_search else np.concatenate(queries["patches"]),
        patches,
        query_owners.repeat(KEYPOINT_COUNT),
        reference_owners.repeat(KEYPOINT_COUNT),
        _PATCH_TABLE_COUNT,
    )
    voted = _count_votes(patch_neighbors // KEYPOINT_COUNT, products)
    candidates = np.column_stack([dct_neighbors, voted])
    rows, columns = np.nonzero(query_owners[:, None] != reference_owners[candidates])
    return np.column_stack([rows, candidates[rows, columns]])


def _count_votes(images: Indices, products: Floats) -> Indices:
    """Return the images that each query's keypoints vote for most, weighted by similarity."""
    images = images.reshape(-1, KEYPOINT_COUNT)
    weights = (1 / (_VOTE_POLE - products / PATCH_NORM**2)).reshape(-1, KEYPOINT_COUNT)
    scores = np.zeros_like(weights)
    for keypoint in range(KEYPOINT_COUNT):
        first_voter = (images == images[:, keypoint, None]).argmax(1)
        scores[np.arange(len(images)), first_voter] += weights[:, keypoint]
    return np.take_along_axis(images, np.argsort(-scores)[:, :_CANDIDATES_PER_IMAGE], 1)


def _verify_pairs(queries: Descriptors, references: Descriptors, pairs: Indices) -> Matches:
    """Measure the distances of the distinct `pairs`, and return those within either maximum."""
    codes = np.unique(pairs[:, 0] * len(references) + pairs[:, 1])
    matches = np.zeros(len(codes), MATCH_DTYPE)
    matches["query"], matches["reference"] = np.divmod(codes, max(len(references), 1))
    for start in range(0, len(matches), _BATCH_SIZE):
        batch = matches[start : start + _BATCH_SIZE]
        first = queries[batch["query"]]
        second = references[batch["reference"]]
        batch["dct_distance"] = 1 - (get_dct_vectors(first) * get_dct_vectors(second)).sum(1)
        batch["aligned_distance"] = compute_aligned_distances(first, second)
    is_close = matches["dct_distance"] <= MAX_DCT_DISTANCE
    return matches[is_close | (matches["aligned_distance"] <= MAX_ALIGNED_DISTANCE)]
