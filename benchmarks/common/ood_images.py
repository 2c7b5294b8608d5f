"""Generate out-of-distribution (OOD) images. Needs scikit-image for its sample images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from skimage import data

WORDS = (
    "File Edit View inbox report total 2024 Settings search Save open the of and 17:42 OK".split()
)


def _sample_color(rng, low=0, high=256):
    return tuple(rng.integers(low, high, 3).tolist())


def _sample_patch(array, rng, min_fraction, max_fraction):
    patch_size = int(min(array.shape[:2]) * rng.uniform(min_fraction, max_fraction))
    top, left = (rng.integers(0, size - patch_size + 1) for size in array.shape[:2])
    return Image.fromarray(array[top : top + patch_size, left : left + patch_size]).convert("RGB")


def generate_gray_texture(rng):
    """Return a patch of bricks, grass or gravel, or 1/f noise."""
    source_index = rng.integers(4)
    if source_index < 3:
        return _sample_patch((data.brick, data.grass, data.gravel)[source_index](), rng, 0.3, 1)
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(256), np.fft.fftfreq(256))) + 0.004
    cloud = np.fft.ifft2(
        np.fft.fft2(rng.normal(size=(256, 256))) / frequency ** rng.uniform(0, 1.5)
    )
    gray = 128 + cloud.real / cloud.real.std() * rng.uniform(15, 50)
    return Image.fromarray(gray.clip(0, 255).astype(np.uint8)).convert("RGB")


def generate_close_up(rng):
    """Return a small patch of fur, wood, cloth or tissue, or a texture in brown tones."""
    source_index = rng.integers(6)
    if source_index < 4:
        image = (data.chelsea, data.coffee, data.astronaut, data.immunohistochemistry)[
            source_index
        ]()
        return _sample_patch(image, rng, 0.25, 0.45)
    dark, light = (
        sorted(_sample_color(rng, *span), reverse=True) for span in ((0, 70), (130, 240))
    )
    return ImageOps.colorize(generate_gray_texture(rng).convert("L"), tuple(dark), tuple(light))


def generate_screenshot(rng):
    """Draw a title bar, panels and lines of text, in a light or a dark theme."""
    width, height = ((1280, 800), (720, 1440))[rng.integers(2)]
    background, foreground = ((250,) * 3, (30,) * 3)[:: rng.choice([1, 1, -1])]
    image = Image.new("RGB", (width, height), background)
    draw = ImageDraw.Draw(image)
    size = int(rng.integers(14, 30))
    draw.rectangle((0, 0, width, 3 * size), _sample_color(rng))
    for _ in range(rng.integers(6)):
        x, y, panel_width, panel_height = rng.random(4) * [width, height, width / 2, height / 3]
        draw.rounded_rectangle((x, y, x + panel_width, y + panel_height), 8, _sample_color(rng))
    for top in range(4 * size, height, int(size * rng.uniform(1.4, 3))):
        line = " ".join(rng.choice(WORDS, rng.integers(16)))
        draw.text((size * rng.choice([1, 3]), top), line, foreground, ImageFont.load_default(size))
    return image


def generate_blank_frame(rng):
    """Return a solid color or a faint gradient, with Gaussian noise."""
    base = np.array(
        [(0, 0, 0), (255, 255, 255), _sample_color(rng), _sample_color(rng)][rng.integers(4)]
    )
    gradient = np.linspace(0, rng.uniform(-40, 40) * rng.integers(2), 256)[:, None, None]
    noise = rng.normal(0, rng.uniform(0, 6), (256, 256, 3))
    return Image.fromarray((base + gradient + noise).clip(0, 255).astype(np.uint8))


def load_blurred_image(path, rng):
    """Load an image and blur it with a Gaussian radius of 3% to 8% of its size."""
    image = Image.open(path).convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(min(image.size) * rng.uniform(0.03, 0.08)))


def generate_ood_images(in_distribution_paths, count, seed):
    rng = np.random.default_rng(seed)
    generators = {
        "grey textures": generate_gray_texture,
        "close-ups of surfaces": generate_close_up,
        "screenshots": generate_screenshot,
        "blank frames": generate_blank_frame,
        "blurred in-distribution images": lambda rng: load_blurred_image(
            rng.choice(in_distribution_paths), rng
        ),
    }
    return {name: [generate(rng) for _ in range(count)] for name, generate in generators.items()}
