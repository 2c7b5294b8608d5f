"""Atomic and exclusive file writes, and content digests."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from tellapart.errors import ConfigError

PARTIAL_SUFFIX = ".partial"
_DIGEST_LENGTH = 16


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears under its name only once it is complete and on disk."""
    temporary = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write `content` with `open_atomic`, as UTF-8 if it is text."""
    with open_atomic(path) as file:
        file.write(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def write_exclusive(path: Path, content: bytes) -> None:
    """Create `path`, or raise FileExistsError. A failed write leaves no file."""
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raise ConfigError if `path` is a directory, or a regular file and `overwrite` is false.

    Pipes and devices pass, because writing to them replaces nothing.
    """
    if path.is_dir():
        raise ConfigError(f"The output path {path} is a directory. Name a file.")
    if path.is_file() and not overwrite:
        raise ConfigError(
            f"{path} already exists. Name another file, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


def compute_file_digest(path: Path) -> str:
    """Return `compute_digest` of a file's bytes, in constant memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def compute_digest(content: bytes) -> str:
    """Return a truncated SHA-256 of `content`. Runs store it, so it must not change."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def get_cache_directory() -> Path:
    """Return $TELLAPART_CACHE, or else the platform's cache directory for Tellapart."""
    configured = os.environ.get("TELLAPART_CACHE")
    return Path(configured).expanduser() if configured else user_cache_path("tellapart")
