"""Measure time and memory at 7,000 and 70,000 images: one epoch of `fast`, with a cold cache.

    python -m benchmarks.training.dataset_scaling DATA/seedlings

The images are rotated and cropped copies of the dataset's, which exercises the duplicate search.
"""

import argparse
import random
from pathlib import Path

from PIL import Image

from benchmarks.common import harness
from tellapart.utils.concurrency import map_in_order


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    images = sorted((parser.parse_args().data / "train").glob("*/*.jpg"))
    rows = []
    for count in (7_000, 70_000):
        with harness.create_temporary_directory() as directory:

            def write_image(index, directory=directory):
                rng = random.Random(index)
                path = rng.choice(images)
                margin = rng.uniform(0.05, 0.2)
                image = Image.open(path).rotate(rng.uniform(0, 360))
                crop_box = [
                    size * fraction for fraction in (margin, 1 - margin) for size in image.size
                ]
                class_directory = directory / "data" / path.parent.name
                class_directory.mkdir(parents=True, exist_ok=True)
                image.resize(image.size, Image.Resampling.BILINEAR, crop_box).save(
                    class_directory / f"{index}.jpg"
                )

            list(map_in_order(write_image, range(count)))
            row = harness.run_training(
                directory / "data", directory, "--preset", "fast", "--epochs", "1"
            )
        ms_per_image = 1000 * row["seconds"] / count
        rows.append(
            [f"{count:,}", f"{row['seconds']:.0f}", f"{ms_per_image:.2f}", f"{row['peak_gb']:.2f}"]
        )
    harness.print_table(["Images", "Seconds", "ms per image", "Peak GB"], rows)


if __name__ == "__main__":
    main()
