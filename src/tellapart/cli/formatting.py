"""Terminal formatting that several commands share."""

from pathlib import Path

from rich.cells import cell_len

from tellapart.utils.text import format_command


def pad_cell(text: str, width: int) -> str:
    """Pad `text` to `width` terminal cells. An East Asian character takes two."""
    return text + " " * (width - cell_len(text))


def print_command(*arguments: str | Path, prompt: bool = False) -> None:
    """Print a quoted `tellapart` command line, after a shell prompt if `prompt` is true."""
    line = format_command(*arguments)
    print(f"\n$ {line}" if prompt else line, flush=True)
