"""The process that runs one job of `tellapart ui`. `server.ui.jobs` describes the protocol."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import islice, tee
from pathlib import Path
from typing import Any

import tellapart
from tellapart.errors import TellapartError, UnreadableImageError
from tellapart.events import (
    EpochCompleted,
    Event,
    allow_cancellation,
    subscribe_events,
    track_progress,
)

_PROGRESS_INTERVAL_SECONDS = 0.2
# A job that reaches no event for this long after a cancellation is ended. Its writes are atomic.
_CANCEL_TIMEOUT_SECONDS = 5
_EMBEDDING_BATCH_SIZE = 16


class _MessageWriter(logging.Handler):
    """Sends events and log records to the server, and keeps other output off that pipe."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._phase = ""
        self._progress_time = 0.0

    def send_message(self, message_type: str, content: object) -> None:
        with suppress(OSError):  # The server was killed.
            self._pipe.write(json.dumps([message_type, content]) + "\n")
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send_message("notice", record.getMessage())

    def send_event(self, event: Event) -> None:
        if isinstance(event, EpochCompleted):
            self.send_message("epoch", asdict(event))
            return
        fraction = event.completed / event.total if event.total else 1
        is_due = time.monotonic() - self._progress_time >= _PROGRESS_INTERVAL_SECONDS
        if is_due or event.phase != self._phase or fraction == 1:
            self._phase = event.phase
            self._progress_time = time.monotonic()
            self.send_message("progress", {"phase": event.phase, "fraction": fraction})


def _embed_images(cache: str, files: dict[str, str]) -> None:
    """Store the thumbnail and the embedding of each readable image of `files`, by its id."""
    import numpy as np

    from tellapart.imaging.decoding import Pixels, decode_image, resize_image
    from tellapart.server.ui.image_cache import THUMBNAIL_SIZE, ImageCache, encode_reduced_image
    from tellapart.utils.concurrency import map_in_order
    from tellapart.workflows.embed import EMBEDDING_IMAGE_SIZE, embed_batches

    def decode_file(image_id: str) -> tuple[str, bytes, Pixels] | None:
        try:
            image = decode_image(files[image_id], THUMBNAIL_SIZE)
        except UnreadableImageError:  # The grid marks it.
            return None
        pixels = resize_image(image, EMBEDDING_IMAGE_SIZE, "bilinear")
        return image_id, encode_reduced_image(image, THUMBNAIL_SIZE), pixels

    image_cache = ImageCache(Path(cache))
    rows = track_progress(map_in_order(decode_file, files), "Comparing photos", len(files))
    readable_rows = filter(None, rows)
    batches, model_batches = tee(iter(lambda: [*islice(readable_rows, _EMBEDDING_BATCH_SIZE)], []))
    pixel_batches = (np.stack([pixels for _, _, pixels in batch]) for batch in model_batches)
    for embeddings, batch in zip(embed_batches(pixel_batches), batches, strict=True):
        image_cache.write_images(
            (image_id, thumbnail, embedding)
            for (image_id, thumbnail, _), embedding in zip(batch, embeddings, strict=True)
        )


def _train_model(**arguments: Any) -> None:
    tellapart.train(**arguments, progress=False)


def _audit_labels(**arguments: Any) -> dict[str, Any]:
    return tellapart.audit(**arguments, progress=False).to_dict()


def _compare_runs(runs: list[str]) -> dict[str, Any]:
    comparison = tellapart.compare(runs, progress=False)
    main_scores = [next(iter(run.get_estimates().items())) for run in comparison.runs]
    return {
        "metric": main_scores[0][0],
        "estimates": [estimate._asdict() for _, estimate in main_scores],
        "best_index": runs.index(comparison.best) if comparison.significant else None,
        "image_count": comparison.images,
    }


def _export_model(run: str, **arguments: Any) -> dict[str, Any]:
    exported = tellapart.load(run).export(**arguments, progress=False)
    names = ("size", "images", "agreement", "verified")
    return {"path": str(exported.path)} | {name: getattr(exported, name) for name in names}


_JOB_FUNCTIONS: dict[str, Callable[..., object]] = {
    "embed": _embed_images,
    "train": _train_model,
    "audit": _audit_labels,
    "compare": _compare_runs,
    "export": _export_model,
}


def _cancel_at_end_of_input(cancel: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)  # Unbuffered: a daemon thread must hold no lock at exit.
    cancel.set()
    time.sleep(_CANCEL_TIMEOUT_SECONDS)
    os._exit(1)


def main() -> None:
    writer = _MessageWriter()
    logger = logging.getLogger("tellapart")
    logger.setLevel(logging.INFO)
    logger.addHandler(writer)
    arguments = json.loads(sys.stdin.buffer.readline())
    cancel = threading.Event()
    threading.Thread(target=_cancel_at_end_of_input, args=(cancel,), daemon=True).start()
    try:
        with subscribe_events(writer.send_event), allow_cancellation(cancel):
            writer.send_message("result", _JOB_FUNCTIONS[sys.argv[1]](**arguments))
    except (TellapartError, OSError) as error:
        writer.send_message("error", str(error))


if __name__ == "__main__":
    main()
