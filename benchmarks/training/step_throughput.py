"""Time one training step on the CPU kernels, beside stock PyTorch in channels-last float32.

    python -m benchmarks.training.step_throughput
    python -m benchmarks.training.step_throughput --models mobilenetv3_large_100 \\
        --frozen 5 --optimizer muon --sizes 128 160
    python -m benchmarks.training.step_throughput --inference --sizes 192

The backends take turns in one process, with the same frozen stages and the same optimizer.
`--avx2` hides AVX-512 and bfloat16 from both libraries. `--cpu-time` measures CPU time instead of
wall time, which suits a busy machine together with OMP_NUM_THREADS=1.
"""

import argparse
import copy
import os
import statistics
import time

from benchmarks.common import harness

MODEL_NAMES = [
    "mobilenetv3_large_100",
    "mobilenetv2_100",
    "efficientnet_b0",
    "mobilenetv4_conv_small",
]
BATCH_SIZE = 32
CLASS_COUNT = 196
WARM_UP_ROUNDS = 4  # Muon recomputes its preconditioner in each of its first four steps.


def hide_avx512():
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "amx"))})
    os.environ["NUMBA_CPU_FEATURES"] = features.flatten()
    os.environ |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}

    import torch

    from tellapart.backends import selection

    selection.select_compute_dtype = lambda device: torch.float32


def create_backends(model_name, args):
    """Return the backends to compare by name, each with its own copy of the model."""
    import torch

    from tellapart.backends.base import Backend
    from tellapart.backends.selection import create_backend
    from tellapart.models.backbones import create_backbone, resolve_model_name
    from tellapart.models.classifier import build_classifier

    model = build_classifier(create_backbone(resolve_model_name(model_name)), "norm", CLASS_COUNT)
    model.freeze_stages(args.frozen)
    model.train()
    cpu = torch.device("cpu")
    return {
        "stock float32": Backend(copy.deepcopy(model), cpu),
        "kernels, float32": create_backend(copy.deepcopy(model), cpu, torch.float32),
        "kernels, default": create_backend(model, cpu),
    }


def build_step_timer(backend, image_size, args):
    """Return a function that runs one step and returns its seconds."""
    import torch

    from tellapart.config.resolved import OptimizerConfig, TrainingStage
    from tellapart.training.optimizers import OptimizerGroup

    pixels = torch.randint(256, (BATCH_SIZE, image_size, image_size, 3), dtype=torch.uint8)
    targets = torch.arange(BATCH_SIZE)
    stage = TrainingStage(1, args.frozen, args.optimizer, 1e-4, 1e-3)
    optimizers = OptimizerGroup(backend.model, OptimizerConfig(), stage, backend.dtype)
    read_clock = time.process_time if args.cpu_time else time.perf_counter

    def time_step():
        start_time = read_clock()
        if args.inference:
            backend.predict_batches([pixels])
        else:
            loss = torch.nn.functional.cross_entropy(backend(pixels), targets)
            optimizers.backward_and_step(loss)
        return read_clock() - start_time

    return time_step


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=MODEL_NAMES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[160])
    parser.add_argument("--frozen", type=int, default=0, help="the number of frozen stages")
    parser.add_argument("--optimizer", choices=["adamw", "muon"], default="adamw")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--inference", action="store_true", help="time the eval-mode forward pass")
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--cpu-time", action="store_true")
    args = parser.parse_args()
    if args.avx2:
        hide_avx512()
    from tellapart.utils.devices import keep_freed_memory

    keep_freed_memory()
    table = []
    for model_name in args.models:
        backends = create_backends(model_name, args)
        for image_size in args.sizes:
            timers = [build_step_timer(backend, image_size, args) for backend in backends.values()]
            rounds = [[timer() for timer in timers] for _ in range(WARM_UP_ROUNDS + args.rounds)]
            rounds = rounds[WARM_UP_ROUNDS:]
            for index, backend_name in enumerate(backends):
                milliseconds = 1000 * statistics.median(row[index] for row in rounds)
                speedup = statistics.median(row[0] / row[index] for row in rounds)
                cells = [f"{milliseconds:.0f}", f"{speedup:.2f}"]
                table.append([model_name, image_size, backend_name, *cells])
    harness.print_table(["Model", "Pixels", "Backend", "ms per batch", "Times stock"], table)


if __name__ == "__main__":
    main()
