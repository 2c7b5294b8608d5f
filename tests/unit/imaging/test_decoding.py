import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from tellapart.data.synthetic import draw_leaf
from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import decode_image, is_image_file, read_upright_size, resize_image

LEAF = draw_leaf("lobed-parallel", np.random.default_rng(0)).resize((120, 80))


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {"quality": 95, "progressive": True}),
        ("JPEG", "CMYK", {"quality": 95}),
        ("PNG", "RGBA", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("TIFF", "RGB", {}),
        ("BMP", "RGB", {}),
        ("GIF", "RGB", {}),
        ("AVIF", "RGB", {"quality": 95}),
    ],
)
def test_every_format_decodes_alike_without_a_suffix(tmp_path, image_format, mode, options):
    LEAF.convert(mode).save(tmp_path / "photo", image_format, **options)
    assert is_image_file(tmp_path / "photo")
    assert compute_mean_difference(decode_image(tmp_path / "photo"), LEAF) < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_rotation_is_applied_once(tmp_path, image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    quality = {} if image_format == "TIFF" else {"quality": 95}
    LEAF.rotate(90, expand=True).save(tmp_path / "photo", image_format, exif=exif, **quality)
    upright = decode_image(tmp_path / "photo")
    assert compute_mean_difference(upright, LEAF) < 3
    assert compute_mean_difference(decode_image(upright), LEAF) < 3
    with Image.open(tmp_path / "photo") as opened:
        assert compute_mean_difference(decode_image(opened), LEAF) < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("header", [bytes(20), b"II*\0\1"])
def test_damaged_exif_header_is_ignored(tmp_path, image_format, header):
    LEAF.save(tmp_path / "valid", image_format, dpi=(72, 72))
    LEAF.save(tmp_path / "damaged", image_format, dpi=(72, 72), exif=b"Exif\0\0" + header)
    assert read_upright_size(tmp_path / "damaged") == LEAF.size
    with Image.open(tmp_path / "damaged") as opened:
        for source in (tmp_path / "damaged", opened):
            assert (
                compute_mean_difference(decode_image(source), decode_image(tmp_path / "valid")) == 0
            )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_despite_a_mistyped_tag(tmp_path, orientation):
    def pack_exif(*entries):
        return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)

    orientation_entry = struct.pack("<HHII", 0x0112, 3, 1, orientation)
    LEAF.save(tmp_path / "valid.jpg", exif=pack_exif(orientation_entry))
    LEAF.save(
        tmp_path / "damaged.jpg",
        exif=pack_exif(orientation_entry, struct.pack("<HHI4s", 0x011A, 2, 3, b"72")),
    )
    with Image.open(tmp_path / "valid.jpg") as valid:
        assert (
            compute_mean_difference(
                decode_image(tmp_path / "damaged.jpg"), ImageOps.exif_transpose(valid)
            )
            == 0
        )


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_deep_grayscale_is_scaled_not_clipped(tmp_path, name, white):
    gray = LEAF.convert("L")
    Image.fromarray(np.round(np.asarray(gray) * (white / 255)).astype(np.uint16)).save(
        tmp_path / name
    )
    assert compute_mean_difference(decode_image(tmp_path / name), gray.convert("RGB")) == 0


def test_transparency_is_composited_on_white():
    pixels = np.array([[[200, 0, 0, 255], [200, 0, 0, 0]]], np.uint8)
    assert np.asarray(decode_image(pixels)).tolist() == [[[200, 0, 0], [255, 255, 255]]]


def test_icc_profile_is_applied(tmp_path):
    # sRGB's profile with red and green exchanged, under another name.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tmp!").replace(b"gXYZ", b"rXYZ").replace(b"tmp!", b"gXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    Image.new("RGB", (4, 4), (255, 0, 0)).save(tmp_path / "photo.png", icc_profile=profile)
    assert compute_mean_difference(decode_image(tmp_path / "photo.png"), [0, 255, 0]) < 2


def test_reduced_scale_jpeg_matches_full_decode(tmp_path):
    LEAF.resize((2400, 1600)).save(tmp_path / "large.jpg", quality=95)
    reduced = decode_image(tmp_path / "large.jpg", 128)
    full = decode_image(tmp_path / "large.jpg")
    assert reduced.size == (300, 200)
    assert (
        compute_mean_difference(
            resize_image(reduced, 128, "bilinear"), resize_image(full, 128, "bilinear")
        )
        < 1
    )


def create_png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + b"\0\0\0\0IDAT"
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda jpeg: b"", "empty file"),
        (lambda jpeg: b"<html>", "not a readable image"),
        (lambda jpeg: jpeg[: len(jpeg) // 2], "truncated"),
        (lambda jpeg: create_png_header(20_000, 20_000), "more than 250 megapixels"),
        (lambda jpeg: create_png_header(90_000, 90_000), "more than 250 megapixels"),
    ],
)
def test_unreadable_file_names_its_cause(tmp_path, damage, cause):
    path = tmp_path / "photo.jpg"
    LEAF.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UnreadableImageError, match=cause):
        decode_image(path)


def test_every_sample_file_decodes(shared):
    files = [p for p in (shared / "formats").rglob("*.*") if not p.name.startswith("LICENSE")]
    assert len(files) > 100
    for path in files:
        assert resize_image(decode_image(path, 64), 64, "bilinear").shape == (64, 64, 3), path


def test_real_rotated_photos_decode_alike(shared):
    first, *rest = (decode_image(p) for p in sorted((shared / "formats/orientation").glob("*.jpg")))
    assert rest
    assert all(compute_mean_difference(first, other) < 5 for other in rest)
