"""Checkpoints of the training loop, and the driver that writes and resumes them."""

import logging
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from torch import Tensor, nn

from tellapart.backends.base import Backend
from tellapart.models.weights import load_tensors, save_tensors, select_prefixed
from tellapart.runs.directory import CHECKPOINT_FILE, HISTORY_FILE
from tellapart.runs.history import EpochMetrics, format_history_csv
from tellapart.training.loop import TrainState
from tellapart.utils.files import write_atomic

logger = logging.getLogger(__name__)

# The epochs of a small dataset are so short that saving each one would dominate the run.
CHECKPOINT_INTERVAL_SECONDS = 5.0


def write_checkpoint(run_directory: Path, model: nn.Module, state: TrainState) -> None:
    """Write the checkpoint and the history so far."""
    sections = {
        "model": model.state_dict(),
        "optimizer": state.optimizer_state,
        "best": state.best_weights,
    }
    tensors: dict[str, Tensor] = {
        f"{section}/{name}": tensor
        for section, content in sections.items()
        for name, tensor in content.items()
    }
    save_tensors(run_directory / CHECKPOINT_FILE, tensors, list(map(astuple, state.history)))
    with suppress(PermissionError):  # On Windows, while a spreadsheet has the file open.
        write_atomic(run_directory / HISTORY_FILE, format_history_csv(state.history))


def restore_checkpoint(run_directory: Path, backend: Backend) -> TrainState:
    """Load rank 0's checkpoint into every rank's model. Without one, return the initial state."""
    path = run_directory / CHECKPOINT_FILE
    if not backend.distributed.run_on_primary(path.exists):
        return TrainState()
    tensors, history_rows = backend.distributed.run_on_primary(load_tensors, path)
    backend.model.load_state_dict(select_prefixed(tensors, "model/"))
    history = [EpochMetrics(*row) for row in history_rows]
    logger.info(f"Resuming after epoch {history[-1].epoch}.")
    return TrainState(
        history, select_prefixed(tensors, "optimizer/"), select_prefixed(tensors, "best/")
    )


class CheckpointWriter:
    """Writes rank 0's checkpoints of `state`, at most once in each interval."""

    def __init__(self, run_directory: Path, backend: Backend, state: TrainState) -> None:
        self._run_directory = run_directory
        self._backend = backend
        self._state = state
        self._saved_at = 0.0
        self._saved_epoch_count = len(state.history)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= CHECKPOINT_INTERVAL_SECONDS:
            self.save_if_changed()

    def save_if_changed(self) -> None:
        epoch_count = len(self._state.history)
        if self._backend.distributed.is_primary and epoch_count > self._saved_epoch_count:
            write_checkpoint(self._run_directory, self._backend.model, self._state)
            self._saved_at = time.monotonic()
            self._saved_epoch_count = epoch_count
