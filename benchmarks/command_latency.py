"""Time every command and its API call, on a small and a large input.

    python -m benchmarks.command_latency SMALL LARGE --detector yolox_nano.onnx --subject bird,car

Each directory holds train/ and test/. Commands are whole processes. API calls run one after
another in a process that has made its imports, as in a notebook. Trainings are one epoch of
`fast` with a cold image cache, so that the overhead around the loop is visible.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
import urllib.request
from functools import partial
from pathlib import Path
from threading import Thread

import tellapart
from benchmarks.common import harness


def build_cases(data, run, output_directory, args):
    """Return each command's CLI arguments and its equivalent API call, by name."""
    test = data / "test"
    load_model = partial(tellapart.load, run)
    no_progress = {"progress": False}
    return {
        "train": (
            ["train", data, "--out", run, "--preset", "fast", "--epochs", 1],
            lambda: tellapart.train(data, run, preset="fast", epochs=1, **no_progress),
        ),
        "predict": (["predict", run, test], lambda: load_model().predict(test)),
        "predict --explain": (
            ["predict", run, test, "--explain", output_directory / "maps"],
            lambda: load_model().predict(test, explain=output_directory / "maps"),
        ),
        "evaluate --report": (
            ["evaluate", run, data, "--report", output_directory / "new.html"],
            lambda: load_model().evaluate(
                data, report=output_directory / "new.html", **no_progress
            ),
        ),
        "export, ONNX": (
            ["export", run, "--format", "onnx"],
            lambda: load_model().export("onnx", **no_progress),
        ),
        "export, TFLite": (
            ["export", run, "--format", "tflite"],
            lambda: load_model().export("tflite", **no_progress),
        ),
        "crop": (
            [
                "crop",
                test,
                output_directory / "crops",
                "--subject",
                args.subject,
                "--detector",
                args.detector,
            ],
            lambda: tellapart.crop(
                test,
                output_directory / "crops",
                args.subject,
                detector=args.detector,
                **no_progress,
            ),
        ),
        "audit": (
            ["audit", data, "--out", output_directory / "audit", "--set", "epochs=0.5"],
            lambda: tellapart.audit(data, output_directory / "audit", epochs=0.5, **no_progress),
        ),
    }


def measure_seconds(call):
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def wait_for_server(run, as_command):
    """Start a server, and wait for its first response to /health."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if as_command:
        arguments = [*harness.TELLAPART_COMMAND, "serve", str(run), "--port", str(port)]
        process = subprocess.Popen(arguments, stderr=subprocess.DEVNULL)
    else:
        Thread(target=tellapart.load(run).serve, kwargs={"port": port}, daemon=True).start()
    for _ in range(3000):
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
            break
        except OSError:
            time.sleep(0.01)
    else:
        raise SystemExit("The server did not respond to /health within 30 s.")
    if as_command:
        process.kill()


def measure_column(data, args, as_command):
    with harness.create_temporary_directory() as output_directory:
        os.environ["TELLAPART_CACHE"] = str(output_directory / "cache")
        times = {}
        for name, (arguments, call) in build_cases(
            data, output_directory / "run", output_directory, args
        ).items():
            run_command = partial(
                harness.run_timed,
                [*harness.TELLAPART_COMMAND, *arguments],
                output_directory / "cache",
            )
            times[name] = measure_seconds(run_command if as_command else call)
        times["serve, until it answers"] = measure_seconds(
            lambda: wait_for_server(output_directory / "run", as_command)
        )
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs=2)
    parser.add_argument("--detector", default="facebook/detr-resnet-50")
    parser.add_argument("--subject", required=True)
    args = parser.parse_args()
    import tellapart.workflows.audit
    import tellapart.workflows.export
    import tellapart.workflows.train  # noqa: F401

    with harness.create_temporary_directory() as output_directory:
        _, demo = harness.run_timed(
            [*harness.TELLAPART_COMMAND, "demo", "--out", output_directory / "demo"],
            output_directory,
        )
    columns = [
        measure_column(data, args, as_command) for data in args.data for as_command in (True, False)
    ]
    header = [
        "Seconds",
        *(f"{data.name}, {as_command}" for data in args.data for as_command in ("command", "API")),
    ]
    rows = [[name, *(f"{c[name]:.1f}" for c in columns)] for name in columns[0]]
    harness.print_table(header, [*rows, ["demo", f"{demo['seconds']:.1f}", "", "", ""]])
    sys.stdout.flush()
    os._exit(0)  # the API's servers run until they are interrupted


if __name__ == "__main__":
    main()
