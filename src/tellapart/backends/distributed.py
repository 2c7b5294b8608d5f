"""Data-parallel training over the processes that `torchrun` starts."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import distributed, nn

from tellapart.errors import ConfigError, TellapartError
from tellapart.utils.concurrency import get_core_count, get_rank_and_world_size

T = TypeVar("T")

# The other ranks wait while rank 0 detects boxes or scores the test split. A dead rank is noticed
# at once, regardless of this timeout.
_PROCESS_GROUP_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class DistributedContext:
    """A process's rank. Every method is a collective, which all ranks must call in order.

    Only the primary process, rank 0, writes to the run directory.
    """

    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast_object(self, value: T) -> T:
        """Return rank 0's `value`."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def run_on_primary(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(*arguments)` on rank 0, and broadcast its result to all ranks.

        A TellapartError or OSError from `function` is re-raised on every rank.
        """
        result = None
        error: Exception | None = None
        if self.is_primary:
            try:
                result = function(*arguments)
            except (TellapartError, OSError) as caught:
                error = caught
        result, error = self.broadcast_object((result, error))
        if error is not None:
            raise error
        return cast(T, result)

    @contextmanager
    def local_primary_first(self) -> Iterator[None]:
        """Run the block on one rank of each machine first, so that the others find its cache."""
        is_local_primary = _get_local_rank() == 0
        if not is_local_primary:
            self.all_gather(None)
        yield
        if is_local_primary:
            self.all_gather(None)

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Give every rank rank 0's BatchNorm statistics."""
        if self.world_size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Return `module`, with the gradients of its trainable parameters averaged over ranks."""
        if self.world_size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module)


SINGLE_PROCESS = DistributedContext()


def _get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def _destroy_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def init_distributed(device: torch.device) -> DistributedContext:
    """Join the process group if `torchrun` started this process."""
    rank, world_size = get_rank_and_world_size()
    if world_size == 1:
        return SINGLE_PROCESS
    if device.type == "mps":
        raise ConfigError("PyTorch cannot distribute a training over MPS. Use --device cpu.")
    if device.type == "cuda":
        gpu_count = torch.cuda.device_count()
        if _get_local_rank() >= gpu_count:
            raise ConfigError(f"--nproc-per-node cannot exceed the number of GPUs, {gpu_count}.")
        torch.cuda.set_device(_get_local_rank())
    if os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's default, which leaves cores idle.
        torch.set_num_threads(max(get_core_count() // int(os.environ["LOCAL_WORLD_SIZE"]), 1))
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_PROCESS_GROUP_TIMEOUT)
        atexit.register(_destroy_process_group)
    return DistributedContext(rank, world_size)
