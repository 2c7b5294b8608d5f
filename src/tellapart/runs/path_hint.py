"""A hint that lets a run find its dataset again without revealing its path.

The hint holds four hexadecimal digits of the hash of each path component. That identifies an entry
in a directory listing on the same machine, and is too short to reveal the name to anyone else.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def _hash_component(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:4]


def encode_path_hint(path: Path) -> str:
    """Return the hint for `path`: its drive letter and its components' hashes."""
    resolved = path.resolve()
    drive = resolved.drive if len(resolved.drive) == 2 else ""  # Never a UNC server's name.
    return " ".join([drive, *map(_hash_component, resolved.parts[1:])])


def resolve_path_hint(hint: str) -> list[Path]:
    """Return every existing path that matches `hint`: usually one, or none if it has moved."""
    drive, *digests = hint.split(" ")
    candidates = [Path(drive + os.sep)]
    for digest in digests:
        matches: list[Path] = []
        for directory in candidates:
            with suppress(OSError):
                matches += (p for p in directory.iterdir() if _hash_component(p.name) == digest)
        candidates = matches
    return candidates
