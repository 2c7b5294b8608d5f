"""Standard streams that may be closed, full or connected to a broken pipe."""

import io
import os
import sys


def redirect_to_null(descriptor: int) -> None:
    """Point the file `descriptor`, open or closed, at the null device."""
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    if null_descriptor != descriptor:
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)


class _BestEffortWriter(io.TextIOWrapper):
    """A text stream that discards its output after a write error, so that the job continues."""

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except OSError:
            redirect_to_null(self.fileno())
            return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError:
            redirect_to_null(self.fileno())


def configure_standard_streams() -> None:
    """Replace closed streams by the null device, make stdout UTF-8 and stderr best-effort."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:
            # Otherwise the next opened file gets this descriptor, and native libraries log into it.
            redirect_to_null(descriptor)
            stream = os.fdopen(descriptor, "w", closefd=False)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
    # Results are UTF-8 on every platform, also when redirected on Windows.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    encoding = sys.stderr.encoding
    buffer = sys.stderr.buffer
    sys.stderr = _BestEffortWriter(buffer, encoding, "backslashreplace", line_buffering=True)


def flush_stdout() -> None:
    """Flush stdout. After a failure, discard the rest, which would fail again at shutdown."""
    try:
        sys.stdout.flush()
    except OSError:
        redirect_to_null(sys.stdout.fileno())
        raise
