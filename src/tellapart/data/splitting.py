"""Grouped, stratified and stable validation splits and cross-validation folds.

Every choice follows a seeded hash of the images' content ids, never their order or their number.
Adding images therefore moves only as many others as the class balance requires.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

# Class indices `[N]`, or multi-hot rows `[N, classes]`.
Targets = npt.NDArray[np.int64] | npt.NDArray[np.float32]

_NO_LABEL = -1  # The stratum of the multi-label images that have no label.
_MAX_QUOTA_RATIO = 1.5  # A whole group may overshoot a class's quota by this factor.
# The fraction of a class that may be held out so that a class in the same group is scored.
_MAX_COLLATERAL_FRACTION = 0.25


class _Group(NamedTuple):
    indices: list[int]
    class_counts: Counter[int]
    key: bytes  # The seeded hash that ranks the group.


def select_validation_mask(
    targets: Targets,
    group_ids: Iterable[Hashable],
    image_ids: Sequence[str],
    fraction: float,
    limit: int,
    seed: int,
    ineligible: npt.NDArray[np.bool_] | None = None,
) -> npt.NDArray[np.bool_]:
    """Return a mask `[N]` of the images to hold out: whole groups, `fraction` of each class.

    Every class keeps a training image. A class with two groups or more gives at least one, even
    past `limit` (0 for no limit), unless that would take too much of the other classes. A group
    with an `ineligible` image always trains. A `fraction` of 0 holds out nothing.
    """
    mask = np.zeros(len(targets), bool)
    if fraction == 0 or not len(targets):
        return mask
    groups, class_sizes = _collect_groups(targets, group_ids, image_ids, seed)
    if ineligible is not None and ineligible.any():
        groups = [group for group in groups if not ineligible[group.indices].any()]
    image_count = min(round(fraction * len(targets)), limit or len(targets))
    quotas = _apportion(class_sizes, round(image_count * class_sizes.total() / len(targets)))
    held_out_counts: Counter[int] = Counter()

    def hold_out(group: _Group) -> None:
        counts = group.class_counts
        if all(held_out_counts[c] + n < class_sizes[c] for c, n in counts.items()):
            mask[group.indices] = True
            held_out_counts.update(counts)

    for group in groups:
        if all(
            held_out_counts[c] < quotas[c] >= (held_out_counts[c] + n) / _MAX_QUOTA_RATIO
            for c, n in group.class_counts.items()
        ):
            hold_out(group)
    # A class whose groups are all too large for its quota gives its smallest.
    for group in sorted(groups, key=lambda group: len(group.indices)):
        counts = group.class_counts
        scored = {c: held_out_counts[c] + n for c, n in counts.items() if held_out_counts[c]}
        if len(scored) < len(counts) and all(
            count <= max(_MAX_QUOTA_RATIO * quotas[c], _MAX_COLLATERAL_FRACTION * class_sizes[c])
            for c, count in scored.items()
        ):
            hold_out(group)
    return mask


def assign_folds(
    targets: Targets,
    group_ids: Iterable[Hashable],
    image_ids: Sequence[str],
    fold_count: int,
    seed: int,
) -> npt.NDArray[np.int64]:
    """Return each image's fold `[N]`, by rendezvous hashing with bounded loads.

    Each group goes whole, largest first, to its most preferred fold that has room in all of its
    classes, or else to the fold with the least of them. No fold is empty unless there are fewer
    groups than folds.
    """
    groups, class_sizes = _collect_groups(targets, group_ids, image_ids, seed)
    fold_counts = [Counter[int]() for _ in range(fold_count)]
    fold_groups: list[list[_Group]] = [[] for _ in range(fold_count)]

    def has_room(fold: int, group: _Group) -> bool:
        return all(
            fold_counts[fold][c] + n <= class_sizes[c] / fold_count
            for c, n in group.class_counts.items()
        )

    def compute_load(fold: int, group: _Group) -> float:
        counts = group.class_counts
        return sum(fold_counts[fold][c] * n / class_sizes[c] ** 2 for c, n in counts.items())

    for group in sorted(groups, key=lambda group: -len(group.indices)):
        preference = sorted(range(fold_count), key=lambda fold: _hash_key(fold, group.key))
        chosen = next((fold for fold in preference if has_room(fold, group)), None)
        if chosen is None:
            chosen = min(preference, key=lambda fold: compute_load(fold, group))
        fold_counts[chosen].update(group.class_counts)
        fold_groups[chosen].append(group)

    for members in fold_groups:
        donor = max(fold_groups, key=len)
        if not members and len(donor) > 1:
            members.append(donor.pop())
    folds = np.zeros(len(targets), np.int64)
    for fold, members in enumerate(fold_groups):
        folds[[index for group in members for index in group.indices]] = fold
    return folds


def _collect_groups(
    targets: Targets, group_ids: Iterable[Hashable], image_ids: Sequence[str], seed: int
) -> tuple[list[_Group], Counter[int]]:
    """Return the groups in the order in which they are assigned, and each class's image count."""
    if targets.ndim == 1:
        image_classes = [[target] for target in targets.tolist()]
    else:
        image_classes = [np.flatnonzero(row).tolist() or [_NO_LABEL] for row in targets]
    members = defaultdict(list)
    for index, group_id in enumerate(group_ids):
        members[group_id].append(index)
    groups = []
    for indices in members.values():
        class_counts = Counter(c for index in indices for c in image_classes[index])
        # The smallest of the members' hashes would rank large groups first, so hash one id.
        smallest_id = min(image_ids[index] for index in indices)
        groups.append(_Group(indices, class_counts, _hash_key(seed, smallest_id.encode())))
    groups.sort(key=lambda group: group.key)
    class_sizes = Counter(c for classes in image_classes for c in classes)
    if targets.ndim == 2:
        # Iterative stratification: rare labels choose before common ones fill their quotas.
        # Sizes are compared by order of magnitude, so that a few more images keep the order.
        groups.sort(key=lambda g: min(class_sizes[c] for c in g.class_counts).bit_length())
    return groups, class_sizes


def _hash_key(salt: int, key: bytes) -> bytes:
    return hashlib.blake2b(b"%d:%b" % (salt, key), digest_size=8).digest()


def _apportion(class_sizes: Counter[int], total: int) -> dict[int, int]:
    """Divide `total` in proportion, by the largest remainder method, with at least one each."""
    size_sum = class_sizes.total()
    exact = {c: class_sizes[c] * total / size_sum for c in sorted(class_sizes)}
    quotas = {c: max(int(amount), 1) for c, amount in exact.items()}
    by_shortfall = sorted(exact, key=lambda c: quotas[c] - exact[c])
    for c in by_shortfall[: max(total - sum(quotas.values()), 0)]:
        quotas[c] += 1
    return quotas
