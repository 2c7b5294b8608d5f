"""The web app's decoding and resizing in Chromium, with Pillow as the reference."""

import base64
import io
from importlib import resources

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from support.paths import RUN_FIXTURES
from support.web_app import serve_directory
from tellapart.imaging.decoding import DecodeOptions, load_image

SIZE = 32
OPTIONS = DecodeOptions(version=2)
PREPROCESS = """async ([content, config]) => {
  const { preprocessFile } = await import("./decode.js");
  const file = new Blob([Uint8Array.from(atob(content), (character) => character.charCodeAt())]);
  return (await preprocessFile(file, config)).pixels.join();
}"""


@pytest.fixture(scope="module")
def measure_error(browser):
    """Return a function that saves an image, and subtracts Pillow's input from the browser's."""
    static_directory = resources.files("tellapart.export.web") / "static"
    with serve_directory(static_directory) as url, browser.new_page() as page:
        page.goto(f"{url}style.css")

        def compare_inputs(image, format, resample="bilinear", options=OPTIONS, **save_options):
            file = io.BytesIO()
            image.save(file, format, **save_options)
            config = {"size": SIZE, "resample": resample, "decoding": options.to_dict()}
            text = page.evaluate(PREPROCESS, [base64.b64encode(file.getvalue()).decode(), config])
            expected = load_image(file, SIZE, resample, options=options)
            return np.abs(np.array(text.split(","), int) - expected.ravel())

        yield compare_inputs


def create_noise_image(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(32, 32), (1, 1), (45, 13), (13, 20), (531, 297)])
def test_resize_equals_pillows(measure_error, resample, size):
    assert measure_error(create_noise_image(*size), "PNG", resample).max() == 0


def test_resize_of_a_tall_image_differs_only_by_rounding(measure_error):
    """Pillow 13 resizes the columns of such an image first, and the app always the rows."""
    assert measure_error(create_noise_image(97, 531), "PNG", "lanczos").max() <= 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_every_exif_orientation_is_applied(measure_error, format):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        assert measure_error(create_noise_image(50, 41), format, exif=exif).max() <= 2, orientation


@pytest.mark.parametrize("size", [(101, 95), (203, 300), (1001, 750)])
def test_large_jpeg_is_reduced_like_a_draft(measure_error, size):
    image = Image.open(RUN_FIXTURES / "leaf.jpg").resize(size)
    assert measure_error(image, "JPEG").mean() < 1


def test_png_gamma_is_ignored(measure_error):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    assert measure_error(create_noise_image(40, 40), "PNG", pnginfo=chunks).max() == 0


@pytest.mark.parametrize("foreground", ["white", "black", "teal"])
@pytest.mark.parametrize(
    "options", [DecodeOptions(), OPTIONS, DecodeOptions(version=2, background=(0, 0, 0))]
)
def test_transparency_is_composited_on_the_models_background(measure_error, foreground, options):
    image = Image.new("RGB", (256, 256), foreground)
    image.putalpha(Image.linear_gradient("L"))
    assert measure_error(image, "PNG", options=options).max() <= 2
