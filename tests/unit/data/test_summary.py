import json
import subprocess
import sys

import pytest

import tellapart
from support.cli import assert_cli_error, run_cli
from support.layouts import write_layout

TABLE = """file,label,split,group
p.jpg,b,train,g
q.jpg,a,train,
r.jpg,a,test,
s.jpg,,,
absent.jpg,a,train,
page.jpg,a,train,
"""


@pytest.fixture
def table(tmp_path):
    files = {"t.csv": TABLE, "page.jpg": "<html>"}
    return write_layout(tmp_path, "p.jpg q.jpg r.jpg s.jpg", files) / "t.csv"


def test_inspect_json_lists_every_image(table):
    result = json.loads(run_cli("inspect", table.name, "--json", cwd=table.parent).stdout)
    assert (result["task"], result["classes"]) == ("single-label", ["a", "b"])
    assert result["images"] == [
        {"path": "q.jpg", "labels": ["a"], "split": "train", "group": "q.jpg"},
        {"path": "p.jpg", "labels": ["b"], "split": "train", "group": "g"},
        {"path": "r.jpg", "labels": ["a"], "split": "test", "group": "r.jpg"},
        {"path": "s.jpg", "labels": [], "split": "unlabelled", "group": "s.jpg"},
    ]
    assert result["skipped"] == [
        {"path": "absent.jpg", "reason": "No such file or directory"},
        {"path": "page.jpg", "reason": "not an image in a supported format"},
    ]
    assert "no label, first on line 5" in result["warnings"][0]


def test_inspect_prints_counts_and_columns(table):
    lines = [" ".join(line.split()) for line in run_cli("inspect", table).stdout.splitlines()]
    assert "labels from 'label'; splits from 'split'; groups from 'group'" in lines[0]
    assert lines[1:4] == [
        "Task: single-label, 2 classes",
        "Images: 2 train, 1 test, 1 unlabelled",
        "Groups: 1 image in 1 group",
    ]
    assert lines[6:9] == ["class train test", "a 1 1", "b 1 0"]


def test_inspect_imports_no_training_library(table):
    script = (
        "import sys; from tellapart.cli.main import run_app; run_app(['inspect', sys.argv[1]]); "
        "print(sorted({'torch', 'numba', 'cv2'} & sys.modules.keys()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, table], text=True)
    assert output.endswith("\n[]\n")
    assert "2 classes" in output


def test_inspect_refuses_anomaly_detection_layout(tmp_path):
    write_layout(tmp_path, "train/good/p.png test/good/q.png test/crack/r.png")
    assert_cli_error(run_cli("inspect", tmp_path), "Only the held-out images have 'crack'")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"data": []}, "at least one path"),
        ({"data": [1]}, "'data' must be a path"),
        ({"data": ".", "task": "multi"}, "'task' must be auto, single-label or multi-label"),
        ({"data": ".", "label_column": 3}, "'label_column' must be a str"),
        ({"data": ".", "image_root": "absent"}, "--image-root must be a directory"),
    ],
)
def test_invalid_argument_is_refused(arguments, reason):
    with pytest.raises(tellapart.TellapartError, match=reason):
        tellapart.inspect(**arguments)
