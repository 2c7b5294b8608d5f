"""Several DATA arguments at once."""

import shutil

import pytest

from support.layouts import format_labels, join_messages, read_sources, write_layout

CLASSES = "data/a/p.jpg data/a/q.jpg data/b/r.jpg"


@pytest.mark.parametrize(
    ("table", "cell"),
    [
        ("fixes.csv", "data/a/p.jpg"),
        ("fixes.csv", "a/p.jpg"),
        ("fixes.csv", "p"),
        ("data/fixes.csv", "a/p.jpg"),
        ("elsewhere/fixes.csv", "../data/a/p.jpg"),
        ("elsewhere/fixes.csv", "p.jpg"),
    ],
)
def test_later_table_corrects_label(tmp_path, table, cell):
    write_layout(tmp_path, CLASSES + " backup/p.jpg", {table: f"file,label\n{cell},B\nq.jpg,\n"})
    dataset = read_sources(tmp_path / "data", tmp_path / table)
    assert {record.path.stem: record.label for record in dataset.train} == {
        "p": "b",
        "q": "a",
        "r": "b",
    }
    assert "fixes.csv changes 1 label." in join_messages(dataset)


def test_table_corrects_archive_member(tmp_path):
    write_layout(tmp_path, CLASSES, {"fixes.csv": "file,label\na/p.jpg,b"})
    shutil.make_archive(tmp_path / "download", "zip", tmp_path / "data")
    shutil.rmtree(tmp_path / "data")
    dataset = read_sources(tmp_path / "download.zip", tmp_path / "fixes.csv")
    assert format_labels(dataset) == "b a b|||0"


@pytest.mark.parametrize("order", [1, -1])
def test_table_labels_flat_directory(tmp_path, order):
    files = {"x/y/labels.csv": "file,label\np.jpg,a\nq.jpg,b"}
    write_layout(tmp_path, "pile/p.jpg pile/q.jpg pile/r.jpg", files)
    sources = [tmp_path / "pile", tmp_path / "x/y/labels.csv"][::order]
    assert format_labels(read_sources(*sources)) == "a b|||1"


def test_directories_are_combined_without_repeats(tmp_path):
    write_layout(tmp_path, CLASSES + " more/b/p.jpg more/c/s.jpg")
    dataset = read_sources(tmp_path / "data", tmp_path / "more", tmp_path / "more/../data")
    assert format_labels(dataset) == "a a b b c|||0"


def test_tables_with_equal_ids_keep_their_own_images(tmp_path):
    files = {f"{year}/labels.csv": f"id,label\n1,{year}" for year in ("may", "june")}
    write_layout(tmp_path, "may/images/1.jpg june/images/1.jpg", files)
    assert format_labels(read_sources(*(tmp_path / name for name in files))) == "may june|||0"


def test_argument_names_give_splits(tmp_path):
    files = {"train.csv": "p.jpg,a\nq.jpg,b", "val.csv": "r.jpg,a", "test.csv": "s.jpg,b\np.jpg,a"}
    write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg", files)
    assert format_labels(read_sources(*(tmp_path / name for name in files))) == "a b|a|b|0"


def test_correction_keeps_split(tmp_path):
    images = "data/train/a/p.jpg data/train/b/q.jpg data/test/a/r.jpg"
    write_layout(tmp_path, images, {"fixes.csv": "file,label\nr.jpg,b"})
    assert format_labels(read_sources(tmp_path / "data", tmp_path / "fixes.csv")) == "a b||b|0"


def test_correction_of_multi_label_data_splits_its_cell(tmp_path):
    files = {"all.csv": "file,labels\np,a b\nq,a b\nr,a\ns,b", "fixes.csv": "file,label\nr,b a"}
    write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg", files)
    dataset = read_sources(*(tmp_path / name for name in files))
    assert format_labels(dataset) == "a+b a+b a+b b|||0"


def test_flat_directory_after_table_adds_only_its_own_images(tmp_path):
    write_layout(tmp_path, "pile/p.jpg pile/q.jpg other/r.jpg", {"t.csv": "file,label\np.jpg,a"})
    assert format_labels(read_sources(tmp_path / "t.csv", tmp_path / "pile")) == "a|||1"
