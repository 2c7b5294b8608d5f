"""Time Tellapart beside the plain loop, as whole processes with a cold image cache.

    python -m benchmarks.training.time_to_accuracy DATA/cars DATA/seedlings
    python -m benchmarks.training.time_to_accuracy DATA/cars --rows best fastai --seeds 0

Rows are stored in benchmarks/results/, so a later call measures only those that are missing. It
prints them all, and draws them in docs/accuracy-against-time.svg.
"""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.common import harness, plotting

TRAINERS = ["plain", "fast", "balanced", "best", "two-ranks", "fastai"]
BASELINE_MODULES = {"plain": "timm_train", "fastai": "fastai_train"}
TORCHRUN_COMMAND = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    2,
    "-m",
    "tellapart",
]


def measure_row(data, name, seed, directory):
    if name == "two-ranks":
        return harness.run_training(
            data, directory, "--preset", "fast", "--seed", seed, launcher=TORCHRUN_COMMAND
        )
    if name not in BASELINE_MODULES:
        return harness.run_training(data, directory, "--preset", name, "--seed", seed)
    command = [*harness.get_baseline_command(BASELINE_MODULES[name]), data, "--seed", seed]
    output, row = harness.run_timed(command, directory)
    return row | json.loads(output)


def main():
    parser = harness.create_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=TRAINERS, default=TRAINERS[:3])
    parser.add_argument("--keep", type=Path, help="a directory to keep the runs in")
    args = parser.parse_args()

    def measure_and_keep(data, name, seed, directory):
        row = measure_row(data, name, seed, directory)
        if args.keep and name not in BASELINE_MODULES:
            kept_directory = args.keep / f"{data.resolve().name}-{name}-{seed}"
            shutil.copytree(directory / "run", kept_directory, dirs_exist_ok=True)
        return row

    store = harness.ResultStore("time_to_accuracy")
    keys = [(data, name, seed) for data in args.data for seed in args.seeds for name in args.rows]
    store.measure_missing(keys, measure_and_keep, args.remeasure)

    means = store.compute_means()
    table = []
    for (data, name), row in sorted(
        means.items(), key=lambda r: (r[0][0], TRAINERS.index(r[0][1]))
    ):
        baseline = means.get((data, "plain"))
        ratio = f"{row['seconds'] / baseline['seconds']:.2f}" if baseline else ""
        per_seed_seconds = ", ".join(f"{seed['seconds']:.0f}" for seed in row["seeds"])
        table.append(
            [
                data,
                name,
                harness.format_percent(row),
                per_seed_seconds,
                ratio,
                f"{row['peak_gb']:.1f}",
            ]
        )
    header = ["Dataset", "Trainer", "Top-1 (each seed)", "Seconds", "Time / plain", "Peak GB"]
    harness.print_table(header, table)
    plotted_means = {key: row for key, row in means.items() if key[1] != "two-ranks"}
    plotting.plot_accuracy_against_time(
        plotted_means, BASELINE_MODULES, harness.REPOSITORY_ROOT / "docs/accuracy-against-time.svg"
    )


if __name__ == "__main__":
    main()
