"""Typed progress events, and cooperative cancellation. Notices go through `logging`.

Subscriptions are held in a context variable, so concurrent workflows in different threads do not
receive each other's events. Events are emitted from the thread that runs the workflow.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tellapart.errors import CancelledError

T = TypeVar("T")


@dataclass(frozen=True)
class ProgressUpdated:
    """A phase of a workflow has completed `completed` of `total` units of work.

    Attributes:
        phase: A display name, such as "Reading photos" or "Training".
        completed: The units that are done.
        total: The units in the whole phase.
        epoch: The current epoch, counted from 1, while the run's classifier trains.
        epoch_count: The planned number of epochs, or None under a time limit.

    Example:
        >>> model.evaluate("more-photos", on_event=lambda event: print(event.completed))
    """

    phase: str
    completed: float
    total: float
    epoch: int | None = None
    epoch_count: int | None = None


@dataclass(frozen=True)
class EpochCompleted:
    """The run's classifier has finished an epoch. The fields are the columns of history.csv.

    Attributes:
        epoch: The epoch, counted from 1.
        stage: The stage of the `stages` setting that it belongs to, counted from 1.
        size: The side of its training images, in pixels.
        rate: The learning rate.
        train_loss, train_accuracy: Measured on the epoch's augmented batches.
        val_loss, val_accuracy: None if no image is held out from this model.
        seconds: The duration of the epoch.

    Example:
        >>> events = []
        >>> tellapart.train("photos", on_event=events.append)
        >>> [event.train_loss for event in events if isinstance(event, tellapart.EpochCompleted)]
    """

    epoch: int
    stage: int
    size: int
    rate: float
    train_loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    seconds: float


Event = ProgressUpdated | EpochCompleted
EventCallback = Callable[[Event], object]

_callbacks: ContextVar[tuple[EventCallback, ...]] = ContextVar("callbacks", default=())


def emit_event(event: Event) -> None:
    """Pass `event` to every subscriber. An exception from a subscriber ends the workflow."""
    for callback in _callbacks.get():
        callback(event)


@contextmanager
def subscribe_events(callback: EventCallback | None) -> Iterator[None]:
    """Call `callback`, unless it is None, with each event that is emitted inside the block."""
    token = _callbacks.set(_callbacks.get() + (() if callback is None else (callback,)))
    try:
        yield
    finally:
        _callbacks.reset(token)


@contextmanager
def allow_cancellation(cancel: threading.Event | None) -> Iterator[None]:
    """Raise CancelledError at the first event after `cancel` is set."""

    def check_cancelled(event: Event) -> None:
        if cancel is not None and cancel.is_set():
            raise CancelledError("Cancelled by the caller.")

    with subscribe_events(check_cancelled):
        yield


def track_progress(items: Iterable[T], phase: str, total: int) -> Iterator[T]:
    """Yield `items`, and emit a ProgressUpdated event before the first and after each."""
    emit_event(ProgressUpdated(phase, 0, total))
    for completed, item in enumerate(items, start=1):
        yield item
        emit_event(ProgressUpdated(phase, completed, total))


@contextmanager
def suppress_notices(logger_name: str) -> Iterator[None]:
    """Drop the records of a logger and its children, while repeating work that was reported."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
