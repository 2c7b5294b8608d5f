"""Measure calibration error and out-of-distribution (OOD) detection by the `unknown` flag.

    python -m benchmarks.quality.calibration_and_ood DATASETS RUN [RUN...]

DATASETS is a directory of datasets. A run is matched to one by its classes; the others are OOD.
Where a dataset has boxes.csv, the heat maps are scored against it.
"""

import argparse
import csv
from pathlib import Path
from statistics import fmean

import numpy as np

import tellapart
from benchmarks.common import harness
from benchmarks.common.ood_images import generate_ood_images
from tellapart.imaging.decoding import read_upright_size
from tellapart.inference.predictor import open_predictor


def measure_pointing_accuracy(run, data):
    """Return the fraction of test images whose heat map peaks in the ground-truth box."""
    model = open_predictor(run)
    hits = []
    with (data / "boxes.csv").open() as file:
        for row in (row for row in csv.DictReader(file) if row["path"].startswith("test/")):
            heatmap = model.run_model(model.preprocess_image(data / row["path"]))["heatmap"]
            cell = np.array(np.unravel_index(heatmap.argmax(), heatmap.shape))
            x, y = ((cell + 0.5) / heatmap.shape)[::-1] * read_upright_size(data / row["path"])
            hits.append(
                all(
                    float(row[f"{axis}_min"]) <= value <= float(row[f"{axis}_max"])
                    for axis, value in (("x", x), ("y", y))
                )
            )
    return fmean(hits)


def measure_run(run, datasets):
    model = tellapart.load(run)

    def measure_unknown_rate(images):
        return f"{fmean(result.unknown for result in model.predict(images)):.1%}"

    data = next(
        directory for directory in datasets if (directory / "test" / model.labels[0]).is_dir()
    )
    scores = model.evaluate(data, progress=False)
    rows = {"top-1": f"{scores.top1:.1%}", "calibration error": f"{scores.ece:.3f}"}
    rows["flagged: in-distribution test images"] = f"{scores.unknown:.1%}"
    rows |= {
        f"flagged: {other.name}": measure_unknown_rate(other / "test")
        for other in datasets
        if other != data
    }
    ood_images_by_type = generate_ood_images(sorted(data.glob("test/*/*")), 200, seed=0)
    rows |= {
        f"flagged: {image_type}": measure_unknown_rate(images)
        for image_type, images in ood_images_by_type.items()
    }
    held_out_classes = [data / "test" / name for name in scores.unmatched_classes]
    if held_out_classes:
        rows["flagged: classes left out of training"] = measure_unknown_rate(held_out_classes)
    if (data / "boxes.csv").exists():
        rows["heat map peaks in the box"] = f"{measure_pointing_accuracy(run, data):.1%}"
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    args = parser.parse_args()
    datasets = sorted(directory.parent for directory in args.datasets.glob("*/test"))
    columns = [measure_run(run, datasets) for run in args.runs]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    harness.print_table(["", *(run.name for run in args.runs)], rows)


if __name__ == "__main__":
    main()
