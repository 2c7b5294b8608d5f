"""Time `tellapart inspect --json` on class directories and on label tables.

python -m benchmarks.inspect_latency
"""

import argparse
import io
from pathlib import Path

from PIL import Image

from benchmarks.common import harness

CLASS_COUNT = 100
REPEAT_COUNT = 3


def write_dataset(root: Path, image_count: int) -> dict[str, Path]:
    """Write tiny images, and return a DATA argument for each way to label them."""
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, "JPEG")
    rows = []
    for index in range(image_count):
        label = f"class {index % CLASS_COUNT}"
        path = root / "classes" / label / f"{index:08x}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())
        rows.append(f"{path.stem},{label}\n")
    (root / "train.csv").write_text("".join(["image_id,label\n", *rows]))
    return {"class directories": root / "classes", "table": root / "train.csv", "both": root}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1_000, 100_000])
    for image_count in parser.parse_args().images:
        with harness.create_temporary_directory() as directory:
            for name, data in write_dataset(directory / "data", image_count).items():
                command = [*harness.TELLAPART_COMMAND, "inspect", data, "--json"]
                timings = [harness.run_timed(command, directory)[1] for _ in range(REPEAT_COUNT)]
                seconds = min(timing["seconds"] for timing in timings)
                cpu_seconds = min(timing["cpu_seconds"] for timing in timings)
                print(f"{image_count:,} images, {name}: {seconds:.2f} s, {cpu_seconds:.2f} CPU s")


if __name__ == "__main__":
    main()
