"""Time the search for copies on synthetic descriptors, of which 1% are exact copies.

python -m benchmarks.data.search_scaling --images 50000 500000
"""

import argparse
import time

import numpy as np

from benchmarks.common import harness
from tellapart.data.duplicates.descriptors import DESCRIPTOR_DTYPE, PATCH_NORM
from tellapart.data.duplicates.index import DuplicateIndex
from tellapart.data.duplicates.search import find_matches_within

CHUNK_SIZE = 10_000


def generate_descriptors(count):
    """Return random descriptors, with the first 1% repeated at the end."""
    rng = np.random.default_rng(0)
    descriptors = np.zeros(count, DESCRIPTOR_DTYPE)
    for start in range(0, count, CHUNK_SIZE):
        chunk = descriptors[start : start + CHUNK_SIZE]
        chunk["aspect_ratio"] = 1
        chunk["thumbnail"] = rng.integers(0, 256, chunk["thumbnail"].shape, np.uint8)
        for name, norm in {"dct": 1, "keypoints": 0.3, "patches": PATCH_NORM}.items():
            values = rng.random(chunk[name].shape, np.float32) - 0.5
            chunk[name] = norm * values / np.linalg.norm(values, axis=-1, keepdims=True)
    descriptors[-(count // 100) :] = descriptors[: count // 100]
    return descriptors


def measure_search(count):
    descriptors = generate_descriptors(count)
    start_time = time.process_time()
    index = DuplicateIndex.build(descriptors, np.zeros(count, np.int64))
    copy_ids = index.connect_copies(find_matches_within(descriptors, np.arange(count)))
    milliseconds = 1000 * (time.process_time() - start_time) / count
    recall = np.mean(copy_ids[-(count // 100) :] == copy_ids[: count // 100])
    return [f"{count:,}", f"{milliseconds:.3f}", f"{recall:.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[50_000, 500_000])
    rows = [measure_search(count) for count in parser.parse_args().images]
    harness.print_table(["images", "CPU ms per image", "copies found"], rows)


if __name__ == "__main__":
    main()
