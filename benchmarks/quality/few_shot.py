"""Accuracy from few labels, with and without unlabelled images, beside two baselines.

    python -m benchmarks.quality.few_shot DATA/seedlings --shots 15 --seeds 0
    python -m benchmarks.quality.few_shot DATA/cars --shots 8 --classes 40 --unrelated DATA/birds

Each seed draws its own labelled images from train/, and up to 1,000 of the others are unlabelled.
`--final-only` skips the folds, which changes the time and the printed score but not the model.
"""

import json
import random
import sys
from pathlib import Path

from benchmarks.common import harness

VARIANTS = ["labels", "unlabelled", "half-unrelated", "fast", "plain", "probe", "previous"]
UNLABELED_COUNT = 1000
PLAIN_LOOP_EPOCHS = 30  # Its usual 6 would be a few dozen steps.


def link_files(paths, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(paths):
        (directory / f"{index:05}{path.suffix}").symlink_to(path.resolve())


def draw_dataset(data, directory, shot_count, class_count, seed):
    """Link data/{train,test} under `directory`, and return the remaining training images."""
    names = sorted(path.name for path in (data / "train").iterdir())
    names = sorted(random.Random(0).sample(names, class_count or len(names)))
    rng = random.Random(seed)
    remaining = []
    for name in names:
        paths = sorted((data / "train" / name).iterdir())
        rng.shuffle(paths)
        link_files(paths[:shot_count], directory / "data" / "train" / name)
        link_files(sorted((data / "test" / name).iterdir()), directory / "data" / "test" / name)
        remaining += paths[shot_count:]
    rng.shuffle(remaining)
    return remaining[:UNLABELED_COUNT]


def build_train_command(variant, unlabeled, directory, args):
    command = [*harness.TELLAPART_COMMAND, "train", directory / "data", "--out", directory / "run"]
    if variant == "previous":
        return ["env", f"PYTHONPATH={args.previous_source}", *command]
    if variant == "half-unrelated":
        half = len(unlabeled) // 2
        unrelated = sorted(args.unrelated.glob("train/*/*"))
        unlabeled = unlabeled[:half] + random.Random(0).sample(unrelated, min(half, len(unrelated)))
    if variant in ("unlabelled", "half-unrelated"):
        link_files(unlabeled, directory / "unlabelled")
        command += ["--unlabelled", directory / "unlabelled"]
    if variant == "fast":
        command += ["--preset", "fast"]
    return command + (["--set", "val_share=0"] if args.final_only else [])


def measure_row(data, variant, seed, directory, args):
    variant, shot_count = variant.split(" ")[:2]
    unlabeled = draw_dataset(data, directory, int(shot_count), args.classes, seed)
    if variant in ("plain", "probe"):
        module = {"plain": "timm_train", "probe": "linear_probe"}[variant]
        options = ["--epochs", PLAIN_LOOP_EPOCHS, "--seed", seed] if variant == "plain" else []
        command = [*harness.get_baseline_command(module), directory / "data", *options]
        output, row = harness.run_timed(command, directory)
        return row | {"top1": json.loads(output)["top1"]}
    command = [*build_train_command(variant, unlabeled, directory, args), "--seed", seed]
    _, row = harness.run_timed(command, directory / "cache")
    scores = json.loads((directory / "run" / "metrics.json").read_text())
    row |= {"top1": scores["test"]["top1"], "unknown": scores["test"]["unknown"]}
    if scores["validation"]:
        low, high = scores["validation"]["top1_interval"]
        row |= {"val_top1": scores["validation"]["top1"], "covered": low <= row["top1"] <= high}
    return row


def main():
    parser = harness.create_parser(__doc__)
    parser.add_argument("--shots", type=int, nargs="+", required=True, help="labels per class")
    parser.add_argument("--classes", type=int, help="use only so many random classes")
    parser.add_argument("--rows", nargs="+", choices=VARIANTS, default=VARIANTS[:2])
    parser.add_argument("--unrelated", type=Path, help="another dataset, for half-unrelated")
    parser.add_argument("--previous-source", type=Path, help="src/ of a release, for previous")
    parser.add_argument("--final-only", action="store_true")
    args = parser.parse_args()
    for row, option in (("half-unrelated", args.unrelated), ("previous", args.previous_source)):
        if row in args.rows and option is None:
            sys.exit(f"The row {row} needs its option; see --help.")

    suffix = " final-only" if args.final_only else ""
    variants = [f"{row} {shots}{suffix}" for shots in args.shots for row in args.rows]
    keys = [(data, name, seed) for data in args.data for seed in args.seeds for name in variants]
    store = harness.ResultStore("few_shot")
    store.measure_missing(keys, lambda *key: measure_row(*key, args), args.remeasure)
    table = [
        [
            *key,
            harness.format_percent(row),
            harness.format_percent(row, "val_top1") if "val_top1" in row else "",
            f"{row['seconds']:.0f}",
            f"{row['cpu_seconds']:.0f}",
        ]
        for key, row in store.compute_means().items()
    ]
    header = ["Dataset", "Row and shots", "Test top-1", "Printed top-1", "Seconds", "CPU seconds"]
    harness.print_table(header, table)


if __name__ == "__main__":
    main()
