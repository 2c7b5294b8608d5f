import os
from pathlib import PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import tellapart
from support.cli import assert_cli_error, run_cli
from support.color_model import create_color_array, write_color_image, write_color_model
from tellapart.inference.sorting import assign_directory_names

RED = (200, 0, 0)
GREEN = (0, 200, 0)


def read_tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def test_sort_into_copies_by_label_and_never_replaces(color_model, tmp_path):
    for name, color in {
        "x/1.png": RED,
        "y/1.png": (210, 0, 0),
        "2.png": GREEN,
        "3.png": 255,
    }.items():
        write_color_image(tmp_path / "in" / name, color)
    os.utime(tmp_path / "in/2.png", (1e9, 1e9))
    (tmp_path / "in/bad.png").touch()
    write_color_image(tmp_path / "out/red/1.png", (1, 2, 3))
    originals = read_tree(tmp_path / "in")
    expected = read_tree(tmp_path / "out") | {
        "red/1-2.png": originals["x/1.png"],
        "red/1-3.png": originals["y/1.png"],
        "green/2.png": originals["2.png"],
        "unknown/3.png": originals["3.png"],
    }

    for _ in range(2):  # The second run finds its copies, and adds none.
        result = run_cli("predict", color_model.path, "in", "--sort-into", "out", cwd=tmp_path)
        assert result.returncode == 1
        assert read_tree(tmp_path / "out") == expected
    assert read_tree(tmp_path / "in") == originals
    assert (tmp_path / "out/green/2.png").stat().st_mtime == 1e9


def test_multi_label_image_is_copied_for_each_label(multi_label_model, tmp_path):
    images = [create_color_array((200, 200, 0)), create_color_array(0)]

    multi_label_model.predict(images, sort_into=tmp_path)

    assert sorted(read_tree(tmp_path)) == ["green/photo.jpg", "no-label/photo.jpg", "red/photo.jpg"]
    assert Image.open(tmp_path / "red/photo.jpg").getpixel((0, 0)) == pytest.approx(
        (200, 200, 0), abs=3
    )


def test_copies_inside_the_input_directory_are_not_labelled(color_model, tmp_path):
    write_color_image(tmp_path / "a.png", RED)

    for _ in range(2):
        assert len(color_model.predict(tmp_path, sort_into=tmp_path / "sorted")) == 1
    for target, cause in (
        (tmp_path, "being labelled"),
        (tmp_path / "a.png", "must be a directory"),
    ):
        assert_cli_error(
            run_cli("predict", color_model.path, tmp_path, "--sort-into", target), cause
        )
    assert sorted(read_tree(tmp_path)) == ["a.png", "sorted/red/a.png"]


def test_labels_cannot_leave_the_directory_or_merge_with_unknown(tmp_path):
    path = write_color_model(tmp_path / "m.onnx", labels=["../up", "Unknown", ".."])
    images = map(create_color_array, [RED, GREEN, (0, 0, 200), 255])

    tellapart.load(path).predict(images, sort_into=tmp_path / "out")

    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "out"]
    assert sorted(os.listdir(tmp_path / "out")) == ["Unknown-2", "_._up", "__", "unknown"]


@given(st.lists(st.text(), unique=True))
@example(
    ["", ".", "a.", "a ", "A", "a", "a-2", "nul", "COM1.txt", "é", "e\u0301", "稗" * 200, "a/b"]
)
def test_directory_names_are_distinct_and_portable(labels):
    names = list(assign_directory_names(labels).values())

    assert len({name.casefold() for name in names}) == len(labels)
    for name in names:
        assert PureWindowsPath(name).parts == (name,)
        assert name.split(".")[0].upper() not in ("NUL", "COM1")
        assert name == name.strip(". ")
        assert len(name.encode()) <= 255
