"""Measure the cost of 12-megapixel images: train on a dataset and on an upscaled copy.

python -m benchmarks.training.image_size_scaling DATA/birds
"""

import math

from PIL import Image

from benchmarks.common import harness
from tellapart.utils.concurrency import map_in_order

PIXEL_COUNT = 12_000_000


def write_upscaled_image(path, output_path):
    with Image.open(path) as image:
        factor = math.sqrt(PIXEL_COUNT / (image.width * image.height))
        size = (round(image.width * factor), round(image.height * factor))
        large = image.convert("RGB").resize(size, Image.Resampling.BICUBIC)
    # Sensor noise is what makes a phone's JPEG about 3 MB, and so slow to decode.
    noise_strip = Image.effect_noise((size[0], 64), 40).convert("RGB")
    noise = Image.new("RGB", size)
    for top in range(0, size[1], noise_strip.height):
        noise.paste(noise_strip, (0, top))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    Image.blend(large, noise, 0.08).save(output_path, quality=92)
    return output_path.stat().st_size


def write_upscaled_dataset(data, output_directory):
    paths = sorted(data.rglob("*.jpg"))
    sizes = list(
        map_in_order(
            lambda path: write_upscaled_image(path, output_directory / path.relative_to(data)),
            paths,
        )
    )
    return sum(sizes) / len(sizes) / 1e6


def main():
    args = harness.create_parser(__doc__).parse_args()
    store = harness.ResultStore("image_size_scaling")
    with harness.create_temporary_directory() as copies:
        megabytes = {}

        def measure_row(data, name, seed, directory):
            if name == "12 megapixels":
                output_path = copies / data.resolve().name
                if output_path not in megabytes:
                    megabytes[output_path] = write_upscaled_dataset(data, output_path)
                row = harness.run_training(output_path, directory, "--seed", seed)
                return row | {"mb": megabytes[output_path]}
            return harness.run_training(data, directory, "--seed", seed)

        names = ("original", "12 megapixels")
        keys = [(data, name, seed) for data in args.data for seed in args.seeds for name in names]
        store.measure_missing(keys, measure_row, args.remeasure)

    harness.print_table(
        ["Dataset", "Images", "Top-1 (each seed)", "Seconds", "Peak GB"],
        [
            [
                data,
                name + (f", {row['mb']:.1f} MB each" if "mb" in row else ""),
                harness.format_percent(row),
                f"{row['seconds']:.0f}",
                f"{row['peak_gb']:.2f}",
            ]
            for (data, name), row in store.compute_means().items()
        ],
    )


if __name__ == "__main__":
    main()
