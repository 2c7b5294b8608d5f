"""Sample the frames of a video file, with the FFmpeg that OpenCV bundles."""

import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import Pixels, check_regular_file, describe_decode_error

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .mts .wmv .3gp".split())
_TIMESTAMP_TOLERANCE = 1e-3  # In seconds. Matroska and WebM store whole milliseconds.
# The duration is an estimate from the frame count, so a small shortfall is no sign of damage.
_MIN_DECODED_FRACTION = 0.9


def is_video_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a video container."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def iter_video_frames(path: Path, interval: float) -> Iterator[tuple[float, Pixels]]:
    """Yield the first frame at or after each multiple of `interval` seconds, as upright RGB.

    Each frame comes with its presentation timestamp in seconds, so the frame rate may vary.

    Raises:
        UnreadableImageError: The file cannot be opened, or has no decodable frame.
    """
    import cv2

    try:
        check_regular_file(path)
        # FFmpeg could take a relative name for a URL. OpenCV crashes on a name that is not valid
        # Unicode unless it is bytes, and on a read error from a Python file object.
        name: Any = os.fsencode(os.path.abspath(path))
        capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        try:
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield from _sample_frames(capture, path, interval)
        finally:
            capture.release()
    except OSError as error:
        raise UnreadableImageError(describe_decode_error(error)) from error
    except cv2.error as error:
        raise UnreadableImageError("not a readable video") from error


def _sample_frames(capture: Any, path: Path, interval: float) -> Iterator[tuple[float, Pixels]]:
    import cv2

    timestamp = 0.0
    next_timestamp = -math.inf
    while capture.grab():
        timestamp = round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)
        if timestamp + _TIMESTAMP_TOLERANCE < next_timestamp:
            continue
        is_retrieved, frame = capture.retrieve()
        if is_retrieved:
            next_timestamp = ((timestamp + _TIMESTAMP_TOLERANCE) / interval // 1 + 1) * interval
            yield timestamp, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    if next_timestamp == -math.inf:
        raise UnreadableImageError("not a readable video")
    frame_rate = capture.get(cv2.CAP_PROP_FPS)
    duration = capture.get(cv2.CAP_PROP_FRAME_COUNT) / frame_rate if frame_rate > 0 else 0
    if duration and timestamp + 1 / frame_rate < _MIN_DECODED_FRACTION * duration:
        logger.warning(
            f"{str(path)!r} may be truncated or trimmed: its frames end at {timestamp:.1f} s, but "
            f"its header suggests {duration:.1f} s."
        )
