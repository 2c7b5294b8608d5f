"""Bytes, file objects, live streams and videos."""

import csv
import io
import os
import struct
import sys
import tempfile
import zipfile

import cv2
import pytest

import tellapart
from support.cli import assert_cli_error, run_cli
from support.color_model import COLOR_NAMES, create_color_array, write_color_image
from tellapart.imaging.video import iter_video_frames

COLORS = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]
FRAME_RATE = 10


def write_video(path, codec="mp4v"):
    """Write three seconds: one of red, one of green and one of blue."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), FRAME_RATE, (64, 32))
    for index in range(3 * FRAME_RATE):
        writer.write(create_color_array(COLORS[index // FRAME_RATE][::-1], 64, 32))
    writer.release()
    return path


def test_bytes_and_file_objects_agree_with_the_path(color_model, tmp_path):
    path = write_color_image(tmp_path / "a.png", (10, 200, 30))
    content = path.read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.png")
    with (
        path.open("rb") as file,
        zipfile.ZipFile(tmp_path / "a.zip") as archive,
        tempfile.SpooledTemporaryFile() as upload,
    ):
        upload.write(content)  # Its position is now at the end.
        sources = [content, bytearray(content), memoryview(content), io.BytesIO(content)]
        sources += [file, archive.open("a.png"), upload]
        results = [result for source in sources for result in color_model.predict(source)]
        assert not file.closed

    assert [result.top for result in results] == [color_model.predict(path)[0].top] * 7


def test_unreadable_bytes_and_closed_file_get_errors(color_model):
    closed_file = io.BytesIO(b"x")
    closed_file.close()

    errors = [result.error for result in color_model.predict([b"", b"text", closed_file])]

    assert errors[:2] == ["empty file", "not a readable image"]
    assert "closed file" in errors[2]
    with pytest.raises(tellapart.ConfigError, match="binary file objects"):
        color_model.predict(io.StringIO("a.jpg"))


@pytest.mark.parametrize("is_nested", [False, True])
def test_stream_answers_each_frame_before_reading_the_next(color_model, is_nested):
    log = []

    def read_camera():
        for color in COLORS:
            log.append("read")
            yield create_color_array(color)

    for result in color_model.stream([read_camera()] if is_nested else read_camera()):
        log.append(result.label)

    assert log == ["read", "red", "read", "green", "read", "blue"]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mp4v"), ("a.avi", "MJPG"), ("a.mkv", "mp4v")]
)
def test_every_labels_frames_with_their_timestamps(color_model, tmp_path, name, codec):
    results = color_model.predict(write_video(tmp_path / name, codec), every=0.5)

    assert [result.timestamp for result in results] == [0, 0.5, 1, 1.5, 2, 2.5]
    assert [result.label for result in results] == sorted(COLOR_NAMES * 2, key=COLOR_NAMES.index)


@pytest.mark.parametrize(
    ("every", "expected"),
    [(0.01, [index / 10 for index in range(30)]), (0.75, [0, 0.8, 1.5, 2.3]), (60, [0])],
)
def test_every_neither_drifts_nor_repeats_a_frame(color_model, tmp_path, every, expected):
    results = color_model.predict(write_video(tmp_path / "a.mp4"), every=every)

    assert [result.timestamp for result in results] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems restrict file names")
def test_video_name_is_not_interpreted(color_model, tmp_path):
    path = write_video(tmp_path / "a.mp4").rename(tmp_path / os.fsdecode(b"a:%03d \xff.MOV"))

    assert [result.label for result in color_model.predict(path, every=1)] == COLOR_NAMES


def test_rotation_metadata_of_a_phone_video_is_applied(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    content = path.read_bytes()
    # The track header's display matrix, in fixed point: the identity, and a quarter turn.
    identity = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
    quarter_turn = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    offset = content.index(b"tkhd")
    path.write_bytes(content[:offset] + content[offset:].replace(identity, quarter_turn, 1))

    assert [frame.shape for _, frame in iter_video_frames(path, 2)] == [(64, 32, 3)] * 2


def test_frames_are_sorted_under_their_timestamps(color_model, tmp_path):
    color_model.predict(write_video(tmp_path / "a.mp4"), every=2, sort_into=tmp_path / "out")

    names = sorted(f"{path.parent.name}/{path.name}" for path in tmp_path.glob("out/*/*"))
    assert names == ["blue/a-00002.000s.jpg", "red/a-00000.000s.jpg"]


def test_directory_of_videos_and_photos_as_csv(color_model, tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "b.mp4").write_text("not a video")
    write_color_image(tmp_path / "c.png", COLORS[0])
    options = ["--every", "2", "--format", "csv"]

    result = run_cli("predict", color_model.path, ".", *options, cwd=tmp_path)

    rows = csv.DictReader(io.StringIO(result.stdout))
    assert [(row["path"], row["timestamp"], row["label"], row["error"]) for row in rows] == [
        ("./a.mp4", "0.000", "red", ""),
        ("./a.mp4", "2.000", "blue", ""),
        ("./b.mp4", "", "", "not a readable video"),
        ("./c.png", "", "red", ""),
    ]
    assert result.returncode == 1
    assert "Labelled 1 photo and 2 frames" in result.stderr


def test_video_without_every_names_the_option(color_model, tmp_path):
    (result,) = color_model.predict(write_video(tmp_path / "a.mp4"))

    assert "--every SECONDS" in result.error
    assert_cli_error(run_cli("predict", color_model.path, tmp_path), "--every SECONDS")


def test_truncated_video_is_reported(color_model, tmp_path, caplog):
    path = write_video(tmp_path / "a.avi", "MJPG")
    content = path.read_bytes()
    path.write_bytes(content[: (content.index(b"movi") + content.index(b"idx1")) // 2])

    assert [result.label for result in color_model.predict(path, every=1)] == ["red", "green"]
    assert "may be truncated" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("every", value) for value in (0, -1, float("nan"), float("inf"), "1", True)),
        *(("order", value) for value in ("random", None)),
    ],
)
def test_invalid_option_names_the_parameter(color_model, name, value):
    with pytest.raises(tellapart.ConfigError, match=f"'{name}' must be"):
        color_model.stream([], **{name: value})
