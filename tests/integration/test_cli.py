"""The commands, run in this process."""

import csv
import html
import json
import re
import shutil
import warnings

import numpy as np
import pytest
from sklearn.metrics import f1_score

from support.cli import (
    assert_cli_error,
    find_printed_commands,
    run_cli,
    run_command,
    run_printed_commands,
)
from support.datasets import CLASS_NAMES, write_leaves, write_tree
from support.runs import SMOKE_OPTIONS
from tellapart.runs.directory import REPORT_FILE, read_finished_manifest

SPECIAL_LABELS = ["<script>alert(1)<", "=SUM(A1)", "[bold]$x^$ é 稗", "esc\x1b[2J"]


@pytest.fixture(scope="module")
def special_character_run(tmp_path_factory):
    """A run trained by the command, on classes whose names could be taken for markup."""
    root = tmp_path_factory.mktemp("special_character_run")
    write_leaves(root / "my photos", dict.fromkeys(SPECIAL_LABELS, 6))
    write_leaves(root / "new photos", dict.fromkeys(SPECIAL_LABELS, 1), seed=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        # As in a new interpreter, which hides these by default.
        for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        result = run_cli("train", "my photos", *SMOKE_OPTIONS, "--set", "parts=halves", cwd=root)
    assert [str(warning.message) for warning in caught] == []
    return root, result


def test_train_ends_with_a_summary(special_character_run):
    _, result = special_character_run
    assert result.returncode == 0, result.stderr
    assert re.match(r"Accuracy: [\d.]+% of 4 validation photos \(95% interval", result.stdout)


def find_report_commands(report_path):
    commands = re.findall(r"<pre>(tellapart .*)</pre>", report_path.read_text(encoding="utf-8"))
    return [html.unescape(text) for text in commands]


def test_commands_in_summary_and_reports_run_as_printed(special_character_run, monkeypatch):
    root, result = special_character_run
    monkeypatch.chdir(root)
    run_directory = root / "runs/my photos"
    report_path = root / "reports/new.html"
    run_command("evaluate", run_directory, "new photos", "--report", report_path)
    commands = find_printed_commands(result.stdout)
    commands += find_report_commands(run_directory / REPORT_FILE)
    commands += find_report_commands(report_path)
    assert run_printed_commands(commands, "new photos") == ["predict", "train", "evaluate"]
    assert read_finished_manifest(root / "runs/my photos-2")["labels"] == sorted(SPECIAL_LABELS)


@pytest.mark.slow
def test_predictions_csv_can_be_trained_on(model, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos / "test", "new")
    (tmp_path / "new/bad.jpg").write_text("no photo")
    assert run_command("predict", model.path, "new", "--top", "2", "--output", "d/x.csv") == 1
    with open("d/x.csv", encoding="utf-8") as file:
        paths = [row["path"] for row in csv.DictReader(file) if row["label"]]
    assert paths[0] == f"../new/{CLASS_NAMES[0]}/0.jpg"
    assert run_command("train", "d/x.csv", *SMOKE_OPTIONS) == 0
    manifest = read_finished_manifest(tmp_path / "runs/d")
    assert manifest["labels"] == CLASS_NAMES
    assert manifest["data"]["train_photos"] + manifest["data"]["val_photos"] == len(paths)


def test_labels_stay_text_in_the_terminal_the_csv_and_the_report(special_character_run):
    root, _ = special_character_run
    table = run_cli("evaluate", "runs/my photos", "new photos", cwd=root).stdout
    assert all(name.replace("\x1b", r"\x1b") in table for name in SPECIAL_LABELS)

    run_cli("predict", "runs/my photos", "my photos", "--top", "9", "--output", "o.csv", cwd=root)
    with (root / "o.csv").open(encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    labels = {value for name, value in row.items() if name.startswith("label")}
    assert labels == {name.replace("=", "'=") for name in SPECIAL_LABELS}

    page = (root / "runs/my photos/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page


def test_predict_keeps_order_and_continues_after_an_unreadable_file(model, photos, tmp_path):
    shutil.copytree(photos / "test" / CLASS_NAMES[0], tmp_path / "new" / "deep")
    (tmp_path / "new/bad.jpg").write_text("no photo")
    (tmp_path / "new/notes.txt").write_text("no photo")
    arguments = ["predict", model.path, "./new", "gone.jpg", "--format", "jsonl", "--top", "2"]
    result = run_cli(*arguments, cwd=tmp_path)
    bad, *readable, gone = (json.loads(line) for line in result.stdout.splitlines())
    assert result.returncode == 1
    assert bad == {"path": "./new/bad.jpg", "error": "not a readable image"}
    assert gone.keys() == {"path", "error"}
    assert [line["path"] for line in readable] == [f"./new/deep/{i}.jpg" for i in range(10)]
    assert list(readable[0]) == ["path", "label", "confidence", "unknown", "top"]
    assert readable[0]["top"][0] == {
        "label": CLASS_NAMES[0],
        "confidence": readable[0]["confidence"],
    }
    assert len(readable[0]["top"]) == 2


def test_evaluate_json(model, photos):
    scores = json.loads(run_cli("evaluate", model.path, photos, "--json").stdout)
    assert (scores["images"], scores["top1"]) == (30, model.scores.test.top1)
    targets = np.repeat(range(3), 10)
    probabilities = model.predict_proba(photos / "test")
    predicted = probabilities.argmax(1)
    assert scores["top5"] == 1  # There are only three classes.
    assert scores["macro_f1"] == pytest.approx(f1_score(targets, predicted, average="macro"))
    confidences = probabilities.max(1)
    bin_indices = np.minimum(confidences * 15, 14).astype(int)
    gaps = np.bincount(bin_indices, confidences - (predicted == targets))
    assert scores["ece"] == pytest.approx(np.abs(gaps).sum() / 30, abs=1e-4)
    assert scores["classes"][CLASS_NAMES[0]].keys() == {"precision", "recall", "f1", "support"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing", "does not exist"),
        ("train empty", "has no images"),
        ("train one", "only one class"),
        ("train two/a/1.jpg", "is not a directory"),
        ("train two --preset quick", "Unknown preset 'quick'"),
        ("train two --epochs -1", "Setting 'epochs'"),
        ("train two --set out=x", "Unknown setting 'out'"),
        ("train two --set mixup", "NAME=VALUE"),
        ("train two --config nope.toml", "nope.toml is not a file"),
        ("train two --from empty", "not a run folder"),
        ("train two --out one", "not an empty folder"),
        ("audit two --set crop=auto", "'crop' is for train"),
        ("demo --out one", "not an empty folder"),
        ("predict missing two", "not a run folder"),
        ("predict two/a/1.jpg two", "not an ONNX model"),
        ("predict RUN empty", "no photos"),
        ("predict RUN two --top 0", "'top' must be at least 1"),
        ("predict RUN two --output empty", "The output path empty is a directory"),
        ("predict RUN two --output labels.XLSX", "cannot be written as .xlsx"),
        ("evaluate RUN missing", "does not exist"),
    ],
)
def test_invalid_call_is_refused_with_its_cause(model, tmp_path, arguments, cause):
    write_tree(tmp_path, "empty/", "one/a/1.jpg", "one/a/2.jpg", "two/a/1.jpg", "two/b/1.jpg")
    arguments = [model.path if argument == "RUN" else argument for argument in arguments.split()]
    assert_cli_error(run_cli(*arguments, cwd=tmp_path), cause)
    assert not (tmp_path / "runs").exists()
