"""Export runs in every format and precision, and score each file on test/ in its runtime.

python -m benchmarks.export.accuracy_and_latency DATA/cars RUN [RUN...]
"""

import argparse
import statistics
import time
from pathlib import Path

import tellapart
from benchmarks.common import harness


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--formats", nargs="+", default=["tflite", "onnx"])
    args = parser.parse_args()

    def predict_labels(model):
        results = tellapart.load(model).predict(args.data / "test")
        return {Path(result.path): result.label for result in results}

    rows = []
    for run in args.runs:
        run_labels = predict_labels(run)
        for export_format in args.formats:
            for precision in ("float", "int8-weights", "int8"):
                with harness.create_temporary_directory() as directory:
                    options = [
                        "--format",
                        export_format,
                        "--precision",
                        precision,
                        "--data",
                        args.data,
                    ]
                    start_time = time.perf_counter()
                    file = directory / f"model.{export_format}"
                    command = [
                        *harness.TELLAPART_COMMAND,
                        "export",
                        run,
                        "--output",
                        file,
                        *options,
                    ]
                    stdout, _ = harness.run_timed(command, directory)
                    seconds = time.perf_counter() - start_time
                    export_labels = predict_labels(file)
                    size = file.stat().st_size
                top1, run_top1 = (
                    statistics.fmean(
                        path.parent.name == label for path, label in predictions.items()
                    )
                    for predictions in (export_labels, run_labels)
                )
                agreement = statistics.fmean(
                    export_labels[path] == run_labels[path] for path in export_labels
                )
                latency = stdout.partition("Latency:")[2].split()[0]
                score = f"{top1:.1%} ({100 * (top1 - run_top1):+.2f})"
                score_cells = [score, f"{agreement:.1%}"]
                cells = [f"{size / 1e6:.2f}", *score_cells, latency, f"{seconds:.0f}"]
                rows.append([run.name, export_format, precision, *cells])
    columns = ["MB", "Top-1 (against the run)", "Same label", "ms per image", "Seconds to export"]
    harness.print_table(["Run", "Format", "Precision", *columns], rows)


if __name__ == "__main__":
    main()
