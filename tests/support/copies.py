"""Textured images, transformed copies of them, and datasets that hold both."""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from tellapart.data.image_cache import open_image_cache

CACHE_SIZE = 96

TRANSFORMS = {
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "resaved": lambda image: image,
    "burst": lambda image: ImageEnhance.Brightness(
        image.rotate(0.5).crop((3, 1, image.width - 1, image.height - 3))
    ).enhance(1.06),
    "stretched": lambda image: image.resize((image.width * 2, image.height)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
    "rotated": lambda image: image.rotate(20, Image.Resampling.BILINEAR),
    "padded": lambda image: image.rotate(-12, Image.Resampling.BILINEAR, expand=True),
    "cropped": lambda image: image.crop((0, 0, image.width * 0.775, image.height * 0.775)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
}


def create_texture(seed, width=144, height=96):
    """Return smooth random noise with features of several sizes."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(0, 256, (height // cell, width // cell, 3), np.uint8)).resize(
            (width, height), Image.Resampling.BICUBIC
        )
        for cell in (8, 16)
    ]
    return Image.blend(*layers, 0.5)


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=75)
    return path


def write_textures(directory, seeds):
    """Write `SEED.jpg` for each of `seeds`, in class `a` if it is even and otherwise in `b`."""
    for seed in seeds:
        save_image(create_texture(seed), directory / "ab"[seed % 2] / f"{seed}.jpg")
    return directory


def open_records(records):
    return open_image_cache([record.path for record in records], CACHE_SIZE, "bilinear")
