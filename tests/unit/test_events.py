import logging
import threading

import pytest

from tellapart import console
from tellapart.console import report_to_console
from tellapart.errors import CancelledError
from tellapart.events import EpochCompleted, ProgressUpdated, emit_event, track_progress


def test_subscriber_gets_only_the_events_of_its_own_thread_and_block():
    events = []
    with report_to_console(False, events.append):
        assert list(track_progress("ab", "Reading", 2)) == ["a", "b"]
        thread = threading.Thread(target=emit_event, args=[ProgressUpdated("Other", 0, 1)])
        thread.start()
        thread.join()
    emit_event(ProgressUpdated("Later", 0, 1))
    assert events == [ProgressUpdated("Reading", completed, 2) for completed in range(3)]


def test_cancellation_raises_at_the_next_event():
    cancel = threading.Event()
    with report_to_console(False, cancel=cancel):
        items = track_progress(range(5), "Reading", 5)
        assert next(items) == 0
        cancel.set()
        with pytest.raises(CancelledError):
            next(items)


def test_progress_line_names_the_epoch_that_a_score_belongs_to(monkeypatch, capsys):
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", 0)
    with report_to_console(True):
        emit_event(EpochCompleted(1, 1, 64, 1e-3, 1.0, 0.5, 1.0, 0.75, 2.0))
        emit_event(ProgressUpdated("Training", 0.5, 1, epoch=2, epoch_count=3))
    assert "epoch 2/3; validation was 75.0% after epoch 1" in capsys.readouterr().err


def test_notices_are_escaped_and_go_only_to_a_handler_that_the_caller_added(capsys):
    logger = logging.getLogger("tellapart")
    with report_to_console(False):
        logger.info("first\x1b[2J")
    handler = logging.NullHandler()
    logger.addHandler(handler)
    try:
        with report_to_console(False):
            logger.info("second")
    finally:
        logger.removeHandler(handler)
    assert capsys.readouterr().err == "first\\x1b[2J\n"
