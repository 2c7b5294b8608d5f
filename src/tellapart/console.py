"""Terminal output on standard error: a progress bar for events, and a handler for log records."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from tellapart.events import (
    EpochCompleted,
    Event,
    EventCallback,
    ProgressUpdated,
    allow_cancellation,
    subscribe_events,
)
from tellapart.utils.arguments import check_event_arguments
from tellapart.utils.concurrency import get_rank_and_world_size
from tellapart.utils.text import escape_control_chars

LOG_INTERVAL_SECONDS = 15  # Between progress lines, when standard error is not a terminal.


def _print_line(console: Console, text: str) -> None:
    console.print(escape_control_chars(text), soft_wrap=True, emoji=False)


class _ConsoleHandler(logging.Handler):
    """Prints the records of the thread that created it, above any progress bar."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            _print_line(self._console, record.getMessage())


class _ProgressBar:
    """Shows the current phase as a bar on a terminal, and as periodic lines elsewhere."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("left  {task.fields[detail]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task: Task | None = None
        self._last_epoch: EpochCompleted | None = None
        self._logged_at = time.monotonic()

    def handle_event(self, event: Event) -> None:
        if isinstance(event, EpochCompleted):
            self._last_epoch = event
            return
        if self._task is None or self._task.description != event.phase or not event.completed:
            if self._task is not None:
                self._bar.remove_task(self._task.id)
            completed = int(event.completed)
            self._bar.add_task(event.phase, total=event.total, completed=completed, detail="")
            self._task = self._bar.tasks[0]
        detail = self._describe_epoch(event)
        self._bar.update(self._task.id, completed=event.completed, detail=detail)
        if self._console.is_interactive:
            self._bar.start()
        elif time.monotonic() - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            line = f"{event.phase} {self._task.percentage:.0f}%"
            if self._task.time_remaining is not None:
                minutes, seconds = divmod(round(self._task.time_remaining), 60)
                line += f", {minutes}:{seconds:02} left"
            _print_line(self._console, f"{line}  {detail}".rstrip())

    def _describe_epoch(self, event: ProgressUpdated) -> str:
        if event.epoch is None:
            return ""
        text = f"epoch {event.epoch}" + (f"/{event.epoch_count}" if event.epoch_count else "")
        last = self._last_epoch
        if last is None or last.val_accuracy is None:
            return text
        return f"{text}; validation was {last.val_accuracy:.1%} after epoch {last.epoch}"

    def close(self) -> None:
        if self._console.is_interactive:
            self._bar.stop()


def _is_logging_configured(logger: logging.Logger) -> bool:
    """Return whether the caller handles this logger, or already prints all records to stderr."""
    if any(not isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        return True
    return any(getattr(handler, "stream", None) is sys.stderr for handler in logging.root.handlers)


@contextmanager
def report_to_console(
    progress: bool, on_event: EventCallback | None = None, cancel: threading.Event | None = None
) -> Iterator[None]:
    """Print notices and, if `progress` is true, a progress bar. Only rank 0 prints.

    `on_event` receives every event, and setting `cancel` raises CancelledError in the block.
    """
    check_event_arguments(on_event, cancel)
    is_primary = get_rank_and_world_size()[0] == 0
    # A notebook also gets plain lines, because a live bar there would need ipywidgets.
    console = Console(
        stderr=True, markup=False, highlight=False, force_jupyter=False, quiet=not is_primary
    )
    logger = logging.getLogger("tellapart")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    handler = _ConsoleHandler(console)
    if not _is_logging_configured(logger):
        logger.addHandler(handler)
    bar = _ProgressBar(console)
    try:
        with (
            subscribe_events(bar.handle_event if progress else None),
            subscribe_events(on_event),
            allow_cancellation(cancel),
        ):
            yield
    finally:
        bar.close()
        logger.removeHandler(handler)
