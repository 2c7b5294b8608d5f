"""Time whole processes, and store the measurements between invocations."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
RESULTS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "results"
TELLAPART_COMMAND = [sys.executable, "-m", "tellapart"]


def create_parser(description):
    """Return a parser of dataset directories, `--seeds` and `--remeasure`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="+", help="directories with train/ and test/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--remeasure", action="store_true", help="replace stored measurements")
    return parser


@contextmanager
def create_temporary_directory():
    with tempfile.TemporaryDirectory(prefix="tellapart-benchmark-") as directory:
        yield Path(directory)


def get_baseline_command(module_name):
    """Return the command that runs `benchmarks.baselines.<module_name>`."""
    return [sys.executable, "-m", f"benchmarks.baselines.{module_name}"]


def run_timed(command, cache_directory):
    """Run `command`, and return its stdout and its `seconds`, `cpu_seconds` and `peak_gb`."""
    environment = os.environ | {"TELLAPART_CACHE": str(cache_directory)}
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{command} exited with code {process.returncode}:\n{stderr.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return stdout.read(), {
            "seconds": seconds,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_gb": peak_bytes / 1e9,
        }


def run_training(data, directory, *options, launcher=TELLAPART_COMMAND):
    """Time `tellapart train` into `directory/run` with a cold image cache, and score the run."""
    run_directory = directory / "run"
    command = [*launcher, "train", data, "--out", run_directory, *options]
    _, row = run_timed(command, directory / "cache")
    scores = json.loads((run_directory / "metrics.json").read_text())
    row["val_top1"] = scores["validation"]["top1"]
    if scores["test"]:  # Score all of test/, as the baselines do. metrics.json omits duplicates.
        command = [*TELLAPART_COMMAND, "evaluate", run_directory, data, "--json"]
        stdout, _ = run_timed(command, directory)
        row["top1"] = json.loads(stdout)["top1"]
    return row


def warm_up_installation():
    """Download the weights and compile the kernels, which happens once per installation."""
    from tellapart.data.synthetic import write_demo_dataset

    with create_temporary_directory() as directory:
        write_demo_dataset(directory / "images", directory / "new")
        run_training(
            directory / "images", directory, "--preset", "fast", "--epochs", "0.2", "--folds", "0"
        )


class ResultStore:
    """Measurements keyed by (dataset, variant, seed), in a JSONL file in benchmarks/results/."""

    def __init__(self, benchmark_name):
        self._path = RESULTS_DIRECTORY / f"{benchmark_name}.jsonl"
        self._path.parent.mkdir(exist_ok=True)
        self._rows = {}
        if self._path.exists():
            for line in self._path.read_text().splitlines():
                key, row = json.loads(line)
                self._rows[tuple(key)] = row

    def measure_missing(self, keys, measure_row, remeasure):
        """Store `measure_row(data, variant, seed, temporary_directory)` for each key with no row.

        With `remeasure`, every key is measured.
        """
        pending = [
            (data, variant, seed)
            for data, variant, seed in keys
            if remeasure or (data.resolve().name, variant, seed) not in self._rows
        ]
        if pending:
            warm_up_installation()
        for data, variant, seed in pending:
            with create_temporary_directory() as directory:
                row = measure_row(data, variant, seed, directory)
            key = (data.resolve().name, variant, seed)
            self._rows[key] = row
            with self._path.open("a") as file:
                print(json.dumps([key, row]), file=file)
            rounded = {column: round(value, 4) for column, value in row.items()}
            print(*key, rounded, file=sys.stderr, flush=True)

    def compute_means(self):
        """Return `{(dataset, variant): row}` averaged over seeds; `row["seeds"]` lists the rows."""
        groups = defaultdict(list)
        for (dataset, variant, _), row in sorted(self._rows.items()):
            groups[dataset, variant].append(row)
        return {
            key: {column: statistics.mean(row[column] for row in rows) for column in rows[0]}
            | {"seeds": rows}
            for key, rows in groups.items()
        }


def format_percent(row, column="top1"):
    """Format the mean of `column`, followed by each seed's value if there are several."""
    per_seed = ", ".join(f"{100 * seed_row[column]:.1f}" for seed_row in row["seeds"])
    return f"{row[column]:.1%}" + (f" ({per_seed})" if len(row["seeds"]) > 1 else "")


def print_table(header, rows):
    """Print a Markdown table."""
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |")
