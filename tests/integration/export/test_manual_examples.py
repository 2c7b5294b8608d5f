"""The Python examples of docs/exporting.md, against the product's decoder and labels."""

import json
import re
import shutil
import struct
import sys
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

import tellapart
from support.datasets import CLASS_NAMES
from support.exports import (
    get_top_category,
)
from support.paths import REPOSITORY_ROOT
from tellapart.imaging.decoding import (
    DecodeOptions,
    choose_decode_options,
    decode_image,
)
from tellapart.inference.predictor import Predictor


@pytest.fixture
def snippets(monkeypatch):
    """Return the manual's runtime examples, with its `read_image` module importable."""
    manual = (REPOSITORY_ROOT / "docs/exporting.md").read_text()
    decoder_source, *examples = re.findall(r"```python\n(import .*?)```", manual, re.S)
    module = ModuleType("read_image")
    exec(decoder_source, vars(module))
    monkeypatch.setitem(sys.modules, "read_image", module)
    return examples


def create_wide_gamut_profile():
    """Return an sRGB profile under another name, with Display P3's D50-adapted primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))


def write_variants(photo_path, directory):
    """Write the photo as plain, 16-bit, transparent and wide-gamut files; return their paths."""
    image = Image.open(photo_path)
    image.save(directory / "plain.png")
    image.save(directory / "wide-gamut.png", icc_profile=create_wide_gamut_profile())
    gray = np.asarray(image.convert("L"), np.uint16)
    Image.fromarray(gray * 257).save(directory / "gray-16.png")
    Image.fromarray(gray * 16).save(directory / "gray-12.tif")
    cv2.imwrite(str(directory / "rgb-12.png"), np.asarray(image, np.uint16)[..., ::-1] * 16)
    alpha = Image.new("L", image.size)
    alpha.paste(255, (8, 8, image.width - 8, image.height - 8))
    for name, foreground in (("cutout", image), ("white", Image.new("RGB", image.size, "white"))):
        Image.merge("RGBA", (*foreground.split(), alpha)).save(directory / f"{name}.png")
    write_rotated_variants(image, directory)
    return sorted(directory.iterdir())


def write_rotated_variants(image, directory):
    """Write 16-bit files that are stored on their side, with EXIF orientation 6."""
    stored = image.crop((0, 0, image.width, image.height - 10)).transpose(Image.Transpose.ROTATE_90)
    orientation_tag = (ExifTags.Base.Orientation, "H", 1, 6)
    for mode in ("L", "RGB"):
        samples = np.asarray(stored.convert(mode), np.uint16) * 16
        for compression in (None, "zlib"):
            path = directory / f"rotated-{mode}-{compression}.tif"
            tifffile.imwrite(path, samples, compression=compression, extratags=[orientation_tag])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(samples[..., 0]).save(directory / "rotated.png", exif=exif)


@pytest.mark.usefixtures("snippets")
@pytest.mark.parametrize("rules", [{"white_level": 4095}, {"background": [0, 0, 0]}])
def test_manual_decoder_follows_stored_rules(photos, tmp_path, rules):
    stored_rules = choose_decode_options([]).to_dict() | rules
    options = DecodeOptions.from_dict(stored_rules)
    metadata = {"decoding": json.dumps(stored_rules)}
    for path in write_variants(photos / "test" / CLASS_NAMES[0] / "0.jpg", tmp_path):
        actual = np.asarray(sys.modules["read_image"].read_image(path, metadata), int)
        expected = np.asarray(decode_image(path, options=options))
        assert actual.shape == expected.shape, path.name
        assert np.abs(actual - expected).max() <= 1, path.name


@pytest.mark.usefixtures("snippets")
def test_manual_and_product_turn_deep_files_upright(photos, tmp_path):
    image = Image.open(photos / "test" / CLASS_NAMES[0] / "0.jpg")
    write_rotated_variants(image, tmp_path)
    for path in tmp_path.glob("*.tif"):
        expected = np.asarray(image.convert(path.name.split("-")[1]).convert("RGB"), int)[:-10]
        manual_image = sys.modules["read_image"].read_image(path, {})
        product_image = decode_image(path, options=choose_decode_options([]))
        for actual in map(np.asarray, (manual_image, product_image)):
            assert actual.shape == expected.shape, path.name
            assert np.abs(actual - expected).max() <= 1, path.name


def test_manual_examples_give_product_labels(
    export_model, photos, snippets, tmp_path, monkeypatch, capsys
):
    (tmp_path / "variants").mkdir()
    paths = write_variants(photos / "test" / CLASS_NAMES[1] / "0.jpg", tmp_path / "variants")
    monkeypatch.chdir(tmp_path)
    printed_labels = set()
    for export_format, snippet in zip(("onnx", "tflite"), snippets, strict=True):
        model_path = shutil.copy(
            export_model(export_format, "int8-weights"), f"weeds.{export_format}"
        )
        classifier = Predictor(Path(model_path))
        for path, expected in zip(paths, tellapart.load(model_path).predict(paths), strict=True):
            variables = {}
            exec(snippet.replace("new.jpg", path.as_posix()), variables)
            pixel_errors = np.asarray(variables["photo"], int) - classifier.preprocess_image(path)
            assert np.abs(pixel_errors).max() <= 1, path.name
            assert capsys.readouterr().out.strip() == get_top_category(expected), path.name
            printed_labels.add(get_top_category(expected))
    assert {CLASS_NAMES[1], "unknown"} <= printed_labels
