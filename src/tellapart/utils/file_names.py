"""File names that are derived from users' text, and are valid on Linux, macOS and Windows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_MAX_NAME_BYTES = 100  # Two such names and a suffix fit in the usual limit of 255.
# Windows forbids the punctuation, and drops trailing dots and spaces. A leading dot hides a file.
_UNSAFE_CHARACTERS = re.compile('[<>:"/\\\\|?*\x00-\x1f\x7f-\x9f\ud800-\udfff]|^[. ]|[. ]\\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|con(in|out)\$|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.I)


def truncate_name(name: str, max_bytes: int) -> str:
    """Shorten `name` to at most `max_bytes` of UTF-8, at a character boundary."""
    return name.encode(errors="replace")[:max_bytes].decode(errors="ignore")


def sanitize_file_name(text: str) -> str:
    """Return `text` as one visible path component, with "_" for each unsafe character."""
    name = _UNSAFE_CHARACTERS.sub("_", truncate_name(text, _MAX_NAME_BYTES))
    return f"_{name}" if not name or _WINDOWS_DEVICE.match(name) else name


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class UniqueNames:
    """Names that stay distinct on a file system that ignores case and Unicode normalization."""

    def __init__(self, taken_names: Iterable[str] = ()) -> None:
        self._counts = Counter(set(map(_fold_name, taken_names)))

    def reserve_name(self, name: str) -> str:
        """Take and return the first free one of NAME, NAME-2, NAME-3 and so on."""
        key = _fold_name(name)
        candidate = name
        while _fold_name(candidate) in self._counts:
            self._counts[key] += 1
            candidate = f"{name}-{self._counts[key]}"
        self._counts[_fold_name(candidate)] = 1
        return candidate
