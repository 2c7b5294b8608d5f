"""Convert any Pillow mode to 8-bit sRGB: ICC color management and alpha compositing."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from tellapart.imaging.background import Color, choose_visible_background


def convert_to_rgb(image: Image.Image, background: Color, keep_visible: bool) -> Image.Image:
    """Return `image` as 8-bit sRGB with no metadata, composited on `background`.

    If `keep_visible`, a background that would hide the foreground is replaced.
    """
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _scale_by_maximum(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    transform = _create_srgb_transform(profile, image.mode) if profile else None
    if transform:
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        if keep_visible:
            background = choose_visible_background(image, alpha, background)
        image = Image.composite(image, Image.new("RGB", image.size, background), alpha)
    image.info = {}  # The metadata has been applied, and it may hold a GPS position.
    return image.copy() if image.format else image  # A copy refers to no file and no EXIF data.


def _scale_by_maximum(image: Image.Image) -> Image.Image:
    """Scale deep grayscale to 8 bits by its maximum, as models of formats 1 and 2 expect."""
    samples = np.nan_to_num(np.asarray(image, dtype=np.float32))
    # These files declare no white level, and cameras often store 12 bits in 16. The levels are so
    # far apart that an image assigned to too low a level was almost black.
    levels = (1, 255, 4095) if image.mode == "F" else (255, 4095)
    white_level = next((level for level in levels if samples.max() <= level), 65535)
    scaled = Image.fromarray(np.clip(samples * (255 / white_level) + 0.5, 0, 255).astype(np.uint8))
    if "transparency" in image.info:
        scaled.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return scaled


@lru_cache(maxsize=16)
def _create_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for sRGB and, as browsers do, for a damaged profile or one of another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        target = ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
