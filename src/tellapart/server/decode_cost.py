"""Estimate from an image's header how much memory decoding it takes, before any is allocated."""

import io
import struct

from fastapi import HTTPException
from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from tellapart.imaging.bit_depth import is_deep
from tellapart.imaging.decoding import open_image

BASE_BYTES = 40_000_000  # per job: inference and the explanation
MAX_SIDE_PIXELS = 65_535  # JPEG's own limit; resampling allocates per row and per column

# Peak bytes per decoded pixel of `load_image`, with an ICC profile and an EXIF rotation.
_OPAQUE_BYTES_PER_PIXEL = 13
_OTHER_BYTES_PER_PIXEL = 26  # transparency, CMYK, or more than 8 bits per sample
# What these codecs hold in addition, in their own frame buffers.
_CODEC_BYTES_PER_PIXEL = {"WEBP": 8, "AVIF": 10}
_FILE_COPY_COUNT = 3  # by the form parser, by codecs that read whole files, and of metadata

_JPEG_SEQUENTIAL_MARKERS = (0xC0, 0xC1, 0xC9)
_JPEG_START_OF_SCAN = 0xDA
_JPEG_BYTES_PER_COEFFICIENT = 2


def estimate_header_bytes(content: bytes) -> int:
    """Return the memory to reserve for parsing `content` as a form and as an image header."""
    # Pillow inflates a PNG's text chunks into strings, of up to 4 bytes per character.
    text_chunk_count = content.count(b"zTXt") + content.count(b"iTXt")
    text_length = min(
        text_chunk_count * PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    )
    return BASE_BYTES + _FILE_COPY_COUNT * len(content) + 4 * text_length


def estimate_decode_bytes(content: bytes, target_size: int, max_job_bytes: int) -> int:
    """Return the memory to reserve for decoding an image at up to `target_size` pixels a side.

    Raises:
        HTTPException: 413, if the estimate exceeds `max_job_bytes`.
        UnreadablePhotoError: If `content` has no readable header.
    """
    with open_image(io.BytesIO(content)) as image:
        width, height = image.size
        pixel_bytes = _estimate_pixel_bytes(image, content, target_size)
    if max(width, height) > MAX_SIDE_PIXELS:
        raise HTTPException(
            413, f"The photo is {width} x {height} pixels; the limit is {MAX_SIDE_PIXELS} a side."
        )
    fixed_bytes = estimate_header_bytes(content)
    if fixed_bytes + pixel_bytes > max_job_bytes:
        max_pixel_count = width * height * (max_job_bytes - fixed_bytes) // pixel_bytes
        raise HTTPException(
            413,
            f"The photo is {width} x {height} pixels, over the limit of {max_pixel_count // 10**6} "
            "megapixels for its encoding. Send a smaller copy, or a baseline JPEG.",
        )
    return fixed_bytes + pixel_bytes


def _estimate_pixel_bytes(image: Image.Image, content: bytes, target_size: int) -> int:
    codec_bytes = _CODEC_BYTES_PER_PIXEL.get(image.format or "", 0) * image.width * image.height
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        codec_bytes = _estimate_coefficient_bytes(image, content)
        # `decode_image` decodes at this DCT scale or at a smaller one.
        image.draft(None, (2 * target_size, 2 * target_size))
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        # libtiff allocates a whole tile, however small the image.
        tile_width = image.tag_v2.get(TiffImagePlugin.TILEWIDTH, 0)
        tile_height = image.tag_v2.get(TiffImagePlugin.TILELENGTH, 0)
        codec_bytes = 8 * int(tile_width) * int(tile_height)
    is_8_bit = image.mode in ("1", "L", "P", "RGB") and not is_deep(image)
    is_opaque_8_bit = is_8_bit and not image.has_transparency_data
    bytes_per_pixel = _OPAQUE_BYTES_PER_PIXEL if is_opaque_8_bit else _OTHER_BYTES_PER_PIXEL
    # Resampling runs after the decoder has freed its copies. Its first pass keeps every row.
    pixel_count = image.width * image.height
    resample_bytes = 4 * (pixel_count + max(image.size) * target_size)
    return max(codec_bytes + bytes_per_pixel * pixel_count, resample_bytes)


def _estimate_coefficient_bytes(image: JpegImagePlugin.JpegImageFile, content: bytes) -> int:
    """Return the size of libjpeg's coefficient buffer, which DCT scaling does not shrink."""
    if _is_single_scan(content, len(image.getbands())):
        return 0
    sampling_areas = [horizontal * vertical for _, horizontal, vertical, _ in image.layer]
    sample_count = image.width * image.height * sum(sampling_areas) // max(sampling_areas)
    return _JPEG_BYTES_PER_COEFFICIENT * sample_count


def _is_single_scan(content: bytes, component_count: int) -> bool:
    """Return whether a JPEG is sequential with all components interleaved in its first scan."""
    offset = 2
    is_sequential = False
    while offset + 5 <= len(content):
        prefix, marker, length, first_byte = struct.unpack_from(">BBHB", content, offset)
        if prefix != 0xFF:
            break
        if marker == _JPEG_START_OF_SCAN:
            return is_sequential and bool(first_byte == component_count)
        is_sequential |= marker in _JPEG_SEQUENTIAL_MARKERS
        offset += 1 if marker == 0xFF else 2 + length  # 0xFF is a fill byte
    return False
