"""Long jobs, each in a process of its own, so that the server stays small and responsive.

The process is `tellapart.cli.job_process`. It reads its arguments as one JSON line, writes its
events as JSON lines, and cancels when its input closes, which also happens if the server is killed.
"""

import json
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, Literal

from tellapart.server.ui.project import ConflictError

JobKind = Literal["embed", "train", "audit", "compare", "export"]
JobState = Literal["running", "cancelling", "finished", "cancelled", "failed"]

_MAX_NOTICE_COUNT = 50
_ERROR_LINE_COUNT = 8
_SMOOTHING_SECONDS = 10.0
_MIN_ESTIMATE_SECONDS = 3.0


class RemainingTimeEstimator:
    """Estimates when one phase ends: linear extrapolation, under an exponential moving average.

    The average is of the end time, so the estimate counts down steadily between updates.
    """

    def __init__(self, start_time: float, start_fraction: float) -> None:
        self._start_time = start_time
        self._start_fraction = start_fraction
        self._update_time = start_time
        self._end_time: float | None = None

    def update_fraction(self, fraction: float, now: float) -> None:
        elapsed = now - self._start_time
        if elapsed >= _MIN_ESTIMATE_SECONDS and fraction > self._start_fraction:
            end_time = now + elapsed * (1 - fraction) / (fraction - self._start_fraction)
            # The time constant starts short, so that a slow first step is soon forgotten.
            weight = 1 - math.exp((self._update_time - now) / min(_SMOOTHING_SECONDS, elapsed / 4))
            previous = end_time if self._end_time is None else self._end_time
            self._end_time = previous + weight * (end_time - previous)
        self._update_time = now

    def estimate_remaining_seconds(self, now: float) -> float | None:
        return None if self._end_time is None else max(self._end_time - now, 0)


class Job:
    """One running or ended process.

    `on_exit(job, state)` runs on the job's thread, before `state` becomes visible.
    """

    def __init__(
        self,
        kind: JobKind,
        arguments: dict[str, Any],
        on_exit: Callable[["Job", JobState], None],
        on_progress: Callable[[float], None] | None = None,
    ) -> None:
        self.state: JobState = "running"
        self.error: str | None = None
        self.result: Any = None
        self._phase: str | None = None
        self._fraction: float | None = None
        self._estimator = RemainingTimeEstimator(time.monotonic(), 0)
        self._notices: list[str] = []
        self._epochs: list[dict[str, Any]] = []
        self._on_exit = on_exit
        self._on_progress = on_progress
        self._state_lock = threading.Lock()
        error_log = tempfile.TemporaryFile()  # noqa: SIM115 (the job's thread closes it)
        self._process = subprocess.Popen(
            # -P keeps the working directory, which holds the user's files, off the import path.
            [sys.executable, "-P", "-m", "tellapart.cli.job_process", kind],
            bufsize=-1,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=error_log,
            start_new_session=True,  # Ctrl-C reaches only the server, which then cancels the job.
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        self._thread = threading.Thread(target=self._monitor_process, args=(arguments, error_log))
        self._thread.start()

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "cancelling")

    def cancel(self) -> None:
        with self._state_lock:
            if self.state == "running":
                self.state = "cancelling"
        with suppress(OSError):  # The process has exited without reading its arguments.
            self._input.close()

    def wait_for_exit(self) -> None:
        self._thread.join()

    def describe_status(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "phase": self._phase,
            "fraction": self._fraction,
            "remaining_seconds": self._estimator.estimate_remaining_seconds(time.monotonic()),
            "notices": self._notices[:_MAX_NOTICE_COUNT],
            "epochs": list(self._epochs),
            "error": self.error,
            "process_id": self._process.pid,
        }

    def _monitor_process(self, arguments: dict[str, Any], error_log: IO[bytes]) -> None:
        state: JobState = "failed"
        try:
            with error_log, self._process:
                with suppress(OSError, ValueError):  # It has exited, or was cancelled.
                    self._input.write(json.dumps(arguments).encode() + b"\n")
                    self._input.flush()
                state = self._read_messages(error_log)
            self._on_exit(self, state)
        except Exception as error:  # Nothing else would report it.
            state = "failed"
            self.error = f"{type(error).__name__}: {error}"
        with self._state_lock:
            self.state = state

    def _read_messages(self, error_log: IO[bytes]) -> JobState:
        """Handle the process's messages until it exits, and return how it ended."""
        is_finished = False
        for line in self._process.stdout or ():
            if not line.endswith(b"\n"):  # The process was killed during a write.
                break
            message_type, content = json.loads(line)
            if message_type == "progress":
                self._update_progress(content["phase"], content["fraction"])
            elif message_type == "epoch":
                self._epochs.append(content)
            elif message_type == "notice":
                self._notices.append(content)
            elif message_type == "error":
                self.error = content
            elif message_type == "result":
                self.result = content
                is_finished = True
        exit_code = self._process.wait()
        if is_finished:
            return "finished"
        if self.state == "cancelling":
            self.error = None
            return "cancelled"
        self.error = self.error or _describe_crash(exit_code, error_log)
        return "failed"

    def _update_progress(self, phase: str, fraction: float) -> None:
        now = time.monotonic()
        if phase != self._phase or fraction < (self._fraction or 0):
            self._estimator = RemainingTimeEstimator(now, fraction)
        self._estimator.update_fraction(fraction, now)
        self._phase = phase
        self._fraction = fraction
        if self._on_progress:
            self._on_progress(fraction)


def _describe_crash(exit_code: int, error_log: IO[bytes]) -> str:
    error_log.seek(0)
    last_lines = error_log.read().decode(errors="replace").splitlines()[-_ERROR_LINE_COUNT:]
    if exit_code < 0:
        summary = f"The process was ended by signal {-exit_code}, perhaps for lack of memory."
    else:
        summary = f"The process exited with status {exit_code}."
    return "\n".join([summary, *last_lines])


class JobManager:
    """Runs at most one job of each kind, and remembers the last of each."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Hold it to prepare a job's files and start it atomically.
        self._jobs: dict[JobKind, Job] = {}
        self._is_closed = False

    def is_active(self, kind: JobKind) -> bool:
        return kind in self._jobs and self._jobs[kind].is_active

    def check_idle(self, kind: JobKind) -> None:
        if self._is_closed:
            raise ConflictError("The server is shutting down.")
        if self.is_active(kind):
            raise ConflictError(f"Another {kind} job is running. Wait for it, or cancel it.")

    def start_job(
        self,
        kind: JobKind,
        arguments: dict[str, Any],
        on_exit: Callable[[Job, JobState], None],
        on_progress: Callable[[float], None] | None = None,
    ) -> Job:
        with self.lock:
            self.check_idle(kind)
            self._jobs[kind] = Job(kind, arguments, on_exit, on_progress)
            return self._jobs[kind]

    def cancel_job(self, kind: JobKind) -> None:
        if kind in self._jobs:
            self._jobs[kind].cancel()

    def describe_jobs(self) -> dict[JobKind, Any]:
        return {kind: job.describe_status() for kind, job in list(self._jobs.items())}

    def close(self) -> None:
        """Cancel every job, and wait for its process."""
        with self.lock:
            self._is_closed = True
        for job in self._jobs.values():
            job.cancel()
        for job in self._jobs.values():
            job.wait_for_exit()
