"""Bound the memory that concurrent requests hold."""

import asyncio
import bisect
import ctypes
import itertools
import platform
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import HTTPException

T = TypeVar("T")

MAX_WAITER_COUNT = 256
QUEUE_TIMEOUT_SECONDS = 120.0

_M_TRIM_THRESHOLD = -1  # mallopt parameters, from glibc's malloc.h
_M_MMAP_THRESHOLD = -3


def configure_allocator() -> None:
    """Make glibc return large freed buffers to the operating system.

    By default it raises its mmap threshold to 32 MiB, and each thread's arena then retains freed
    uploads and image blocks that no `MemoryBudget` counts.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 4 * 2**20)


class MemoryBudget:
    """A weighted semaphore over bytes, for the tasks of one event loop.

    The smallest reservation is granted first, so an ordinary image never queues behind large ones.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._available_bytes = capacity_bytes
        self._waiters: list[tuple[int, int, asyncio.Event]] = []  # sorted by size, then arrival
        self._sequence_numbers = itertools.count()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    @asynccontextmanager
    async def reserve(self, byte_count: int) -> AsyncIterator[None]:
        """Hold `byte_count` bytes. Raise HTTP 503 if the queue is full or the wait times out."""
        granted = asyncio.Event()
        waiter = (byte_count, next(self._sequence_numbers), granted)
        bisect.insort(self._waiters, waiter)
        try:
            self._grant_reservations()
            if not granted.is_set():
                await self._wait_for_grant(granted)
            yield
        finally:
            if granted.is_set():
                self._available_bytes += byte_count
                self._grant_reservations()
            else:
                self._waiters.remove(waiter)

    async def _wait_for_grant(self, granted: asyncio.Event) -> None:
        is_queue_full = len(self._waiters) > MAX_WAITER_COUNT
        try:
            async with asyncio.timeout(0 if is_queue_full else QUEUE_TIMEOUT_SECONDS):
                await granted.wait()
        except TimeoutError as error:
            message = "The server is overloaded. Retry the request."
            raise HTTPException(503, message, {"Retry-After": "5"}) from error

    def _grant_reservations(self) -> None:
        while self._waiters and self._waiters[0][0] <= self._available_bytes:
            byte_count, _, granted = self._waiters.pop(0)
            self._available_bytes -= byte_count
            granted.set()


class BudgetedExecutor(ThreadPoolExecutor):
    """A thread pool that starts a job once its estimated memory fits a `MemoryBudget`."""

    def __init__(self, capacity_bytes: int, min_job_bytes: int) -> None:
        # Every admitted job gets a thread, so none waits in the pool's first-in-first-out queue.
        super().__init__(max_workers=capacity_bytes // min_job_bytes)
        self._budget = MemoryBudget(capacity_bytes)
        # Leaves room for an ordinary image beside the largest.
        self.max_job_bytes = capacity_bytes - 2 * min_job_bytes

    async def run(self, byte_count: int, function: Callable[..., T], *args: object) -> T:
        """Call `function(*args)` on a worker thread while holding `byte_count` bytes."""
        async with self._budget.reserve(byte_count):
            return await asyncio.wrap_future(self.submit(_call_releasing_frames, function, *args))


def _call_releasing_frames(function: Callable[..., T], *args: object) -> T:
    """Call `function`, and on an exception drop the local variables that its tracebacks hold.

    A future's exception is part of a reference cycle, which would keep a partly decoded image
    alive after its reservation has ended.
    """
    try:
        return function(*args)
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise
