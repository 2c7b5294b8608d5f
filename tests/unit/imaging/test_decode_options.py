import io
import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import DecodeOptions, choose_decode_options, decode_image

RGB = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
GRAY = RGB[..., 0]


def scale_samples(pixels, white_level=4095):
    return np.round(pixels * (white_level / 255)).astype(np.uint16)


def assert_every_source_gives(path, options, expected):
    expected = Image.fromarray(expected).convert("RGB")
    with Image.open(path) as lazy, Image.open(path) as loaded:
        loaded.load()
        for source in (path, io.BytesIO(path.read_bytes()), lazy, lazy, loaded):
            np.testing.assert_array_equal(decode_image(source, options=options), expected)


@pytest.mark.parametrize("white_level", [1023, 4095, 16383, 65535])
def test_dataset_scale_ignores_hot_pixels_and_applies_to_dark_images(tmp_path, white_level):
    samples = scale_samples(GRAY, white_level)
    samples[0, 0] = 65535
    Image.fromarray(samples).save(tmp_path / "hot.png")
    Image.fromarray(scale_samples(GRAY // 32, white_level)).save(tmp_path / "dark.png")
    Image.fromarray(RGB).save(tmp_path / "8-bit.png")
    options = choose_decode_options([*tmp_path.iterdir(), tmp_path / "missing.png"])
    assert options.white_level == white_level
    assert DecodeOptions.from_dict(json.loads(json.dumps(options.to_dict()))) == options
    assert_every_source_gives(tmp_path / "dark.png", options, GRAY // 32)
    assert_every_source_gives(tmp_path / "8-bit.png", options, RGB)


@pytest.mark.parametrize("encoding", ["png", "rgba", "<", ">", "zlib", "planar"])
def test_12_bit_color_keeps_its_low_byte(tmp_path, encoding):
    samples = scale_samples(RGB)
    path = tmp_path / ("image.png" if encoding in ("png", "rgba") else "image.tif")
    if encoding == "png":
        cv2.imwrite(str(path), samples[..., ::-1])
    elif encoding == "rgba":
        cv2.imwrite(str(path), np.dstack([samples[..., ::-1], np.full(GRAY.shape, 65535, "u2")]))
    elif encoding == "planar":
        tifffile.imwrite(path, samples.transpose(2, 0, 1), photometric="rgb", planarconfig=2)
        # Pillow's own load() misreads this layout, so only the path is checked.
        np.testing.assert_array_equal(decode_image(path, options=DecodeOptions(2)), RGB)
        return
    elif encoding == "zlib":
        tifffile.imwrite(path, samples, compression="zlib")
    else:
        tifffile.imwrite(path, samples, byteorder=encoding)
    assert_every_source_gives(path, choose_decode_options([path]), RGB)
    assert_every_source_gives(path, choose_decode_options([]), RGB)


@pytest.mark.parametrize("byte_order", "<>")
def test_min_is_white_tiff_is_not_inverted(tmp_path, byte_order):
    path = tmp_path / "image.tif"
    samples = scale_samples(255 - GRAY, 65535)
    tifffile.imwrite(path, samples, photometric="miniswhite", byteorder=byte_order)
    assert_every_source_gives(path, choose_decode_options([path]), GRAY)


def test_float_and_integer_files_have_separate_white_levels(tmp_path):
    samples = (GRAY / 255).astype(np.float32)
    samples[GRAY == 0] = np.nan
    samples[tuple(np.argwhere(GRAY == 255)[0])] = 1e30
    Image.fromarray(samples).save(tmp_path / "float.tif")
    Image.fromarray(scale_samples(GRAY)).save(tmp_path / "integer.tif")
    options = choose_decode_options(list(tmp_path.iterdir()))
    for path in tmp_path.iterdir():
        assert_every_source_gives(path, options, GRAY)


def test_format_2_options_keep_the_high_byte_and_the_white_background(tmp_path):
    cv2.imwrite(str(tmp_path / "image.png"), scale_samples(RGB)[..., ::-1])
    options = DecodeOptions.from_dict({})
    assert_every_source_gives(tmp_path / "image.png", options, np.uint8(scale_samples(RGB) >> 8))
    assert np.min(decode_image(draw_shape("white"), options=options)) == 255


def draw_shape(color):
    image = Image.new("RGBA", (16, 16))
    image.paste(color, (4, 4, 12, 12))
    return image


def test_shapes_stay_visible_on_one_dataset_background(tmp_path):
    colors = ["white", "black", "gray", "magenta", "yellow"]
    paths = [tmp_path / f"{color}.png" for color in colors]
    for color, path in zip(colors, paths, strict=True):
        draw_shape(color).save(path)
    for training_paths in ([], paths[:1], paths[:3], paths):
        options = choose_decode_options(training_paths)
        for path in paths:
            pixels = np.asarray(decode_image(path, options=options), int)
            assert np.abs(pixels[0, 0] - pixels[8, 8]).max() > 100
    options = choose_decode_options(paths[:3])
    corners = {decode_image(path, options=options).getpixel((0, 0)) for path in paths[:3]}
    assert corners == {options.background}


@pytest.mark.parametrize("encoding", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_without_end_marker_is_read_and_truncated_jpeg_is_refused(encoding):
    buffer = io.BytesIO()
    Image.fromarray(RGB).save(buffer, "JPEG", **encoding)
    content = buffer.getvalue()
    expected = decode_image(io.BytesIO(content))
    for length in (-1, -2):
        assert decode_image(io.BytesIO(content[:length])) == expected
        assert decode_image(Image.open(io.BytesIO(content[:length]))) == expected
    marker_offsets = [index for index, byte in enumerate(content[:-8]) if byte == 0xFF]
    for length in [*range(1, len(content) - 8, 13), *marker_offsets]:
        with pytest.raises(UnreadableImageError):
            decode_image(io.BytesIO(content[:length]))
