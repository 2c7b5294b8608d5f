"""Experiment tracking: send a training's metrics and settings to TensorBoard or MLflow."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from tellapart.errors import CancelledError, ConfigError
from tellapart.events import EpochCompleted, Event, subscribe_events
from tellapart.runs.directory import METRICS_FILE, read_finished_manifest, read_json
from tellapart.utils.concurrency import get_rank_and_world_size
from tellapart.utils.extras import require_extra

logger = logging.getLogger(__name__)

TENSORBOARD_DIRECTORY = "tensorboard"


class Tracker(Protocol):
    def log_metrics(self, metrics: dict[str, float], epoch: int) -> None: ...

    def log_settings(self, settings: Mapping[str, Any]) -> None: ...

    def close(self, status: str) -> None:
        """End the tracked run, whose `status` is "FINISHED", "FAILED" or "KILLED"."""


class TensorBoardTracker:
    """Writes event files into a subdirectory of the run."""

    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory / TENSORBOARD_DIRECTORY
        self._writer: Any = None

    def log_metrics(self, metrics: dict[str, float], epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Created this late because a training refuses a run directory that is not empty.
        if self._writer is None:
            # After a resume, `purge_step` hides what was logged beyond the checkpoint.
            self._writer = SummaryWriter(str(self._directory), purge_step=epoch or None)
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        if self._writer is not None:
            self._writer.add_text("settings", f"```\n{json.dumps(settings, indent=2)}\n```")

    def close(self, status: str) -> None:
        if self._writer is not None:
            self._writer.close()


class MlflowTracker:
    """Logs to the tracking store and the experiment that MLflow is configured with."""

    def __init__(self, run_directory: Path) -> None:
        import mlflow

        self._mlflow = mlflow
        try:
            mlflow.start_run(run_name=run_directory.name, nested=mlflow.active_run() is not None)
        except Exception as error:  # MLflow passes on the errors of its database and HTTP clients.
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"Cannot start an MLflow run: {cause} Check MLFLOW_TRACKING_URI."
            ) from error

    def log_metrics(self, metrics: dict[str, float], epoch: int) -> None:
        self._mlflow.log_metrics(metrics, step=epoch)

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        self._mlflow.log_params(dict(settings))

    def close(self, status: str) -> None:
        self._mlflow.end_run(status)


TRACKERS: dict[str, Callable[[Path], Tracker]] = {
    "tensorboard": TensorBoardTracker,
    "mlflow": MlflowTracker,
}


def check_tracker(name: str | None) -> None:
    """Raise ConfigError unless `name` is None, or a tracker whose extra is installed."""
    if name is None:
        return
    if name not in TRACKERS:
        raise ConfigError(f"'log' must be {' or '.join(map(repr, TRACKERS))}, got {name!r}.")
    require_extra(name, f"--log {name}")


def _select_numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    return {prefix + key: value for key, value in values.items() if isinstance(value, int | float)}


class _TrackingSession:
    """Forwards a training to a tracker. A failure of the tracker never ends the training."""

    def __init__(self, name: str, run_directory: Path) -> None:
        self._name = name
        self._run_directory = run_directory
        self._tracker = TRACKERS[name](run_directory)
        self._last_epoch = 0
        self._has_failed = False

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The trackers' errors share no base class.
            if not self._has_failed:
                cause = str(error).partition("\n")[0]
                logger.warning(f"Stopped logging to {self._name}, which failed: {cause}")
            self._has_failed = True

    def handle_event(self, event: Event) -> None:
        if isinstance(event, EpochCompleted) and not self._has_failed:
            self._last_epoch = event.epoch
            metrics = _select_numbers(asdict(event))
            del metrics["epoch"]
            with self._report_failure():
                self._tracker.log_metrics(metrics, event.epoch)

    def log_results(self) -> None:
        if self._has_failed:
            return
        scores = read_json(self._run_directory / METRICS_FILE)
        metrics: dict[str, float] = {}
        for split in ("validation", "test"):
            metrics |= _select_numbers(scores.get(split) or {}, f"{split}/")
        settings = read_finished_manifest(self._run_directory)["recipe"]
        with self._report_failure():
            self._tracker.log_metrics(metrics, self._last_epoch)
            self._tracker.log_settings(settings)

    def close(self, status: str) -> None:
        with self._report_failure():
            self._tracker.close(status)


@contextmanager
def track_training(name: str | None, run_directory: Path) -> Iterator[None]:
    """Log each epoch of the training in the block, and then its final scores and settings.

    It does nothing if `name` is None, or on a rank other than 0.
    """
    if name is None or get_rank_and_world_size()[0] != 0:
        yield
        return
    session = _TrackingSession(name, run_directory)
    status = "FAILED"
    try:
        with subscribe_events(session.handle_event):
            yield
        session.log_results()
        status = "FINISHED"
    except (CancelledError, KeyboardInterrupt):
        status = "KILLED"
        raise
    finally:
        session.close(status)
