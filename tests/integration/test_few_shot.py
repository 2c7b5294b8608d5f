"""Cross-validation, training without a validation split, and unlabelled images."""

import csv
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.cli import run_cli
from support.datasets import CLASS_NAMES, write_leaves
from support.runs import SMOKE_CONFIG, SMOKE_OPTIONS
from tellapart.errors import CancelledError
from tellapart.events import ProgressUpdated
from tellapart.runs.directory import FOLDS_CHECKPOINT_FILE, MODEL_FILE, read_finished_manifest

DEFAULT_FOLDS = SMOKE_CONFIG | {"folds": None}


@pytest.fixture(scope="module")
def few_labels(tmp_path_factory):
    return write_leaves(tmp_path_factory.mktemp("few-labels"), dict.fromkeys(CLASS_NAMES, 12))


@pytest.fixture(scope="module")
def cross_validated(few_labels, tmp_path_factory):
    events = []
    directory = tmp_path_factory.mktemp("cross-validated")
    return tellapart.train(few_labels, directory, on_event=events.append, **DEFAULT_FOLDS), events


def test_every_label_is_trained_on_and_scored_out_of_fold(cross_validated, few_labels):
    model, _ = cross_validated
    manifest = read_finished_manifest(model.path)
    assert (manifest["folds"], manifest["data"]["train_photos"]) == (3, 36)
    with (model.path / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == model.scores.validation.images == 36
    assert model.scores.validation.top1 > 0.5
    assert not (model.path / FOLDS_CHECKPOINT_FILE).exists()
    with pytest.raises(tellapart.TellapartError, match="No photo is left"):
        model.evaluate(few_labels)


def test_cross_validated_model_does_not_flag_new_images(cross_validated, photos):
    assert cross_validated[0].evaluate(photos).unknown < 0.15


def test_training_progress_covers_all_folds_once(cross_validated):
    steps = [
        e for e in cross_validated[1] if isinstance(e, ProgressUpdated) and e.phase == "Training"
    ]
    fractions = [step.completed for step in steps]
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


def test_cross_validated_run_exports(cross_validated, tmp_path):
    assert cross_validated[0].export("onnx", output=tmp_path).agreement == 1


@pytest.mark.slow
def test_cancelled_cross_validation_resumes_to_the_same_run(cross_validated, few_labels, tmp_path):
    cancel = threading.Event()

    def cancel_after_first_fold(event):
        if (tmp_path / FOLDS_CHECKPOINT_FILE).exists():
            cancel.set()

    with pytest.raises(CancelledError):
        tellapart.train(
            few_labels, tmp_path, on_event=cancel_after_first_fold, cancel=cancel, **DEFAULT_FOLDS
        )
    resumed = tellapart.train(few_labels, tmp_path, resume=True, **DEFAULT_FOLDS)
    unbroken = cross_validated[0]
    assert resumed.scores == unbroken.scores
    assert (resumed.path / MODEL_FILE).read_bytes() == (unbroken.path / MODEL_FILE).read_bytes()


def test_zero_validation_share_trains_on_everything_and_gives_no_score(
    few_labels, photos, tmp_path
):
    result = run_cli("train", few_labels, "--out", tmp_path, *SMOKE_OPTIONS, "--set", "val_share=0")
    assert result.returncode == 0, result.stderr
    assert "no score" in result.stdout.lower()
    assert read_finished_manifest(tmp_path)["data"]["train_photos"] == 36
    assert tellapart.load(tmp_path).scores.validation is None
    assert tellapart.load(tmp_path).evaluate(photos).unknown < 0.15


def test_unlabelled_copies_of_labelled_and_test_images_are_left_out(photos, tmp_path):
    unlabeled = write_leaves(tmp_path / "unlabeled", dict.fromkeys(CLASS_NAMES, 5), seed=9)
    for index, path in enumerate([*photos.glob("test/*/0.jpg"), *photos.glob("train/*/0.jpg")]):
        Image.open(path).resize((120, 120)).save(unlabeled / f"copy-{index}.png")
    (unlabeled / "broken.jpg").write_bytes(b"")
    model = tellapart.train(
        photos, tmp_path / "run", unlabelled=unlabeled, teachers=False, **SMOKE_CONFIG
    )
    manifest = read_finished_manifest(model.path)
    assert manifest["data"]["unlabelled_photos"] == 15
    assert "--unlabelled unlabeled" in manifest["command"]
    assert model.scores.test.images == 30


@pytest.mark.slow
def test_random_labels_score_at_chance_despite_teachers_and_unlabelled_copies(tmp_path):
    """Each image also has an augmented copy, and copies of all of them are unlabelled."""
    leaves = write_leaves(tmp_path / "leaves", {CLASS_NAMES[0]: 60})
    labels = np.random.default_rng(0).permutation(60) % 3
    for path, label in zip(sorted(leaves.glob("*/*")), labels, strict=True):
        directory = tmp_path / "data" / str(label)
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)
        mirrored = Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        mirrored.save(directory / f"mirrored-{path.name}")
    write_leaves(leaves, {"more": 20}, seed=1)
    options = DEFAULT_FOLDS | {"epochs": 8, "size": 96}
    model = tellapart.train(tmp_path / "data", tmp_path / "run", unlabelled=leaves, **options)
    assert read_finished_manifest(model.path)["recipe"]["teachers"]
    history = np.genfromtxt(model.path / "history.csv", delimiter=",", names=True)
    assert history["train_accuracy"][-1] > 0.7  # The labels can be memorized.
    assert model.scores.validation.top1 < 0.5  # 1/3, plus 2.7 standard errors of 60 groups.


@pytest.mark.slow
def test_unlabelled_images_improve_a_real_few_shot_model(shared, tmp_path):
    for class_directory in sorted((shared / "birds" / "train").iterdir()):
        for index, path in enumerate(sorted(class_directory.iterdir())):
            directory = tmp_path / ("data" if index < 4 else "unlabeled") / class_directory.name
            directory.mkdir(parents=True, exist_ok=True)
            (directory / path.name).symlink_to(path)
    options = {"preset": "fast", "val_share": 0, "progress": False}
    accuracies = [
        tellapart.train(
            tmp_path / "data", tmp_path / f"run-{index}", unlabelled=unlabeled, **options
        )
        .evaluate(shared / "birds" / "test")
        .top1
        for index, unlabeled in enumerate([None, tmp_path / "unlabeled"])
    ]
    assert accuracies[1] > accuracies[0] + 0.04
