"""Turn an image into model input: `decode_image` to upright sRGB, then `resize_image`."""

import io
import math
import os
import random
import stat
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt
import pillow_heif
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from tellapart.errors import UnreadableImageError
from tellapart.imaging.background import (
    WHITE,
    Color,
    choose_dataset_background,
    find_hiding_backgrounds,
)
from tellapart.imaging.bit_depth import choose_white_level, is_deep, read_deep_image
from tellapart.imaging.color import convert_to_rgb
from tellapart.imaging.jpeg import decode_without_end_marker
from tellapart.utils.concurrency import map_in_order

Pixels = npt.NDArray[np.uint8]
ImageFile = str | os.PathLike[str] | io.BytesIO
ImageSource = ImageFile | Image.Image | Pixels
Resample = Literal["bilinear", "bicubic", "lanczos"]
Box = tuple[float, float, float, float]  # Left, top, right, bottom, in fractions of the image.

FULL_BOX: Box = (0.0, 0.0, 1.0, 1.0)
MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .avif .heic .heif .hif".split()
)
# An allowlist: some of Pillow's other formats, such as EPS, run an external program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
# RAW files and backups that accompany an image. Most RAW files would decode as their thumbnail.
_SIDECAR_SUFFIXES = tuple(".nef .nrw .cr2 .cr3 .dng .arw .pef .srw .thm .bak _original ~".split())
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# DCT scaling keeps a JPEG at least this many times the target size, for the resampling filter.
_DRAFT_HEADROOM = 1.4
# Decoding needs several times an image's own memory, so larger images are decoded one at a time.
_MAX_CONCURRENT_PIXELS = 60_000_000
_LARGE_IMAGE_LOCK = threading.Lock()
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
# What `choose_decode_options` reads at most.
_MAX_HEADER_COUNT = 2000
_MAX_SAMPLE_COUNT = 64

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below a 200-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class DecodeOptions:
    """The decoding rules of one dataset and its model. The defaults are those of format 2.

    Attributes:
        version: 1 for formats 1 and 2, which guess the scale of deep grayscale from each file's
            maximum and keep the high byte of 16-bit color. 2 applies the white levels, and
            replaces a background that would hide the foreground.
        white_level: The value of white in integer files of more than 8 bits per sample. None, if
            the dataset had no such file, estimates it from each file.
        float_white_level: The same for floating-point files.
        background: The RGB color that transparent images are composited on.
    """

    version: int = 1
    white_level: float | None = None
    float_white_level: float | None = None
    background: tuple[int, int, int] = WHITE

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"background": list(self.background)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            version=values.get("version", 1),
            white_level=values.get("white_level"),
            float_white_level=values.get("float_white_level"),
            background=tuple(values.get("background", WHITE)),
        )


DEFAULT_OPTIONS = DecodeOptions()


def choose_decode_options(paths: Sequence[Path]) -> DecodeOptions:
    """Choose the white levels and the background from a seeded sample of `paths`.

    Files named as JPEG are not opened, and unreadable files are skipped.
    """
    candidates = sorted(path for path in paths if path.suffix.lower() not in _JPEG_SUFFIXES)
    random.Random(0).shuffle(candidates)
    relevant_paths = filter(_is_deep_or_transparent, candidates[:_MAX_HEADER_COUNT])
    integer_peaks: list[float] = []
    float_peaks: list[float] = []
    hiding_backgrounds: list[Color] = []

    def measure_image(path: Path) -> None:
        with suppress(UnreadableImageError), open_image(path) as image, _limit_concurrency(image):
            deep = read_deep_image(image)
            if deep is not None:
                (float_peaks if deep.is_float else integer_peaks).append(deep.measure_peak())
            scaled = image if deep is None else deep.scale_to_8_bits(None)
            if scaled.has_transparency_data:
                hiding_backgrounds.extend(find_hiding_backgrounds(scaled))

    # The statistics do not depend on the order in which the threads append.
    list(map_in_order(measure_image, islice(relevant_paths, _MAX_SAMPLE_COUNT)))
    return DecodeOptions(
        version=2,
        white_level=choose_white_level(integer_peaks),
        float_white_level=choose_white_level(float_peaks),
        background=choose_dataset_background(hiding_backgrounds),
    )


def _is_deep_or_transparent(path: Path) -> bool:
    with suppress(UnreadableImageError), open_image(path) as image:
        return is_deep(image) or image.has_transparency_data
    return False


def _limit_concurrency(image: Image.Image) -> AbstractContextManager[object]:
    is_large = image.width * image.height > _MAX_CONCURRENT_PIXELS
    return _LARGE_IMAGE_LOCK if is_large else nullcontext()


def describe_decode_error(error: Exception) -> str:
    """Return the cause of a read failure, never empty and without the file's path."""
    if isinstance(error, MemoryError):
        return "out of memory while decoding"
    return getattr(error, "strerror", None) or str(error).strip() or type(error).__name__


@contextmanager
def open_image(path: ImageFile) -> Iterator[Image.Image]:
    """Open a file without decoding it. Any error in the block becomes UnreadableImageError."""
    size_error = f"more than {MAX_PIXELS // 10**6} megapixels"
    try:
        check_regular_file(path)
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImageError(size_error)
            if image.format == "TIFF" and _read_orientation_tag(image) in (5, 6, 7, 8):
                image.filename = ""  # Pillow would memory-map it with width and height swapped.
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(size_error) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not a readable image") from error
    except Exception as error:  # decoders raise many kinds of error on a damaged file
        raise UnreadableImageError(describe_decode_error(error)) from error


