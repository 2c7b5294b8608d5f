"""Settings of the libraries that training needs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from tellapart.utils.devices import keep_freed_memory, limit_torch_threads

# PyTorch's random generator and OpenCV's thread count are process-wide, and Numba's workqueue
# threading layer aborts the process if two threads launch kernels at once.
_TRAINING_LOCK = threading.RLock()


@contextmanager
def configure_libraries() -> Iterator[None]:
    """Configure the libraries for one training, while other threads' trainings wait.

    It is reentrant. On exit it restores the caller's random state and thread counts.
    """
    with _TRAINING_LOCK, limit_torch_threads():
        keep_freed_memory()
        threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # its pool would compete with PyTorch's for the cores
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        try:
            with torch.random.fork_rng(gpus), torch.enable_grad():
                yield
        finally:
            cv2.setNumThreads(threads)
