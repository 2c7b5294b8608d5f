import unicodedata

import pytest

from support.datasets import write_tree
from support.layouts import join_messages
from tellapart import DatasetError
from tellapart.data.loading import read_dataset


def read_labels(root, class_names=()):
    """Return each image's label as "train|val|test", and the notes and warnings."""
    dataset = read_dataset(root, class_names)
    splits = (dataset.train, dataset.val, dataset.test)
    labels = [" ".join(record.label for record in split) for split in splits]
    return "|".join(labels), join_messages(dataset)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a/1.jpg a/2.JPG b/1.png", "a a b||"),
        ("train/a/1.jpg train/b/1.jpg val/a/1.jpg test/b/1.jpg", "a b|a|b"),
        ("Train/a/1.jpg Train/b/1.jpg Valid/b/1.jpg TEST/a/1.jpg", "a b|b|a"),
        ("train/a/1.jpg train/b/1.jpg", "a b||"),
        ("train/a/1.jpg train/b/1.jpg test/1.jpg test/2.jpg", "a b||"),
        ("train/a/1.jpg train/b/1.jpg test/unknown/1.jpg", "a b||"),
        ("train/train/a/1.jpg train/train/b/1.jpg test/test/1.jpg", "a b||"),
        ("unzipped/train/a/1.jpg unzipped/train/b/1.jpg __MACOSX/a/1.jpg", "a b||"),
        ("train/a/1.jpg train/b/1.jpg test/a/plot/1.jpg", "a b||a"),
        ("a/1.jpg b/1.jpg test/a/1.jpg", "a b||a"),
        ("a/plot1/1.jpg a/plot2/1.jpg b/no_suffix", "a a b||"),
        ("a/1.jpg a/._1.jpg a/notes.txt b/1.jpg .ipynb_checkpoints/1.jpg empty/ x.jpg", "a b||"),
        ("training_set/a/1.jpg training_set/b/1.jpg TestSet/a/1.jpg", "a b||a"),
        ("trainset/a/1.jpg trainset/b/1.jpg testset/a/1.jpg", "a b||a"),
        ("train_images/a/1.jpg train_images/b/1.jpg test_images/1.jpg", "a b||"),
        ("train/a/1.jpg train/b/1.jpg test_images/1.jpg", "a b||"),
        ("steam_train/x/1.jpg test_tube/y/1.jpg", "steam_train test_tube||"),
        (
            "b_train/x/1.jpg b_train/y/1.jpg test_tube/1.jpg",
            "b_train b_train test_tube||",
        ),
        ("toy_train/x/1.jpg test_tube/x/1.jpg doll/x/1.jpg", "doll test_tube toy_train||"),
        ("b_train/x/1.jpg b_train/y/1.jpg dev_kit/x/1.jpg", "b_train b_train dev_kit||"),
        ("leaf_train/a/1.jpg leaf_train/b/1.jpg leaf_test/1.jpg", "a b||"),
        ("traindataset/a/1.jpg traindataset/b/1.jpg testdataset/a/1.jpg", "a b||a"),
        ("train_set/a/1.jpg train_set/b/1.jpg test_set/a/1.jpg testimages/1.jpg", "a b||a"),
        ("train_set/a/1.jpg train_set/b/1.jpg test_set/a/1.jpg all/a/1.jpg", "a b||a"),
        ("a_train/x/1.jpg a_train/y/1.jpg b_train/x/1.jpg", "a_train a_train b_train||"),
        ("a/1.jpg a/1.NEF a/1.jpg_original b/1.jpg", "a b||"),
        ("007/1.jpg 10/1.jpg 稗草/1.jpg", "007 10 稗草||"),
        ("bus/1.jpg car/1.jpg train/1.jpg", "bus car train||"),
        ("valid/1.jpg invalid/1.jpg", "invalid valid||"),
        ("control/1.jpg test/1.jpg", "control test||"),
        ("train/Cat/1.jpg train/dog/1.jpg test/cat/1.jpg", "Cat dog||Cat"),
    ],
)
def test_layout_gives_expected_labels(tmp_path, files, expected):
    assert read_labels(write_tree(tmp_path, *files.split()))[0] == expected


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ("notes.txt", "has no images"),
        ("1.jpg 2.jpg", "has images but no class folders"),
        ("train/1.jpg test/1.jpg", "train has images but no class folders"),
        ("a/1.jpg b/1.jpg test/1.jpg", "could be a class, or unlabelled test images"),
        ("bus/1.jpg train/steam/1.jpg train/diesel/1.jpg", "could be the training split"),
        ("train/a/1.jpg val/a/1.jpg valid/a/1.jpg", "Both"),
        ("train_set/a/1.jpg train_set/b/1.jpg test_1/a/1.jpg test_2/a/1.jpg", "look like splits"),
        ("train_set/a/1.jpg train_set/b/1.jpg test_1/1.jpg test_2/1.jpg", "look like splits"),
        ("train_1/a/1.jpg train_1/b/1.jpg train_2/a/1.jpg val/a/1.jpg", "look like splits"),
        ("trainval/a/1.jpg trainval/b/1.jpg test/a/1.jpg", "look like splits"),
        ("train_data/a/1.jpg train_data/b/1.jpg eval_data/a/1.jpg", "look like splits"),
        ("train_val/a/1.jpg train_val/b/1.jpg test/a/1.jpg", "look like splits"),
        ("trainset/x/1.jpg trainset/y/1.jpg test_tube/x/1.jpg doll/x/1.jpg", "If they are classes"),
        ("trainset/a/1.jpg trainset/b/1.jpg testset/1.jpg predict/1.jpg", "look like splits"),
        ("a/train/1.jpg a/test/1.jpg b/train/1.jpg b/test/1.jpg", "would be mixed"),
        ("a/train/1.jpg a/val/1.jpg b/train/1.jpg b/val/1.jpg", "a train and a val directory"),
    ],
)
def test_unusable_or_ambiguous_layout_is_refused(tmp_path, files, reason):
    with pytest.raises(DatasetError, match=reason):
        read_labels(write_tree(tmp_path, *files.split()))


