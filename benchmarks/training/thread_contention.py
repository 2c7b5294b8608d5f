"""Compare OpenMP spin counts on an idle machine and on one whose cores are all busy.

python -m benchmarks.training.thread_contention [--loads idle busy] [--spin-counts 300000 3000 0]

300000 is the default of GNU's OpenMP runtime, 0 is a passive wait, and "default" is Tellapart's.
Each measurement is a new process that times training steps of MobileNetV3-Large.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack

from tellapart.utils.concurrency import get_core_count

BATCH_SIZE = 32
IMAGE_SIZE = 128
FROZEN_STAGE_COUNT = 4


def measure_steps(step_count):
    """Print the wall time and the CPU time of `step_count` steps, after two warm-up steps."""
    import numpy as np
    import torch

    from tellapart.backends.libraries import configure_libraries
    from tellapart.backends.selection import create_backend
    from tellapart.models.backbones import create_backbone
    from tellapart.models.classifier import build_classifier

    with configure_libraries():
        backbone = create_backbone("mobilenetv3_large_100", pretrained=False)
        model = build_classifier(backbone, "norm", 10)
        model.freeze_stages(FROZEN_STAGE_COUNT)
        backend = create_backend(model.train(), torch.device("cpu"))
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        shape = (BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 3)
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        targets = torch.arange(BATCH_SIZE) % 10

        def run_steps(count):
            for _ in range(count):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(backend(pixels), targets).backward()
                optimizer.step()

        run_steps(2)
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        run_steps(step_count)
        wall_seconds = time.perf_counter() - wall_start
        print(f"{wall_seconds:.2f} s, {time.process_time() - cpu_start:.2f} CPU s")


def compare_spin_counts(load, spin_counts, step_count):
    prefixes = ("OMP_", "GOMP_", "KMP_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(prefixes)}
    with ExitStack() as stack:
        for _ in range(get_core_count() if load == "busy" else 0):
            competitor = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(competitor)
            stack.callback(competitor.kill)
        for spin_count in spin_counts:
            print(f"{load}, spin count {spin_count}: ", end="", flush=True)
            override = {} if spin_count == "default" else {"GOMP_SPINCOUNT": spin_count}
            command = [sys.executable, "-m", __spec__.name, "--worker", "--steps", str(step_count)]
            subprocess.run(command, env=environment | override, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=["idle", "busy"], default=["idle", "busy"])
    parser.add_argument("--spin-counts", nargs="+", default=["300000", "default", "0"])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        measure_steps(options.steps)
    else:
        for load in options.loads:
            compare_spin_counts(load, options.spin_counts, options.steps)
