"""Read samples of more than 8 bits, and scale them to 8 bits by a white level."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageFile, TiffImagePlugin

from tellapart.imaging.reopening import find_encoded_source

_PEAK_QUANTILE = 0.999  # of one image's samples; those above it may be hot pixels
_DATASET_QUANTILE = 0.95  # of the images' peaks; those above it may be stray files
_TOLERANCE = 1.05  # for a black-level offset, or the overshoot of resampling
_DATASET_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
# These are so far apart that an image assigned to too low a level was almost black.
_IMAGE_LEVELS = (1, 255, 4095, 65535)
_ROWS_PER_BLOCK = 256  # bounds the floating-point temporaries

# Pillow lists 16-bit MinIsWhite TIFF for little-endian files only.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


@dataclass(frozen=True)
class DeepImage:
    """Unscaled samples, `[H, W]` or `[H, W, 3]`, and what is needed to interpret them."""

    samples: npt.NDArray[Any]
    alpha: npt.NDArray[np.uint8] | None
    is_min_white: bool
    header: Image.Image  # loaded; it holds the ICC profile and the EXIF orientation

    @property
    def is_float(self) -> bool:
        return bool(self.samples.dtype.kind == "f")

    def measure_peak(self) -> float:
        """Return the highest sample value, ignoring hot pixels."""
        return float(np.quantile(self.samples, _PEAK_QUANTILE, method="lower"))

    def scale_to_8_bits(self, white_level: float | None) -> Image.Image:
        """Map `white_level` to 255. If it is None, estimate it from this image alone."""
        if white_level is None:
            peak = self.measure_peak()
            levels = _IMAGE_LEVELS if self.is_float else _IMAGE_LEVELS[1:]
            white_level = next((level for level in levels if peak <= level * _TOLERANCE), peak)
        pixels = np.empty(self.samples.shape, np.uint8)
        for start in range(0, len(pixels), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            block = self.samples[rows].astype(np.float32).clip(0, white_level)
            pixels[rows] = block * (255 / white_level) + 0.5
        image = Image.fromarray(255 - pixels if self.is_min_white else pixels)
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        image.info["icc_profile"] = self.header.info.get("icc_profile")
        return image


def choose_white_level(peaks: Sequence[float]) -> float | None:
    """Return one white level for images with these peaks, or None if they have no signal."""
    peak = float(np.quantile(peaks, _DATASET_QUANTILE, method="higher")) if peaks else 0.0
    if peak <= 0:
        return None
    for level in _DATASET_LEVELS:
        if level / 4 < peak <= level * _TOLERANCE:
            return level
    return peak  # a range that is no usual bit depth, such as temperatures


def is_deep(image: Image.Image) -> bool:
    """Return whether `image`, opened but not yet loaded, stores more than 8 bits per sample."""
    if image.mode.startswith(("I", "F")):
        return True
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    tiles = getattr(image, "tile", ())
    return image.format == "PNG" and any(tile.args.endswith(";16B") for tile in tiles)


def read_deep_image(image: Image.Image) -> DeepImage | None:
    """Return the full samples of `image`, or None if only 8 bits per sample are available."""
    if image.mode.startswith(("I", "F")):
        tags = getattr(image, "tag_v2", {})
        is_min_white = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        samples = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        return DeepImage(samples, _find_color_key_alpha(image, samples), is_min_white, image)
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    is_loaded = not getattr(image, "tile", None)
    if not (is_loaded or is_deep(image)):
        return None
    high = _decode_byte_plane(image, is_high=True)
    # The caller may have edited a loaded image, which then no longer corresponds to its file.
    if high is None or (is_loaded and not np.array_equal(np.asarray(high), np.asarray(image))):
        return None
    samples = np.asarray(high)[..., :3].astype(np.uint16)
    samples <<= 8
    samples |= np.asarray(_decode_byte_plane(image, is_high=False))[..., :3]
    alpha = _find_color_key_alpha(high, samples)
    if high.mode == "RGBA":
        alpha = np.asarray(high.getchannel("A"))
    return DeepImage(samples, alpha, False, high)


def _find_color_key_alpha(
    image: Image.Image, samples: npt.NDArray[Any]
) -> npt.NDArray[np.uint8] | None:
    if "transparency" not in image.info:
        return None
    is_opaque = np.atleast_3d(samples != image.info["transparency"]).any(axis=2)
    return np.asarray(is_opaque, np.uint8) * np.uint8(255)


def _decode_byte_plane(image: Image.Image, is_high: bool) -> Image.Image | None:
    """Decode the high or the low byte of each sample of a 16-bit color file, else return None.

    Pillow keeps only the high byte, so it keeps the low one when given the opposite byte order.
    """
    source = find_encoded_source(image)
    if source is None:
        return None
    with Image.open(source, formats=("PNG", "TIFF")) as plane:
        plane.seek(image.tell())
        if not is_deep(plane):
            return None
        is_gray_alpha = plane.tile[0].args == "LA;16B"
        plane.tile = [_select_byte(plane, tile, is_high) for tile in plane.tile]
        plane.load()
        plane.getexif()  # cached now, while the file is open
    if is_gray_alpha and not is_high:
        return plane.getchannel("G").convert("RGB")
    return plane


def _select_byte(image: Image.Image, tile: ImageFile._Tile, is_high: bool) -> ImageFile._Tile:
    """Return `tile` with the raw mode that unpacks the requested byte."""
    arguments: Any = tile.args
    raw_mode = arguments if isinstance(arguments, str) else arguments[0]
    if raw_mode == "LA;16B":  # It has no little-endian form; as RGBA, the low byte lands in G.
        return tile if is_high else tile._replace(args="RGBA")
    bands, _, sample_format = raw_mode.partition(";")
    if bands == "RGBa":  # Unpacking divides by alpha, which is meaningless for the low byte.
        return tile
    is_big_endian = sample_format == "16B" or (sample_format == "16N" and sys.byteorder == "big")
    if not sample_format:  # one plane of an uncompressed planar TIFF
        is_big_endian = getattr(image, "tag_v2").prefix == b"MM"  # noqa: B009
    raw_mode = f"{bands};16{'B' if is_big_endian == is_high else 'L'}"
    return tile._replace(
        args=raw_mode if isinstance(arguments, str) else (raw_mode, *arguments[1:])
    )