def check_regular_file(path: ImageFile) -> None:
    """Refuse an empty file, and a FIFO, socket or device, whose reads can block forever."""
    if isinstance(path, io.BytesIO):
        is_empty = not path.getvalue()
    else:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return  # opening it reports the cause, such as a missing permission
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImageError("not a regular file")
        is_empty = status.st_size == 0
    if is_empty:
        raise UnreadableImageError("empty file")


def read_header_size(path: Path) -> tuple[int, int] | None:
    """Return the stored width and height without decoding, or None if `path` is no image."""
    try:
        with open_image(path) as image:
            return image.size
    except UnreadableImageError:
        return None


def read_upright_size(path: Path) -> tuple[int, int]:
    """Return the width and height that `decode_image` gives at full size."""
    with open_image(path) as image:
        # Pillow reports a TIFF's size after its orientation is applied.
        is_transposed = image.format != "TIFF" and _read_orientation_tag(image) in (5, 6, 7, 8)
        return (image.height, image.width) if is_transposed else image.size


def is_image_file(path: Path) -> bool:
    """Return whether `path` has an image's suffix or, failing that, an image's header."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    return not path.name.lower().endswith(_SIDECAR_SUFFIXES) and read_header_size(path) is not None


def decode_image(
    source: ImageSource, min_size: int | None = None, options: DecodeOptions = DEFAULT_OPTIONS
) -> Image.Image:
    """Decode `source` to 8-bit sRGB, with its EXIF orientation applied.

    With `min_size`, a JPEG file may be decoded at a reduced scale whose sides are at least that.

    Raises:
        UnreadableImageError: `source` cannot be decoded.
    """
    if isinstance(source, np.ndarray):
        return _convert_to_upright_rgb(_convert_array(source), 1, options)
    if isinstance(source, Image.Image):
        try:
            image, orientation = _load_pixels(source, None, options)
            return _convert_to_upright_rgb(image.copy(), orientation, options)
        except (OSError, ValueError, SyntaxError, MemoryError) as error:
            raise UnreadableImageError(describe_decode_error(error)) from error
    with open_image(source) as image:
        draft_size = math.ceil(min_size * _DRAFT_HEADROOM) if min_size else None
        if draft_size:
            image.draft(None, (draft_size, draft_size))
        with _limit_concurrency(image):
            return _convert_to_upright_rgb(*_load_pixels(image, draft_size, options), options)


def _load_pixels(
    image: Image.Image, draft_size: int | None, options: DecodeOptions
) -> tuple[Image.Image, int]:
    """Load `image`, and return it with the EXIF orientation that is still to be applied."""
    deep = read_deep_image(image) if options.version > 1 else None
    if deep is not None:
        white_level = options.float_white_level if deep.is_float else options.white_level
        return deep.scale_to_8_bits(white_level), _read_orientation_tag(deep.header)
    try:
        return image, _load_and_read_orientation(image)
    except OSError:
        is_jpeg = image.format in ("JPEG", "MPO")
        completed = decode_without_end_marker(image, draft_size) if is_jpeg else None
        if completed is None:
            raise
        return completed, _load_and_read_orientation(completed)


def resize_image(image: Image.Image, size: int, resample: Resample, box: Box = FULL_BOX) -> Pixels:
    """Stretch the region `box` of `image` to `[size, size, 3]`, with antialiasing."""
    area = convert_box_to_pixels(box, image.size)
    return np.asarray(image.resize((size, size), Image.Resampling[resample.upper()], area))


def load_image(
    source: ImageSource,
    size: int,
    resample: Resample,
    box: Box = FULL_BOX,
    options: DecodeOptions = DEFAULT_OPTIONS,
) -> Pixels:
    """Decode `source` at the smallest sufficient scale, and resize its region `box`."""
    return load_image_with_aspect_ratio(source, size, resample, box, options)[0]


def load_image_with_aspect_ratio(
    source: ImageSource, size: int, resample: Resample, box: Box, options: DecodeOptions
) -> tuple[Pixels, float]:
    """Return what `load_image` does, and the whole upright image's width over its height."""
    min_box_fraction = min(box[2] - box[0], box[3] - box[1])
    image = decode_image(source, math.ceil(size / min_box_fraction), options)
    return resize_image(image, size, resample, box), image.width / image.height


def convert_box_to_pixels(box: Box, size: tuple[int, int]) -> tuple[float, float, float, float]:
    return box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1]


def _load_and_read_orientation(image: Image.Image) -> int:
    image.load()  # This applies a TIFF's orientation, and removes its tag.
    return _read_orientation_tag(image)


def _read_orientation_tag(image: Image.Image) -> int:
    try:
        orientation: int = image.getexif().get(Base.Orientation, 1)
    except (SyntaxError, struct.error):  # a damaged EXIF header, which viewers ignore too
        return 1
    return orientation


def _convert_to_upright_rgb(
    image: Image.Image, orientation: int, options: DecodeOptions
) -> Image.Image:
    # Not Pillow's exif_transpose, which serializes the EXIF data and fails on a mistyped tag.
    image = convert_to_rgb(image, options.background, keep_visible=options.version > 1)
    transpose = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def _convert_array(array: Pixels) -> Image.Image:
    if array.dtype != np.uint8 or array.shape[2:] not in ((), (3,), (4,)) or array.ndim < 2:
        raise UnreadableImageError(
            f"an array must be uint8 RGB of shape [H, W, 3], not {array.dtype} {list(array.shape)}"
        )
    if array.size == 0:
        raise UnreadableImageError("the array has no pixels")
    return Image.fromarray(array)