def test_model_classes_disambiguate_directory_names(tmp_path):
    assert (
        read_labels(write_tree(tmp_path / "1", "a/x/1.jpg", "a/y/1.jpg"), ["a", "b"])[0] == "a a||"
    )
    assert read_labels(write_tree(tmp_path / "2", "train/1.jpg"), ["bus", "train"])[0] == "train||"
    toys = write_tree(tmp_path / "3", "trainset/x/1.jpg", "test_tube/x/1.jpg")
    assert read_labels(toys, ["test_tube", "trainset"])[0] == "test_tube trainset||"


def test_accents_match_in_either_unicode_form(tmp_path):
    decomposed = unicodedata.normalize("NFD", "blé")
    write_tree(tmp_path, f"train/{decomposed}/1.jpg", "train/b/1.jpg", "test/blé/1.jpg")
    assert read_labels(tmp_path) == ("b blé||blé", "")


def test_names_differing_in_whitespace_give_warning(tmp_path):
    labels, notices = read_labels(write_tree(tmp_path, "oat/1.jpg", "oat /1.jpg"))
    assert labels == "oat oat ||"
    assert "differ only in case or spaces" in notices


def test_names_differing_by_no_break_space_give_warning(tmp_path):
    _, notices = read_labels(
        write_tree(tmp_path, "wild oat/1.jpg", "wild\N{NO-BREAK SPACE}oat/1.jpg")
    )
    assert "differ only in case or spaces" in notices


def test_symlinks_are_followed_without_cycles(tmp_path):
    write_tree(tmp_path, "data/a/1.jpg", "elsewhere/1.jpg")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/up").symlink_to(tmp_path / "data")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    (tmp_path / "data/a/itself").symlink_to(tmp_path / "data/a/itself")
    assert read_labels(tmp_path / "data")[0] == "a b||"


def test_run_directory_is_not_a_class(tmp_path):
    write_tree(tmp_path, "a/1.jpg", "b/1.jpg", "run/plot.png")
    (tmp_path / "run/run.json").write_text("{}")
    assert read_labels(tmp_path)[0] == "a b||"
