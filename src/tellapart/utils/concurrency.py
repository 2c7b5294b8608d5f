"""Ordered parallel work in bounded memory.

Threads, because Pillow and ONNX Runtime release the interpreter lock, and because processes
would make users guard their scripts on Windows and macOS.
"""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tellapart.utils.cpu_quota import read_cpu_quota

T = TypeVar("T")
R = TypeVar("R")

_READ_AHEAD = 4  # Items per worker.


@functools.cache
def _get_quota_core_count() -> int | None:
    """Return the CPU quota rounded up, so that a fractional CPU is not left unused."""
    quota = read_cpu_quota()
    return None if quota is None else math.ceil(quota)


def get_core_count() -> int:
    """Return how many cores this process may use, given its affinity mask and its CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(core_count, _get_quota_core_count() or core_count)


def get_thread_limit() -> int | None:
    """Return the limit for native thread pools, which do not read the CPU quota themselves.

    Return None if there is no quota, or if the user has set OMP_NUM_THREADS.
    """
    if _get_quota_core_count() is None or "OMP_NUM_THREADS" in os.environ:
        return None
    return get_core_count()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the world size under `torchrun`, or else 0 and 1."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def map_in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int = 0,
    is_barrier: Callable[[T], bool] | None = None,
) -> Iterator[R]:
    """Map `function` over `items` in threads, by default one per core, with bounded read-ahead.

    After an item for which `is_barrier` is true, nothing is read until its result is yielded.
    """
    workers = workers or get_core_count()
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            max_pending_count = 0 if is_barrier and is_barrier(item) else _READ_AHEAD * workers
            while len(pending) > max_pending_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
