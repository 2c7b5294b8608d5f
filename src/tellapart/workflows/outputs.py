"""Output files that the user names: which paths are allowed, and how they are replaced."""

import codecs
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

from tellapart.errors import ConfigError
from tellapart.imaging.decoding import is_image_file
from tellapart.runs.directory import is_run_artifact
from tellapart.utils.files import check_output_path, open_atomic

_MODEL_SUFFIXES = (".onnx", ".tflite", ".safetensors", ".pt", ".pth")
_DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")
_CHUNK_SIZE = 1 << 20


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or an inherited descriptor such as /dev/stdout."""
    if _DESCRIPTOR_PATH.fullmatch(os.path.abspath(path)):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def _resolve_links(path: Path) -> Path:
    # Path.resolve raises RuntimeError on a symbolic link loop.
    return Path(os.path.realpath(path))


def _describe_protected_file(path: Path, model_path: Path) -> str | None:
    target = _resolve_links(path)
    # File names are case-insensitive on macOS and Windows.
    if any(is_run_artifact(alias.parent / alias.name.lower()) for alias in (path, target)):
        return "a run's own file"
    if not target.is_file():
        return None
    if target.suffix.lower() in _MODEL_SUFFIXES or target.samefile(model_path):
        return "a model"
    if is_image_file(path) or is_image_file(target):
        return "a photo"
    return None


def check_text_output(path: Path, overwrite: bool, model_path: Path) -> None:
    """Raise ConfigError unless predictions or a report may be written to `path`.

    A photo, a model or a run's own file is refused even with `overwrite`, so that a mistake such as
    `--output *.jpg` loses nothing.
    """
    if is_stream(path):
        return
    description = _describe_protected_file(path, model_path)
    if description:
        raise ConfigError(
            f"The output would overwrite {path}, which is {description}. Name another file."
        )
    check_output_path(path, overwrite)


def _is_ascii(file: IO[bytes]) -> bool:
    file.seek(0)
    return all(chunk.isascii() for chunk in iter(lambda: file.read(_CHUNK_SIZE), b""))


@contextmanager
def open_text_output(path: Path, overwrite: bool, *, is_csv: bool = False) -> Iterator[TextIO]:
    """Yield a UTF-8 file whose content atomically replaces `path` if the block succeeds.

    The text is spooled to an anonymous file, so a killed process leaves nothing behind. Non-ASCII
    CSV gets the byte-order mark that Excel needs. A stream is written directly, without the mark.
    """
    if is_stream(path):
        # Appending preserves a file that the shell has opened with `>>`.
        with path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            yield stream
        return

    target = _resolve_links(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        spool = tempfile.TemporaryFile(dir=target.parent)  # noqa: SIM115 (its wrapper closes it)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    with io.TextIOWrapper(spool, encoding="utf-8", errors="backslashreplace", newline="") as text:
        yield text
        text.flush()
        with open_atomic(target) as file:
            if target.is_file():
                shutil.copymode(target, file.name)
            if is_csv and not _is_ascii(spool):
                file.write(codecs.BOM_UTF8)
            spool.seek(0)
            shutil.copyfileobj(spool, file, _CHUNK_SIZE)
            check_output_path(path, overwrite)  # It may have been created since the start.
