"""Measure cropping's accuracy on uncropped test images, and its training and prediction time.

python -m benchmarks.quality.cropping_accuracy DATA/birds --crop none bird auto --seeds 0 1 2
"""

import time

import tellapart
from benchmarks.common import harness


def measure_row(data, name, seed, directory):
    preset, crop = name.split(" --crop ")
    row = harness.run_training(data, directory, "--preset", preset, "--crop", crop, "--seed", seed)
    model = tellapart.load(directory / "run")
    start_time = time.perf_counter()
    image_count = len(model.predict([data / "test"] * 3))
    return row | {"ms": 1000 * (time.perf_counter() - start_time) / image_count}


def main():
    parser = harness.create_parser(__doc__)
    parser.add_argument("--crop", nargs="+", default=["none", "auto"])
    parser.add_argument("--preset", default="balanced")
    args = parser.parse_args()
    names = [f"{args.preset} --crop {crop}" for crop in args.crop]
    store = harness.ResultStore("cropping_accuracy")
    keys = [(data, name, seed) for data in args.data for seed in args.seeds for name in names]
    store.measure_missing(keys, measure_row, args.remeasure)
    harness.print_table(
        ["Dataset", "Options", "Top-1 (each seed)", "Seconds to train", "ms per image to predict"],
        [
            [
                data,
                f"`{name}`",
                harness.format_percent(row),
                f"{row['seconds']:.0f}",
                f"{row['ms']:.1f}",
            ]
            for (data, name), row in store.compute_means().items()
        ],
    )


if __name__ == "__main__":
    main()
