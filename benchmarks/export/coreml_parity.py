"""Score a run's Core ML packages in the tests' interpreter, on a seeded sample of test/.

python -m benchmarks.export.coreml_parity DATA/seedlings RUN [--images 100]
"""

import argparse
import random
import statistics
from pathlib import Path

import tellapart
from benchmarks.common import harness
from tellapart.export.formats import PRECISIONS
from tellapart.inference.predictor import open_predictor
from tests.support.coreml import CoreMlInterpreter


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS)
    args = parser.parse_args()

    paths = random.Random(0).sample(sorted(args.data.glob("test/*/*")), args.images)
    images = list(map(open_predictor(args.run).preprocess_image, paths))
    model = tellapart.load(args.run)
    expected = ["unknown" if result.unknown else result.label for result in model.predict(images)]
    rows = []
    for precision in args.precisions:
        with harness.create_temporary_directory() as directory:
            exported = model.export("coreml", precision, directory, data=args.data, progress=False)
            interpreter = CoreMlInterpreter(exported.path)
            actual = [interpreter.run_model(pixels)["classLabel"] for pixels in images]
        agreement = statistics.fmean(a == b for a, b in zip(actual, expected, strict=True))
        rows.append([precision, f"{exported.size / 1e6:.1f}", f"{agreement:.0%}"])
    harness.print_table(["Precision", "MB", "Same top category as the run"], rows)


if __name__ == "__main__":
    main()
