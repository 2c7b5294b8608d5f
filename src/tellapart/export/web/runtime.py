"""Obtain ONNX Runtime Web from a directory, or from npm at a pinned version and SHA-256."""

import hashlib
import logging
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from tellapart.errors import ExportError
from tellapart.utils.files import get_cache_directory, write_atomic

logger = logging.getLogger(__name__)

PACKAGE = "onnxruntime-web@1.31.1"
SCRIPT_FILE = "ort.wasm.bundle.min.mjs"
WASM_FILE = "ort-wasm-simd-threaded.wasm"
PINNED_SHA256 = {
    SCRIPT_FILE: "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    WASM_FILE: "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
_DOWNLOAD_TIMEOUT_SECONDS = 900
_REMEDY = f"pass --web-runtime DIR, the dist directory of the npm package {PACKAGE}."


class WebRuntime(NamedTuple):
    """The contents of the JavaScript module and of its WebAssembly binary."""

    script: bytes
    wasm: bytes


def load_web_runtime(directory: Path | None) -> WebRuntime:
    """Read the runtime from `directory`, or from the download cache if it is None.

    Raises:
        ExportError: A file is missing from `directory`, or the download failed.
    """
    if directory is None:
        directory = download_web_runtime()
    elif missing := [name for name in PINNED_SHA256 if not (directory / name).is_file()]:
        raise ExportError(f"{directory} has no {missing[0]}. To supply the runtime, {_REMEDY}")
    elif not _matches_pinned_hashes(directory):
        logger.warning(f"The runtime in {directory} is not {PACKAGE}, the tested version.")
    return WebRuntime((directory / SCRIPT_FILE).read_bytes(), (directory / WASM_FILE).read_bytes())


def download_web_runtime() -> Path:
    """Return the cache directory of the pinned runtime, downloading it unless it is intact."""
    directory = get_cache_directory() / "runtimes" / PACKAGE
    if _matches_pinned_hashes(directory):
        return directory
    with tempfile.TemporaryDirectory() as temporary_directory:
        contents = _read_runtime_files(_run_npm_pack(Path(temporary_directory)))
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomic(directory / name, content)
    return directory


def _matches_pinned_hash(name: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == PINNED_SHA256[name]


def _matches_pinned_hashes(directory: Path) -> bool:
    paths = [directory / name for name in PINNED_SHA256]
    return all(
        path.is_file() and _matches_pinned_hash(path.name, path.read_bytes()) for path in paths
    )


def _run_npm_pack(destination: Path) -> Path:
    """Download the package's archive with npm, whose registry, proxy and credentials apply."""
    npm = shutil.which("npm")
    if npm is None:
        raise ExportError(
            f"The web app's runtime is downloaded with npm, which is not on PATH. Install "
            f"Node.js, or {_REMEDY}"
        )
    logger.info(f"Downloading {PACKAGE} (35 MB) with npm.")
    try:
        result = subprocess.run(
            [npm, "pack", PACKAGE, "--ignore-scripts", "--prefer-offline", "--loglevel=error"],
            cwd=destination,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_DOWNLOAD_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ExportError(
            f"npm did not download {PACKAGE} in {error.timeout} seconds. Try again, or {_REMEDY}"
        ) from error
    archive_path = next(destination.glob("*.tgz"), None)
    if result.returncode or archive_path is None:
        cause = result.stderr.strip().partition("\n")[0] or f"exit status {result.returncode}"
        raise ExportError(
            f"npm cannot download {PACKAGE} ({cause}). If you are offline, connect once, or "
            f"{_REMEDY}"
        )
    return archive_path


def _read_runtime_files(archive_path: Path) -> dict[str, bytes]:
    """Return the runtime's files by name, after verifying each one's SHA-256."""
    contents = {}
    try:
        with tarfile.open(archive_path) as archive:
            for name in PINNED_SHA256:
                member = archive.extractfile(f"package/dist/{name}")
                contents[name] = member.read() if member else b""
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise ExportError(f"The downloaded archive of {PACKAGE} is damaged: {error}") from error
    for name, content in contents.items():
        if not _matches_pinned_hash(name, content):
            raise ExportError(
                f"{name} in the download of {PACKAGE} does not have the pinned SHA-256 "
                f"{PINNED_SHA256[name]}, so it was discarded. Check npm's registry setting."
            )
    return contents
