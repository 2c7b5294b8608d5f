"""Time the preparation of 5,000 images: cold, again, after adding 50, and after relabelling 50.

python -m benchmarks.data.cache_reuse DATA/cars
"""

import argparse
import os
import random
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.common import harness
from tellapart.data.image_cache import open_image_cache
from tellapart.data.loading import read_dataset
from tellapart.data.preparation import prepare_dataset

IMAGE_SIZE = 192
CHANGED_COUNT = 50


def time_preparation(dataset, records):
    """Return the CPU seconds to decode, group and split `records`."""
    start_time = time.process_time()
    with open_image_cache([record.path for record in records], IMAGE_SIZE, "bilinear") as cache:
        dataset = replace(dataset, train=records)
        prepare_dataset(dataset, cache, validation_fraction=0.1, validation_limit=500, seed=0)
    return time.process_time() - start_time


def time_random_read(records):
    """Return the CPU seconds to read one image from the cache, in random order."""
    with open_image_cache([record.path for record in records], IMAGE_SIZE, "bilinear") as cache:
        indices = random.Random(0).sample(range(len(records)), len(records))
        start_time = time.process_time()
        for index in indices:
            cache[index]
        return (time.process_time() - start_time) / len(records)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with train/")
    parser.add_argument("--images", type=int, default=5000)
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data / "train")
    extended = random.Random(0).sample(dataset.train, arguments.images + CHANGED_COUNT)
    records = extended[CHANGED_COUNT:]
    relabeled = [record._replace(labels=records[0].labels) for record in extended[:CHANGED_COUNT]]
    steps = {
        "cold": records,
        "unchanged": records,
        f"{CHANGED_COUNT} added": extended,
        f"{CHANGED_COUNT} relabelled": relabeled + records,
    }
    with harness.create_temporary_directory() as directory:
        os.environ["TELLAPART_CACHE"] = str(directory)
        seconds = {name: time_preparation(dataset, step) for name, step in steps.items()}
        read_seconds = time_random_read(extended)
    rows = [[name, f"{s:.2f}", f"{s / seconds['cold']:.1%}"] for name, s in seconds.items()]
    harness.print_table(["preparation", "CPU seconds", "of cold"], rows)
    print(f"\nA random read takes {1e6 * read_seconds:.0f} CPU microseconds.")


if __name__ == "__main__":
    main()
