"""The reader for ZIP and tar archives, which are extracted into the cache once."""

import hashlib
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from tellapart.data.readers.base import ReadContext, SourceContents
from tellapart.data.readers.directory import ARCHIVE_SUFFIXES, DirectoryReader
from tellapart.data.tables.workbook import WORKBOOK_SUFFIXES
from tellapart.errors import DatasetError
from tellapart.events import track_progress
from tellapart.utils.files import get_cache_directory

MAX_MEMBER_COUNT = 2_000_000
MAX_EXTRACTED_BYTES = 200 * 10**9
# Images hardly compress, so an archive that expands more than this is a decompression bomb.
MAX_EXPANSION_RATIO = 100
MIN_BYTES_FOR_RATIO = 200 * 10**6
RETENTION_SECONDS = 30 * 24 * 3600

_UTF8_NAME_FLAG = 0x800
_READ_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # An encrypted member, or an unsupported compression method.
    ValueError,
)


class _Member(NamedTuple):
    name: str
    size: int
    is_file: bool
    open: Callable[[], IO[bytes] | None]


class ArchiveReader:
    """Reads an archive as the directory that it extracts to."""

    def accepts(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        if not path.is_file() or suffix in WORKBOOK_SUFFIXES | {".npz", ".numbers"}:
            return False
        return suffix in ARCHIVE_SUFFIXES or zipfile.is_zipfile(path)

    def read(self, path: Path, context: ReadContext) -> SourceContents:
        directory = extract_archive(path)
        contents = DirectoryReader().read(directory, context)
        contents.notes.insert(0, f"Reading the archive {path}, extracted to {directory}.")
        return contents


def extract_archive(path: Path) -> Path:
    """Extract the regular files of a ZIP or tar archive into the cache, and return the directory.

    An earlier extraction of the same file is reused. Raises DatasetError for a damaged archive, a
    member path that leaves the directory, or an archive past the limits of this module.
    """
    status = path.stat()
    key = repr((os.path.realpath(path), status.st_size, status.st_mtime_ns))
    cache_directory = get_cache_directory() / "archives"
    entry_directory = cache_directory / hashlib.sha256(key.encode()).hexdigest()[:16]
    name = path.stem.removesuffix(".tar").strip(".") or "archive"
    if (entry_directory / name).is_dir():
        os.utime(entry_directory)
        return entry_directory / name

    cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_expired_entries(cache_directory)
    with tempfile.TemporaryDirectory(dir=cache_directory) as staging, ExitStack() as stack:
        try:
            members = _list_members(path, stack, shutil.disk_usage(staging).free)
            _write_members(members, Path(staging, "content"))
        except _READ_ERRORS as error:
            reason = " ".join(str(error).split())
            raise DatasetError(
                f"The archive {path} cannot be extracted ({reason}). Only unencrypted ZIP and tar "
                "archives are supported. Download it again, or unpack it and give the directory."
            ) from error
        entry_directory.mkdir(exist_ok=True)
        try:
            Path(staging, "content").rename(entry_directory / name)
        except OSError:
            if not (entry_directory / name).is_dir():  # Otherwise another process finished first.
                raise
    return entry_directory / name


def _remove_expired_entries(cache_directory: Path) -> None:
    for entry in cache_directory.iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > RETENTION_SECONDS:
                shutil.rmtree(entry)


def _list_members(path: Path, stack: ExitStack, free_bytes: int) -> list[_Member]:
    """Return the regular files, after checking every member's path and the limits."""
    max_expanded_bytes = max(MAX_EXPANSION_RATIO * path.stat().st_size, MIN_BYTES_FOR_RATIO)
    limits = {
        f"is more than {MAX_EXPANSION_RATIO} times its size": max_expanded_bytes,
        f"is over the limit of {MAX_EXTRACTED_BYTES / 1e9:g} GB": MAX_EXTRACTED_BYTES,
        f"does not fit the {free_bytes / 1e9:.1f} GB free for TELLAPART_CACHE": free_bytes,
    }
    members = []
    total_bytes = 0
    for count, member in enumerate(_iter_members(path, stack), start=1):
        total_bytes += member.size
        problems = [f"its content {text}" for text, limit in limits.items() if total_bytes > limit]
        if count > MAX_MEMBER_COUNT:
            problems.append(f"it has more than the limit of {MAX_MEMBER_COUNT:,} members")
        name = member.name.replace("\\", "/")
        if re.match(r"/|[A-Za-z]:", name) or ".." in name.split("/"):
            problems.append(f"the path of its member '{member.name}' leads outside the archive")
        if problems:
            raise DatasetError(
                f"The archive {path} is refused, because {problems[0]}. If you trust it, unpack it "
                "and give the directory."
            )
        if member.is_file:
            members.append(member._replace(name=name))
    return members


def _iter_members(path: Path, stack: ExitStack) -> Iterator[_Member]:
    # An uncompressed tar archive that ends with a ZIP member also passes is_zipfile.
    if path.suffix.lower() == ".zip" or not tarfile.is_tarfile(path):
        zip_file = stack.enter_context(zipfile.ZipFile(path))
        for info in zip_file.infolist():
            is_file = not info.filename.endswith(("/", "\\"))
            is_file &= not stat.S_ISLNK(info.external_attr >> 16)
            open_member = partial(zip_file.open, info)
            yield _Member(_decode_zip_name(info), info.file_size, is_file, open_member)
    else:
        tar_file = stack.enter_context(tarfile.open(path))  # noqa: SIM115
        for entry in tar_file:
            yield _Member(
                entry.name, entry.size, entry.isreg(), partial(tar_file.extractfile, entry)
            )


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Correct a name that macOS or Info-ZIP wrote in UTF-8 without setting the flag for it."""
    if not info.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode("utf-8")
    return info.filename


def _write_members(members: list[_Member], directory: Path) -> None:
    """Write only regular files and directories, so that no link can redirect a later member."""
    directory.mkdir()
    for member in track_progress(members, "Extracting the archive", len(members)):
        target = directory / member.name
        if not target.is_relative_to(directory):  # On Windows, a later component can be a drive.
            raise ValueError(f"invalid member name '{member.name}'")
        target.parent.mkdir(parents=True, exist_ok=True)
        source = member.open()
        if source:
            with source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
