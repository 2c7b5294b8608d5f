"""Time `tellapart predict` against a stock timm script, and measure its memory at scale.

python -m benchmarks.inference.predict_throughput RUN DATA/cars/test
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import tellapart
from benchmarks.common import harness
from benchmarks.training.image_size_scaling import write_upscaled_image

BASELINE_COMMAND = harness.get_baseline_command("timm_predict")


def create_symlink_directory(images, directory, count):
    """Create a directory of `count` symbolic links that cycle through `images`."""
    directory.mkdir()
    for index, image in zip(range(count), itertools.cycle(images)):
        (directory / f"{index:06}.jpg").symlink_to(image.resolve())
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--memory", action="store_true", help="1,000 against 100,000 images")
    args = parser.parse_args()
    images = sorted(args.images.rglob("*.jpg"))
    predict_command = [*harness.TELLAPART_COMMAND, "predict", args.run]

    with harness.create_temporary_directory() as directory:
        if args.memory:
            rows = []
            for count in (1_000, 100_000):
                _, row = harness.run_timed(
                    [
                        *predict_command,
                        create_symlink_directory(images, directory / str(count), count),
                    ],
                    directory,
                )
                rows.append([f"{count:,}", f"{1000 * row['peak_gb']:.0f}", f"{row['seconds']:.1f}"])
            harness.print_table(["Images", "Peak MB", "Seconds"], rows)
            return

        large_paths = [directory / f"{index}.jpg" for index in range(20)]
        for image, output_path in zip(images[:: len(images) // 20], large_paths, strict=False):
            write_upscaled_image(image, output_path)
        cases = {
            "one image": (images[0], 5),
            "10,000 small images": (
                create_symlink_directory(images, directory / "small", 10_000),
                1,
            ),
            "200 JPEGs of 12 megapixels": (
                create_symlink_directory(large_paths, directory / "large", 200),
                1,
            ),
        }
        rows = []
        for name, (source, repeats) in cases.items():
            commands = ([*BASELINE_COMMAND, args.run, source], [*predict_command, source])
            times = [
                [harness.run_timed(c, directory)[1]["seconds"] for c in commands]
                for _ in range(repeats)
            ]
            plain, command = map(statistics.median, zip(*times, strict=True))
            start_time = time.perf_counter()
            tellapart.load(args.run).predict(source)
            call = time.perf_counter() - start_time
            rows.append([name, *(f"{s:.2f}" for s in (plain, command, plain / command, call))])
    harness.print_table(["Input", "Plain, s", "Command, s", "Speed-up", "API, s"], rows)


if __name__ == "__main__":
    main()
