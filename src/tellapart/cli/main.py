"""The `tellapart` command: parse, call the API, show the result.

Dependencies are imported only after `main` has installed its SIGINT handler.
"""

import gc
import os
import signal
import sys
from types import FrameType

INTERRUPTED_STATUS = 130


class _InterruptHandler:
    """A SIGINT handler that exits at once, or unwinds the stack while a command is running."""

    def __init__(self) -> None:
        self.is_command_running = False
        self.was_interrupted = False

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if not self.is_command_running:
            os._exit(INTERRUPTED_STATUS)
        self.was_interrupted = True
        raise KeyboardInterrupt


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = error.filename2 or error.filename  # For a rename, the destination.
        return f"{error.strerror}: {name}" if name else error.strerror
    return str(error)


def run_app(arguments: list[str] | None, handler: _InterruptHandler | None = None) -> int:
    """Run the command in `arguments`, print any expected error, and return the exit status.

    None reads `sys.argv`, and lets Typer expand wildcards on Windows, whose shells do not.
    """
    from tellapart.cli.app import create_app
    from tellapart.cli.streams import flush_stdout
    from tellapart.errors import TellapartError
    from tellapart.utils.text import escape_control_chars

    words = sys.argv[1:] if arguments is None else arguments
    app = create_app(*words[:1])
    handler = handler or _InterruptHandler()
    try:
        try:
            handler.is_command_running = True
            app(arguments, prog_name="tellapart")
        finally:
            handler.is_command_running = False
            flush_stdout()
    except SystemExit as request:
        return int(request.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        # An extension module that is interrupted while it loads raises ImportError or the like.
        if handler.was_interrupted:
            return INTERRUPTED_STATUS
        if isinstance(error, BrokenPipeError):
            return 1  # As Typer does when the pipe breaks during the command.
        if not isinstance(error, TellapartError | OSError):
            raise
        print(f"Error: {escape_control_chars(_describe_error(error))}", file=sys.stderr)
        return 2
    return 0


def main() -> None:
    """Set up the process, run the command in `sys.argv`, and exit with its status."""
    handler = _InterruptHandler()
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, handler)

    from tellapart.cli.streams import configure_standard_streams

    configure_standard_streams()
    status = run_app(None, handler)
    gc.freeze()  # Otherwise the garbage collector scans every object at exit.
    sys.exit(status)
