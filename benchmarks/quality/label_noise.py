"""Corrupt 5% of the training labels at random, and measure how many `audit` ranks first.

python -m benchmarks.quality.label_noise DATA/seedlings
"""

import argparse
import csv
import json
import random
from pathlib import Path

from benchmarks.common import harness


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    rng = random.Random(0)
    labels = {str(path): path.parent.name for path in sorted(data.glob("train/*/*"))}
    classes = set(labels.values())
    corrupted_paths = rng.sample(list(labels), len(labels) // 20)
    for path in corrupted_paths:
        labels[path] = rng.choice(sorted(classes - {labels[path]}))

    with harness.create_temporary_directory() as directory:
        with (directory / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("file", "label"), *labels.items()])
        command = [
            *harness.TELLAPART_COMMAND,
            "audit",
            directory / "labels.csv",
            "--out",
            directory / "audit",
        ]
        stdout, audit = harness.run_timed([*command, "--json"], directory / "audit-cache")
        fast = harness.run_training(data, directory, "--preset", "fast")
    top_ranked = {
        suspect["path"] for suspect in json.loads(stdout)["suspect_labels"][: len(corrupted_paths)]
    }
    found_count = len(top_ranked.intersection(corrupted_paths))
    recall = found_count / len(corrupted_paths)
    print(
        f"{found_count} of the {len(corrupted_paths)} corrupted labels ({recall:.1%}) rank first."
    )
    print(f"The audit took {audit['seconds']:.0f} s, and a fast run {fast['seconds']:.0f} s.")


if __name__ == "__main__":
    main()
