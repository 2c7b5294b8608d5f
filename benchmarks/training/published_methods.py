"""Train a published method's preset for a given number of epochs, and report its accuracy.

python -m benchmarks.training.published_methods DATA/seedlings --preset mixup-v3 --epochs 10
"""

from benchmarks.common import harness


def main():
    parser = harness.create_parser(__doc__)
    parser.add_argument("--preset", required=True)
    parser.add_argument("--epochs", required=True)
    args = parser.parse_args()
    name = f"--preset {args.preset} --epochs {args.epochs}"
    store = harness.ResultStore("published_methods")
    store.measure_missing(
        [(data, name, seed) for data in args.data for seed in args.seeds],
        lambda data, name, seed, directory: harness.run_training(
            data, directory, *name.split(), "--seed", seed
        ),
        args.remeasure,
    )
    harness.print_table(
        ["Dataset", "Options", "Top-1", "Seconds"],
        [
            [data, f"`{name}`", harness.format_percent(row), f"{row['seconds']:.0f}"]
            for (data, name), row in store.compute_means().items()
        ],
    )


if __name__ == "__main__":
    main()
