"""Environment variables that dependencies read once, when they are loaded.

The package calls `set_environment_defaults` before it imports any dependency, so this module
imports only the standard library.
"""

import os

from tellapart.utils.concurrency import get_thread_limit

_TELEMETRY_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub, hf-xet and transformers
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

# How long an idle OpenMP thread busy-waits before it sleeps. These bridge the gap between two
# kernels. The runtimes' defaults, 300,000 iterations and 200 ms, consume whole time slices when
# the awaited thread has been preempted.
_SPIN_LIMITS = {
    "GOMP_SPINCOUNT": "3000",  # GNU's runtime, in iterations
    "KMP_BLOCKTIME": "1",  # Intel's and LLVM's runtimes, in milliseconds
}


def set_environment_defaults() -> None:
    """Disable telemetry, shorten OpenMP's busy-wait and size BLAS's pool to the CPU quota.

    A variable that is already set keeps its value.
    """
    defaults = dict(_TELEMETRY_OPT_OUTS)
    if "OMP_WAIT_POLICY" not in os.environ:  # the spin limits would override it
        defaults |= _SPIN_LIMITS
    thread_limit = get_thread_limit()
    if thread_limit is not None:
        defaults["OPENBLAS_NUM_THREADS"] = str(thread_limit)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
