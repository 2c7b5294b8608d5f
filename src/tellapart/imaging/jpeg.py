"""Tell a JPEG that lacks only its end-of-image (EOI) marker from a truncated one."""

import io
import re
from pathlib import Path

from PIL import Image

from tellapart.imaging.reopening import find_encoded_source

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_COEFFICIENTS_PER_BLOCK = 64
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
# Arbitrary entropy-coded bytes, repeated after each of the eight restart markers.
_NOISE = bytes(range(254, 0, -3))
_PADDING = _NOISE + b"".join(bytes([0xFF, marker]) + _NOISE for marker in range(0xD0, 0xD8))


def decode_without_end_marker(image: Image.Image, draft_size: int | None) -> Image.Image | None:
    """Decode the file of a JPEG that failed to load, or return None if it lacks image data.

    libjpeg invents whatever is missing before an EOI marker. The data is complete only if
    padding inserted before that marker leaves the pixels unchanged.
    """
    source = find_encoded_source(image)
    if source is None:
        return None
    if isinstance(source, str):
        content = Path(source).read_bytes()
    else:
        source.seek(0)
        content = source.read()
    content = content.removesuffix(b"\xff")  # the first half of the marker
    if not _has_all_scans(content, len(image.getbands())):
        return None
    try:
        padded_pixels = _decode_content(content + _PADDING + _END_OF_IMAGE, draft_size).tobytes()
        decoded = _decode_content(content + _END_OF_IMAGE, draft_size)
    except OSError:
        return None
    return decoded if decoded.tobytes() == padded_pixels else None


def _decode_content(content: bytes, draft_size: int | None) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=("JPEG",))
    if draft_size:
        image.draft(None, (draft_size, draft_size))
    image.load()
    return image


def _has_all_scans(content: bytes, component_count: int) -> bool:
    """Return whether the scan headers cover every coefficient down to its lowest bit."""
    covered: set[tuple[int, int]] = set()
    offset = 2
    while marker := _SEGMENT_MARKER.search(content, offset):
        start = marker.end()
        offset = start + int.from_bytes(content[start : start + 2])
        header = content[start + 2 : offset]
        if marker[0][1] == _START_OF_SCAN and 6 <= len(header) <= 12:
            first, last, approximation = header[-3:]
            if approximation & 0x0F == 0:
                indices = range(first, min(last + 1, _COEFFICIENTS_PER_BLOCK))
                covered.update((part, index) for part in header[1:-3:2] for index in indices)
    return len(covered) == component_count * _COEFFICIENTS_PER_BLOCK
