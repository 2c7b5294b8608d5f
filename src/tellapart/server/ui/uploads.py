"""Stream uploaded files into a project, within stated limits."""

import os
import re
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from tellapart.data.readers.directory import ARCHIVE_SUFFIXES
from tellapart.utils.file_names import sanitize_file_name
from tellapart.utils.files import open_atomic

UPLOADS_DIRECTORY = "uploads"
MAX_PHOTO_BYTES = 256 * 2**20
MAX_ARCHIVE_BYTES = 8 * 2**30
MIN_FREE_BYTES = 512 * 2**20
MAX_PATH_DEPTH = 16


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVE_SUFFIXES


def create_batch_directory(project_directory: Path) -> Path:
    """Create an empty directory for one set of uploads, named by the date and a counter."""
    for number in count(1):
        directory = project_directory / UPLOADS_DIRECTORY / f"{time.strftime('%Y%m%d')}-{number}"
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory


def _reserve_path(batch_directory: Path, name: str) -> Path:
    """Create an empty file for the client's relative path `name`, inside `batch_directory`."""
    parts = [part for part in re.split(r"[/\\]", name) if part.strip(". ")]
    if not 1 <= len(parts) <= MAX_PATH_DEPTH:
        raise HTTPException(400, f"name must be a path of 1 to {MAX_PATH_DEPTH} components.")
    stem, suffix = os.path.splitext(parts[-1])  # Truncation of a long name must keep the suffix.
    file_name = sanitize_file_name(stem) + (suffix and f".{sanitize_file_name(suffix[1:])}")
    original_path = batch_directory.joinpath(*map(sanitize_file_name, parts[:-1]), file_name)
    original_path.parent.mkdir(parents=True, exist_ok=True)
    path = original_path
    for number in count(2):
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
        path = original_path.with_stem(f"{original_path.stem}-{number}")
    return path


async def receive_file(request: Request, batch_directory: Path, name: str) -> None:
    """Write the body of `request` to a new file. A refused or interrupted one leaves nothing."""
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "An upload needs a Content-Length.")
    byte_count = int(request.headers.get("content-length", 0))  # h11 holds the body to it.
    max_bytes = MAX_ARCHIVE_BYTES if is_archive(Path(name)) else MAX_PHOTO_BYTES
    if byte_count > max_bytes:
        raise HTTPException(413, f"The upload is over the limit of {max_bytes // 2**20} MiB.")
    if shutil.disk_usage(batch_directory).free - byte_count < MIN_FREE_BYTES:
        raise HTTPException(
            507, f"The upload would leave under {MIN_FREE_BYTES // 2**20} MiB free on the disk."
        )
    path = _reserve_path(batch_directory, name)
    try:
        with open_atomic(path) as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
    except BaseException as error:
        path.unlink()
        if isinstance(error, ClientDisconnect):
            raise HTTPException(400, "The client disconnected during the upload.") from error
        raise
