import csv
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import tellapart
from support.cli import assert_cli_error, run_cli
from tellapart import TellapartError
from tellapart.config.parsing import UserConfig
from tellapart.detection.box_provider import select_box
from tellapart.detection.box_table import write_box_table
from tellapart.imaging.boxes import compute_iou
from tellapart.imaging.decoding import decode_image, read_upright_size
from tellapart.workflows import crop
from tellapart.workflows.crop import list_source_images

HEADER = "path,x_min,y_min,x_max,y_max\n"


def read_boxes(path):
    with path.open(encoding="utf-8") as file:
        return {name: list(map(float, box)) for name, *box in list(csv.reader(file))[1:]}


@pytest.fixture
def scenes(tmp_path):
    """Upright, each is 200 x 100 and blue, with red from (40, 20) to (120, 60)."""
    (tmp_path / "scenes/é").mkdir(parents=True)
    photo = Image.new("RGB", (200, 100), "blue")
    photo.paste("red", (40, 20, 120, 60))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (55.0, 19.0, 0.0)}
    photo.rotate(90, expand=True).save(tmp_path / "scenes/é/1.jpg", exif=exif)
    photo.save(tmp_path / "scenes/=2.gif")
    return tmp_path / "scenes"


def crop_with_table(scenes, text, encoding="utf-8", **options):
    (scenes.parent / "mine.csv").write_bytes(text.encode(encoding))
    output_directory = scenes.parent / "crops"
    return tellapart.crop(
        scenes, output_directory, boxes=scenes.parent / "mine.csv", **options
    ), output_directory


def test_crop_mirrors_the_tree_upright_with_margin_and_no_gps(scenes):
    summary, output_directory = crop_with_table(
        scenes, HEADER + "é/1.jpg,40,20,120,60\n", margin=0.25
    )
    assert (summary.cropped, summary.kept_whole) == (1, 1)
    with Image.open(output_directory / "é/1.jpg") as crop:
        assert crop.size == pytest.approx((120, 60), abs=1)
        assert crop.getpixel((60, 30))[0] > 240 > crop.getpixel((5, 5))[0]
        assert not crop.getexif()
    assert decode_image(output_directory / "=2.gif.jpg").size == (200, 100)
    written = read_boxes(output_directory / "boxes.csv")
    assert written == {"./=2.gif": [0, 0, 200, 100], "é/1.jpg": [40, 20, 120, 60]}
    tellapart.crop(scenes, output_directory.parent / "again", boxes=output_directory / "boxes.csv")
    assert read_boxes(output_directory.parent / "again/boxes.csv") == written


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath,x_min,y_min,x_max,y_max\r\né\\1.jpg,40,20,120,60\r\n,,,,\r\n",
        "My boxes\n\nPath;X min;Y min;X max;Y max\ne\u0301/1.jpg;40,0;20,0;120,0;60,0\n",
        "label\tymin\txmin\tymax\txmax\tpath\nweed\t20\t40\t60\t120\t./é/1.jpg\n",
        HEADER + 'scenes/é/1.jpg, "40.0", 20, 120, 60\nscenes/=2.gif,,,,\n',
        HEADER + "é/1.jpg,0,0,30,30\né/1.jpg,40,20,120,60\n",
    ],
)
def test_box_table_accepts_spreadsheet_variants(scenes, text):
    assert read_boxes(crop_with_table(scenes, text)[1] / "boxes.csv")["é/1.jpg"] == [
        40,
        20,
        120,
        60,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,x,y,w,h\né/1.jpg,1,2,3,4\n", "no header with the columns"),
        (HEADER + "é/1.jpg,120,20,40,60\n", "line 2.*not a box"),
        (HEADER + "é/1.jpg,40,20,wide,60\n", "line 2.*not a box"),
        (HEADER + 'é/1.jpg,0,0,"1,200",60\n', "thousands or decimals"),
        (HEADER + "é/1.jpg,0.2,0.2,0.6,0.6\n", "in pixels"),
        (HEADER + "é/1.jpg,20,40,60,180\n", "outside 1.jpg, which is 200 x 100 upright"),
        (HEADER + "other.jpg,40,20,120,60\n", "No row"),
    ],
)
def test_invalid_box_table_is_refused_with_its_cause(scenes, text, cause):
    with pytest.raises(TellapartError, match=cause):
        crop_with_table(scenes, text)
    assert not (scenes.parent / "crops").exists()


def test_box_table_ignores_case_where_the_file_system_does(scenes, monkeypatch):
    monkeypatch.setattr("tellapart.detection.box_table._NAMES_IGNORE_CASE", True)
    _, output_directory = crop_with_table(scenes, HEADER + "É/1.JPG,40,20,120,60\n")
    assert read_boxes(output_directory / "boxes.csv")["é/1.jpg"] == [40, 20, 120, 60]


def test_table_box_has_no_minimum_area(scenes):
    _, output_directory = crop_with_table(scenes, HEADER + "é/1.jpg,40,20,48,28\n")
    assert read_boxes(output_directory / "boxes.csv")["é/1.jpg"] == [40, 20, 48, 28]


def test_crops_are_detected_through_a_label_table(scenes, tmp_path):
    crop_with_table(scenes, HEADER + "é/1.jpg,40,20,120,60\n")
    rows = "file,label\ncrops/é/1.jpg,a\ncrops/=2.gif.jpg,b\n"
    (tmp_path / "labels.csv").write_text(rows, encoding="utf-8")
    with pytest.raises(TellapartError, match="holds crops already"):
        tellapart.train(tmp_path / "labels.csv", tmp_path / "run", crop="auto")


def test_accented_names_match_in_an_ascii_locale(scenes, tmp_path):
    (tmp_path / "mine.csv").write_text(HEADER + "é/1.jpg,40,20,120,60\n", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run_cli("crop", scenes, "crops", "--boxes", "mine.csv", cwd=tmp_path, **ascii_only)
    assert read_boxes(tmp_path / "crops/boxes.csv")["é/1.jpg"] == [40, 20, 120, 60]


def test_box_table_in_windows_1252_is_read(scenes):
    _, output_directory = crop_with_table(
        scenes, HEADER + "é/1.jpg,40,20,120,60\n", encoding="cp1252"
    )
    assert read_boxes(output_directory / "boxes.csv")["é/1.jpg"] == [40, 20, 120, 60]


@pytest.mark.parametrize(
    ("settings", "expected_size"),
    [
        ({"crop_confidence": 0.5, "crop_pick": "largest"}, 0.5),
        ({"crop_confidence": 0.1, "crop_pick": "largest"}, 0.9),
        ({"crop_pick": "likeliest"}, 0.2),
        ({"crop_confidence": 0.5, "crop_pick": "likeliest", "crop_min_share": 0.1}, 0.5),
        ({"crop_confidence": 0.99}, None),
    ],
)
def test_select_box_follows_the_crop_settings(settings, expected_size):
    sizes_and_scores = ((0.2, 0.95), (0.5, 0.6), (0.9, 0.2))
    candidates = np.array([(0, 0, size, size, score) for size, score in sizes_and_scores])
    box = select_box(candidates, UserConfig("fast", settings).base_config)
    assert box == (expected_size and (0, 0, expected_size, expected_size))


def test_crop_refuses_overlapping_output_and_cropped_input(scenes, tmp_path):
    _, output_directory = crop_with_table(scenes, HEADER + "é/1.jpg,40,20,120,60\n")
    first = (output_directory / "é/1.jpg").read_bytes()
    crop_with_table(scenes, HEADER + "é/1.jpg,40,20,120,60\n")
    assert (output_directory / "é/1.jpg").read_bytes() == first

    other = shutil.copytree(scenes, tmp_path / "other")
    for source, target, cause in [
        (scenes, scenes, "overlaps"),
        (scenes, scenes / "crops", "overlaps"),
        (scenes, tmp_path, "overlaps"),
        (scenes, other, "neither empty nor"),
        (other, output_directory, "neither empty nor"),
        (output_directory / "é", tmp_path / "twice", "holds crops already"),
    ]:
        with pytest.raises(TellapartError, match=cause):
            tellapart.crop(source, target, boxes=tmp_path / "mine.csv")


def test_second_crop_deletes_the_output_of_a_moved_image(scenes):
    _, output_directory = crop_with_table(scenes, HEADER + "=2.gif,40,20,120,60\n")
    shutil.copy(scenes / "é/1.jpg", output_directory / "mine.jpg")
    (scenes / "é").rename(scenes / "e")
    crop_with_table(scenes, HEADER + "=2.gif,40,20,120,60\n")
    found = {
        path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*.jpg")
    }
    assert found == {"e/1.jpg", "=2.gif.jpg", "mine.jpg"}


@pytest.mark.slow
def test_detr_finds_real_birds(shared, tmp_path):
    expected_boxes = {
        k: v for k, v in read_boxes(shared / "birds/boxes.csv").items() if "train/" in k
    }
    names = sorted(expected_boxes)[::25]
    for name in names:
        (tmp_path / "birds" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shared / "birds" / name, tmp_path / "birds" / name)
    (tmp_path / "birds/bad.jpg").write_bytes(b"")

    result = run_cli("crop", "birds", "crops", "--subject", "bird", cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert "1 could not be read" in result.stdout
    found = read_boxes(tmp_path / "crops/boxes.csv")
    assert (
        compute_iou(
            *(np.array([boxes[name] for name in names]) for boxes in (found, expected_boxes))
        ).mean()
        > 0.8
    )


@pytest.mark.slow
def test_detr_refuses_unknown_subject_and_lists_its_classes(scenes, tmp_path):
    result = run_cli("crop", scenes, tmp_path / "crops", "--subject", "hat")
    assert_cli_error(result, "does not know 'hat'")
    assert "bird, boat" in result.stderr


def test_upright_size_agrees_with_decode_image(shared):
    for path in (shared / "formats").rglob("*.*"):
        if not path.name.startswith("LICENSE"):
            assert read_upright_size(path) == decode_image(path).size, path


@pytest.mark.parametrize("name", ["a\rb.jpg", "a\nb.jpg", "a\r\nb.jpg", "\na.jpg", " a.jpg"])
def test_boxes_csv_round_trips_line_breaks_in_file_names(scenes, tmp_path, name):
    shutil.copy(scenes / "é/1.jpg", scenes / name)
    write_box_table(tmp_path / "mine.csv", [(name, [40, 20, 120, 60])])
    result = tellapart.crop(scenes, tmp_path / "crops", boxes=tmp_path / "mine.csv")
    assert result.cropped == 1
    with (tmp_path / "crops/boxes.csv").open(encoding="utf-8", newline="") as file:
        boxes = {row[0].removeprefix("./"): row[1:] for row in csv.reader(file)}
    assert boxes[name] == ["40", "20", "120", "60"]


def test_photo_deleted_after_listing_is_skipped(scenes, monkeypatch):
    list_photos = list_source_images

    def list_then_delete(source, destination):
        photos = list_photos(source, destination)
        (scenes / "é/1.jpg").unlink()
        return photos

    monkeypatch.setattr(crop, "list_source_images", list_then_delete)
    result, _ = crop_with_table(scenes, HEADER + "é/1.jpg,40,20,120,60\n=2.gif,40,20,120,60\n")
    assert (result.cropped, list(result.unreadable)) == (1, ["é/1.jpg"])


def test_crops_of_12_bit_photos_share_one_scale_despite_a_hot_pixel(tmp_path):
    (tmp_path / "scans").mkdir()
    pixels = np.tile(np.linspace(0, 4095, 101).astype(np.uint16), (100, 1))
    Image.fromarray(pixels).save(tmp_path / "scans/clean.png")
    pixels[0, 0] = 4096
    Image.fromarray(pixels).save(tmp_path / "scans/hot.png")
    _, output_directory = crop_with_table(tmp_path / "scans", HEADER + "hot.png,0,0,101,100\n")
    for name in ("clean.png", "hot.png"):
        assert decode_image(output_directory / name).getpixel((50, 50))[0] in (127, 128)
