"""Ablate each technique in a short run at equal training time, by validation accuracy.

    python -m benchmarks.training.ablations DATA/cars DATA/seedlings --seeds 0
    python -m benchmarks.training.ablations DATA/birds --seeds 0 1 2 --subject bird --val-share 0.33

A technique that makes an epoch slower gets fewer epochs. The table shows the resulting times.
"""

import time

import tellapart
from benchmarks.common import harness
from tellapart.config.parsing import UserConfig
from tellapart.config.presets import MILD_COLOR_JITTER
from tellapart.config.resolution import DatasetStats, resolve_config
from tellapart.data.loading import load_dataset
from tellapart.data.preparation import estimate_median_image_size

BASELINE_NAME = "fast with mild colour changes"


def build_variants(base, subject):
    (stage,) = base.stages
    epochs = base.epochs
    learning_rates = {"muon_rate": stage.muon_rate, "rate": stage.rate}
    variants = {
        BASELINE_NAME: {},
        "mixup 0.2": {"mixup": 0.2},
        "halves": {"parts": "halves", "epochs": epochs / 5},
        "quarters": {"parts": "quarters", "epochs": epochs / 5},
        "no colour changes": {"saturation": 0, "brightness": 0, "contrast": 0},
        "strong colour changes": {
            "hue": 0.1,
            "saturation": 0.4,
            "brightness": 0.4,
            "contrast": 0.4,
        },
        "staged unfreezing": {
            "stages": [
                learning_rates | {"epochs": epochs / 2, "frozen": stage.frozen + 1},
                learning_rates | {"epochs": epochs / 2, "frozen": stage.frozen - 1},
            ]
        },
        "--crop auto": {"crop": "auto", "epochs": epochs * 0.7},
    }
    if subject:
        variants["--crop SUBJECT"] = {"crop": subject, "epochs": epochs * 0.55}
    return variants


def main():
    parser = harness.create_parser(__doc__)
    parser.add_argument("--subject", help="also crop to this; the detector's own time is left out")
    parser.add_argument("--val-share", type=float, default=0.2)
    args = parser.parse_args()

    variants_by_dataset = {}
    for data in args.data:
        images = load_dataset(data / "train").train
        stats = DatasetStats(len(images), estimate_median_image_size(images))
        base = resolve_config(UserConfig("fast"), stats)
        variants_by_dataset[data] = build_variants(base, args.subject)
    warmed_keys = set()

    def measure_row(data, name, seed, directory):
        options = {"preset": "fast", "seed": seed, "val_share": args.val_share, "progress": False}
        options |= MILD_COLOR_JITTER | variants_by_dataset[data][name]
        key = (data, options.get("crop") == args.subject)
        if key not in warmed_keys:
            warmed_keys.add(key)  # Fill the image and box caches.
            tellapart.train(data / "train", directory / "warm", **options | {"epochs": 0.01})
        start_time = time.perf_counter()
        model = tellapart.train(data / "train", directory / "run", **options)
        return {
            "val_top1": model.scores.validation.top1,
            "seconds": time.perf_counter() - start_time,
        }

    store = harness.ResultStore("ablations")
    keys = [
        (data, name, seed)
        for data in args.data
        for seed in args.seeds
        for name in variants_by_dataset[data]
    ]
    store.measure_missing(keys, measure_row, args.remeasure)

    means = store.compute_means()
    datasets = sorted({data for data, _ in means})

    def format_cell(data, name):
        if (data, name) not in means:
            return ""
        row = means[data, name]
        baseline = means[data, BASELINE_NAME]
        score = row["val_top1"]
        change = 100 * (row["val_top1"] - baseline["val_top1"])
        figure = f"{score:.1%}" if row is baseline else f"{change:+.1f}"
        return f"{figure} ({row['seconds']:.0f} s)"

    names = build_variants(base, "any")
    harness.print_table(
        ["Technique", *datasets], [[n, *(format_cell(d, n) for d in datasets)] for n in names]
    )


if __name__ == "__main__":
    main()
