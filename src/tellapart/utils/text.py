"""Format counts, lists, paths and commands for messages."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    """Quote the first `max_count` of `names`, and count the rest."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f"'{name}'" for name in names[:max_count]) + remainder


def format_command(*arguments: object) -> str:
    """Return a `tellapart` command line, quoted so that it can be pasted into a shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return escape_control_chars(join(["tellapart", *map(str, arguments)]))


def format_portable_path(path: str | os.PathLike[str]) -> str:
    """Format `path` as a command argument that is valid in the working directory.

    A relative path is kept, and an absolute one under the working directory becomes relative. Any
    other is reduced to its last component, so that a shared page reveals no directory layout.
    """
    portable_path = Path(path)
    if portable_path.is_absolute():
        working_directory = Path.cwd()
        for candidate in (Path(os.path.normpath(portable_path)), portable_path.resolve()):
            if candidate.is_relative_to(working_directory):
                portable_path = candidate.relative_to(working_directory)
                break
        else:
            portable_path = Path(portable_path.name)
    text = str(portable_path)
    # A leading hyphen would be parsed as an option.
    return os.path.join(os.curdir, text) if text.startswith("-") else text


def escape_control_chars(text: str) -> str:
    """Replace control characters by backslash escapes, so that a terminal prints them as text."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
