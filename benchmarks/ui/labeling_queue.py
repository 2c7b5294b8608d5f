"""Simulate labelling in the order of the UI's queue, against random order.

    python -m benchmarks.ui.labeling_queue DATA/seedlings DATA/birds --seeds 0 1 2 3 4

train/ is the unlabelled pool, and its labels stand for the user's answers. Each seed draws the
first 20 labels at random, and the others come 20 at a time. The score is the accuracy on test/ of
the UI's linear probe on frozen embeddings: no network is trained. The embeddings are cached in the
user's cache directory.
"""

import numpy as np

from benchmarks.common import harness
from tellapart.data.loading import load_dataset
from tellapart.evaluation.active_learning import (
    QUEUE_LENGTH,
    compute_features,
    fit_ridge_probe,
    select_queue,
)
from tellapart.evaluation.predictions import encode_targets
from tellapart.imaging.decoding import load_image
from tellapart.utils.files import compute_digest, get_cache_directory

LABEL_COUNTS = range(QUEUE_LENGTH, 301, QUEUE_LENGTH)
REPORTED_COUNTS = (60, 120, 180, 240, 300)
BATCH_SIZE = 16


def load_embeddings(paths):
    from tellapart.workflows.embed import EMBEDDING_IMAGE_SIZE, EMBEDDING_MODEL, embed_batches

    key = compute_digest(repr((EMBEDDING_MODEL, EMBEDDING_IMAGE_SIZE, paths)).encode())
    cache_path = get_cache_directory() / f"benchmark-embeddings-{key}.npy"
    if not cache_path.exists():
        batches = (
            np.stack(
                [
                    load_image(path, EMBEDDING_IMAGE_SIZE, "bilinear")
                    for path in paths[start : start + BATCH_SIZE]
                ]
            )
            for start in range(0, len(paths), BATCH_SIZE)
        )
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, np.concatenate(list(embed_batches(batches))))
    return np.load(cache_path)


def order_randomly(probe, pool_features):
    return np.arange(min(QUEUE_LENGTH, len(pool_features)))  # The pool is shuffled.


def order_by_margin(probe, pool_features):
    return np.argsort(probe.predict(pool_features)[1])[:QUEUE_LENGTH]


STRATEGIES = {"random": order_randomly, "least margin": order_by_margin, "queue": select_queue}


def simulate_labeling(features, targets, pool_count, select_batch, seed):
    """Return the accuracy on the rows from `pool_count` on, at each of `LABEL_COUNTS`."""
    labeled, pool = np.split(np.random.default_rng(seed).permutation(pool_count), [QUEUE_LENGTH])
    accuracies = []
    for _ in LABEL_COUNTS:
        probe = fit_ridge_probe(features[labeled], targets[labeled])
        predicted, _ = probe.predict(features[pool_count:])
        accuracies.append((predicted == targets[pool_count:]).all(axis=1).mean())
        batch = select_batch(probe, features[pool])
        labeled = np.concatenate([labeled, pool[batch]])
        pool = np.delete(pool, batch)
    return accuracies


def main():
    args = harness.create_parser(__doc__).parse_args()
    rows = []
    for data in args.data:
        dataset = load_dataset(data)
        records = dataset.train + dataset.test
        features = compute_features(load_embeddings([record.path for record in records]))
        targets = encode_targets([record.labels for record in records], dataset.class_names)
        curves = {}
        for name, select_batch in STRATEGIES.items():
            accuracies = [
                simulate_labeling(features, targets, len(dataset.train), select_batch, seed)
                for seed in args.seeds
            ]
            curves[name] = dict(zip(LABEL_COUNTS, np.mean(accuracies, axis=0), strict=True))
            target = curves["random"][LABEL_COUNTS[-1]]
            counts = (count for count, value in curves[name].items() if value >= target - 1e-9)
            cells = [f"{curves[name][count]:.1%}" for count in REPORTED_COUNTS]
            rows.append([data.name, name, *cells, next(counts, "over 300")])
    header = ["Data", "Order", *REPORTED_COUNTS, "Labels to match random at 300"]
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()
