"""Measure how many transformed copies join their original's group, and how many originals merge.

    python -m benchmarks.data.copy_detection DATA/cars DATA/seedlings DATA/birds

Public datasets contain copies of their own. A merge is therefore checked independently: it is
confirmed if SIFT features of the full-size images agree on a homography.
"""

import argparse
import os
import random
import time
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageEnhance, ImageOps
from PIL.Image import Resampling

from benchmarks.common import harness
from tellapart.data.groups import find_duplicate_groups
from tellapart.data.image_cache import open_image_cache
from tellapart.data.loading import read_dataset
from tellapart.imaging.decoding import decode_image
from tellapart.utils.graphs import find_connected_components

IMAGE_SIZE = 192
MIN_SIFT_INLIERS = 25


def crop_randomly(image, rng, area=0.6):
    width, height = (round(length * area**0.5) for length in image.size)
    left = rng.randint(0, image.width - width)
    top = rng.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


TRANSFORMS = {
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "quarter turn": lambda image, rng: image.rotate(rng.choice([90, 270]), expand=True),
    "rotated 20°": lambda image, rng: image.rotate(rng.choice([-20, 20]), Resampling.BILINEAR),
    "cropped to 60%": crop_randomly,
    "brightened 30%": lambda image, rng: ImageEnhance.Brightness(image).enhance(1.3),
}


def group_records(records):
    """Return each record's group of copies, and the CPU seconds that it took after decoding."""
    with open_image_cache([record.path for record in records], IMAGE_SIZE, "bilinear") as cache:
        start_time = time.process_time()
        _, copy_ids = find_duplicate_groups(records, cache, range(len(records)))
        return copy_ids, time.process_time() - start_time


def measure_recall(records, transform, copy_count, directory):
    """Add copies of `copy_count` records, and return the fraction in their original's group."""
    rng = random.Random(0)
    originals = rng.sample(range(len(records)), min(copy_count, len(records)))
    copies = [records[index]._replace(path=directory / f"{index}.jpg") for index in originals]
    for index, copy in zip(originals, copies, strict=True):
        transform(decode_image(records[index].path), rng).save(copy.path, quality=85)
    copy_ids = np.array(group_records(records + copies)[0])
    return np.mean(copy_ids[originals] == copy_ids[len(records) :])


def count_sift_inliers(first_image, second_image):
    sift = cv2.SIFT_create()
    (first_points, first_features), (second_points, second_features) = (
        sift.detectAndCompute(np.asarray(image.convert("L")), None)
        for image in (first_image, second_image)
    )
    if min(len(first_points), len(second_points)) < MIN_SIFT_INLIERS:
        return 0
    neighbors = cv2.BFMatcher().knnMatch(first_features, second_features, k=2)
    matches = [best for best, second in neighbors if best.distance < 0.75 * second.distance]
    if len(matches) < MIN_SIFT_INLIERS:
        return 0
    source = np.float32([first_points[match.queryIdx].pt for match in matches])
    target = np.float32([second_points[match.trainIdx].pt for match in matches])
    return int(cv2.findHomography(source, target, cv2.RANSAC, 3.0)[1].sum())


def is_confirmed(first_path, second_path):
    first = decode_image(first_path)
    second = decode_image(second_path)
    second = second.resize((first.width, round(first.width * second.height / second.width)))
    variants = (second, ImageOps.mirror(second))
    return any(count_sift_inliers(first, variant) >= MIN_SIFT_INLIERS for variant in variants)


def count_unconfirmed_merges(records, copy_ids):
    """Return how many more groups there would be if only the confirmed merges were made."""
    groups = defaultdict(list)
    for record, copy_id in zip(records, copy_ids, strict=True):
        groups[copy_id].append(record.path)
    count = 0
    for paths in groups.values():
        pairs = combinations(range(len(paths)), 2)
        edges = [(i, j) for i, j in pairs if is_confirmed(paths[i], paths[j])]
        count += len(set(find_connected_components(len(paths), edges))) - 1
    return count


def measure_dataset(data, copy_count):
    with harness.create_temporary_directory() as directory:
        os.environ["TELLAPART_CACHE"] = str(directory / "cache")
        records = read_dataset(data / "train").train
        copy_ids, cpu_seconds = group_records(records)
        rates = [measure_recall(records, t, copy_count, directory) for t in TRANSFORMS.values()]
    rates.append(1 - len(set(copy_ids)) / len(records))
    rates.append(count_unconfirmed_merges(records, copy_ids) / len(records))
    milliseconds = f"{1000 * cpu_seconds / len(records):.2f}"
    return [data.name, len(records), *(f"{rate:.1%}" for rate in rates), milliseconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="directories with train/")
    parser.add_argument("--copies", type=int, default=200, help="of each kind")
    arguments = parser.parse_args()
    header = ["dataset", "images", *TRANSFORMS, "merged", "unconfirmed", "CPU ms per image"]
    harness.print_table(header, [measure_dataset(d, arguments.copies) for d in arguments.data])


if __name__ == "__main__":
    main()
