"""Flatten the `photos` argument of the API into a sequence of images."""

import io
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from tellapart.errors import ConfigError, UnreadableImageError
from tellapart.imaging.decoding import (
    DecodeOptions,
    ImageSource,
    decode_image,
    describe_decode_error,
    is_image_file,
)
from tellapart.imaging.discovery import iter_files
from tellapart.imaging.video import is_video_file, iter_video_frames

Input = ImageSource | bytes | bytearray | memoryview | IO[bytes]
Inputs = Input | Iterable[Input]


@dataclass(frozen=True)
class InputImage:
    """One image that no later action of the caller can change.

    Attributes:
        content: A path, encoded bytes, pixels, or the error that reading it raised.
        path: Its file, spelled as the caller spelled it, or None.
        timestamp: For a video frame, its time in seconds.
        is_live: Whether it came from an iterator, whose next item may be slow to arrive.
    """

    content: ImageSource | bytes | UnreadableImageError
    path: str | None = None
    timestamp: float | None = None
    is_live: bool = False

    def get_source(self) -> ImageSource:
        """Return an argument for `decode_image`, or raise the stored UnreadableImageError."""
        if isinstance(self.content, UnreadableImageError):
            raise self.content
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content

    @property
    def stem(self) -> str:
        """The start of the name of a file that is derived from this image."""
        stem = Path(self.path or "photo").stem
        return stem if self.timestamp is None else f"{stem[:30]}-{self.timestamp:09.3f}s"


def check_inputs_type(inputs: object) -> None:
    """Raise ConfigError unless `inputs` is an image, a file or an iterable."""
    is_supported = isinstance(inputs, os.PathLike | Image.Image | Iterable) or _is_file(inputs)
    if not is_supported or isinstance(inputs, io.TextIOBase):
        raise ConfigError(
            f"Cannot label a {type(inputs).__name__}: 'photos' must be paths, PIL images, RGB "
            "arrays, bytes or binary file objects."
        )


def _is_file(value: object) -> bool:
    return callable(getattr(value, "read", None)) and hasattr(value, "seek")


@dataclass(frozen=True)
class InputReader:
    """Expands iterables, directories and videos.

    Attributes:
        options: How the model's images are decoded.
        frame_interval: Seconds between the sampled frames of a video. None reads no video.
        output_directory: A directory that receives copies, and so is not searched.
    """

    options: DecodeOptions
    frame_interval: float | None = None
    output_directory: Path | None = None

    def iter_images(self, inputs: Any) -> Iterator[InputImage]:
        """Yield each image of `inputs`, in order."""
        check_inputs_type(inputs)
        if isinstance(inputs, str | os.PathLike):
            yield from self._iter_path(os.fspath(inputs))
        elif isinstance(inputs, bytes | bytearray | memoryview):
            yield InputImage(bytes(inputs))
        elif isinstance(inputs, Image.Image) or _is_file(inputs):
            yield self._read_open_image(inputs)
        elif isinstance(inputs, np.ndarray) and inputs.ndim == 0 and inputs.dtype.kind in "OU":
            yield from self.iter_images(inputs.item())
        elif isinstance(inputs, np.ndarray) and inputs.ndim != 4 and inputs.dtype.kind not in "OU":
            yield InputImage(inputs.copy())  # The caller may reuse the buffer for the next frame.
        else:
            is_live = not isinstance(inputs, Collection)
            for item in inputs:
                for image in self.iter_images(item):
                    yield replace(image, is_live=True) if is_live else image

    def _read_open_image(self, source: Any) -> InputImage:
        """Read a PIL image or a file object now, before the caller can close it or seek in it."""
        try:
            if isinstance(source, Image.Image):
                return InputImage(decode_image(source, options=self.options))
            if getattr(source, "seekable", bool)():
                source.seek(0)
            content = source.read()
        except (UnreadableImageError, OSError, ValueError) as error:
            return InputImage(UnreadableImageError(describe_decode_error(error)))
        if not isinstance(content, bytes):
            raise ConfigError(
                f"A file object in 'photos' must give bytes, got {type(content).__name__}."
            )
        return InputImage(content)

    def _iter_path(self, path: str) -> Iterator[InputImage]:
        if not os.path.isdir(path):
            yield from self._iter_file(path)
            return
        visited: set[str] = set()
        if self.output_directory is not None:
            visited.add(os.path.realpath(self.output_directory))
            if os.path.realpath(path) in visited:
                raise ConfigError(
                    f"--sort-into cannot be {path}, whose photos are being labelled. "
                    "Name another directory."
                )
        for file in iter_files(Path(path), visited):
            # Joined as text, so that each path starts exactly as the argument was typed.
            file_path = os.path.join(path, file.relative_to(path))
            if os.path.isdir(file):  # It cannot be listed, and decoding it reports the cause.
                yield InputImage(file_path, file_path)
            elif (self.frame_interval and is_video_file(file)) or is_image_file(file):
                yield from self._iter_file(file_path)

    def _iter_file(self, path: str) -> Iterator[InputImage]:
        if not is_video_file(path) or not os.path.exists(path) or is_image_file(Path(path)):
            yield InputImage(path, path)
        elif self.frame_interval is None:
            reason = "a video; label its frames with --every SECONDS"
            yield InputImage(UnreadableImageError(reason), path)
        else:
            try:
                for timestamp, frame in iter_video_frames(Path(path), self.frame_interval):
                    yield InputImage(frame, path, timestamp)
            except UnreadableImageError as error:
                yield InputImage(error, path)
