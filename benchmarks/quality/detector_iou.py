"""Measure the mean IoU of `tellapart crop` with ground-truth boxes, and its throughput.

    python -m benchmarks.quality.detector_iou DATA/birds bird              # has a boxes.csv
    python -m benchmarks.quality.detector_iou DATA/cars/train car --paste-on DATA/seedlings/train

--paste-on is for datasets that are already cropped: one image of each class is pasted at a random
offset on a larger background, which gives the ground-truth box.
"""

import argparse
import csv
import re
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import harness
from tellapart.detection.box_table import BOX_TABLE_FILE, write_box_table
from tellapart.imaging.boxes import compute_iou

SCENE_SIZE = (800, 600)


def write_pasted_scenes(data, backgrounds, output_directory):
    rng = np.random.default_rng(0)
    background_paths = sorted(backgrounds.rglob("*.jpg"))
    rows = []
    output_directory.mkdir()
    for directory in sorted(data.iterdir()):
        background_path = background_paths[rng.integers(len(background_paths))]
        scene = Image.open(background_path).convert("RGB").resize(SCENE_SIZE)
        image = Image.open(min(directory.iterdir())).convert("RGB")
        image.thumbnail((SCENE_SIZE[0] - 1, SCENE_SIZE[1] - 1))
        x, y = (
            int(rng.integers(free_pixels)) for free_pixels in np.subtract(SCENE_SIZE, image.size)
        )
        scene.paste(image, (x, y))
        scene.save(output_directory / f"{directory.name}.jpg", quality=92)
        rows.append((f"{directory.name}.jpg", (x, y, x + image.width, y + image.height)))
    write_box_table(output_directory / BOX_TABLE_FILE, rows)
    return output_directory


def read_boxes(directory):
    with (directory / BOX_TABLE_FILE).open(encoding="utf-8") as file:
        return {name: np.array(box, float) for name, *box in list(csv.reader(file))[1:]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("subject")
    parser.add_argument("--detector", nargs="+", default=["facebook/detr-resnet-50"])
    parser.add_argument("--paste-on", type=Path)
    parser.add_argument("--also", help="report again on the paths that match this pattern")
    args = parser.parse_args()

    rows = []
    with harness.create_temporary_directory() as directory:
        data = (
            write_pasted_scenes(args.data, args.paste_on, directory / "scenes")
            if args.paste_on
            else args.data
        )
        target_boxes = read_boxes(data)
        for index, detector in enumerate(args.detector):
            output_directory = directory / str(index)
            options = ["--subject", args.subject, "--detector", detector]
            _, cost = harness.run_timed(
                [*harness.TELLAPART_COMMAND, "crop", data, output_directory, *options], directory
            )
            predicted_boxes = read_boxes(output_directory)
            throughput = f"{len(target_boxes) / cost['seconds']:.0f}"
            for pattern in ["", *filter(None, [args.also])]:
                ious = np.array(
                    [
                        compute_iou(predicted_boxes[name], box)
                        for name, box in target_boxes.items()
                        if re.search(pattern, name)
                    ]
                )
                scores = [len(ious), f"{ious.mean():.3f}", f"{(ious > 0.5).mean():.1%}"]
                rows.append([Path(detector).name, pattern or "all", *scores, throughput])
    harness.print_table(["Detector", "Paths", "Images", "Mean IoU", "IoU > 0.5", "Images/s"], rows)


if __name__ == "__main__":
    main()
