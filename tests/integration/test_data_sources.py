import json
import shlex
import shutil

import pytest

import tellapart
from support.cli import run_cli
from support.datasets import CLASS_NAMES, write_tree
from support.runs import SMOKE_CONFIG, SMOKE_OPTIONS
from tellapart.runs.directory import MANIFEST_FILE, MODEL_FILE, read_manifest


@pytest.mark.slow
def test_table_trains_the_same_model_as_class_directories(photos_copy, tmp_path):
    paths = [path.relative_to(photos_copy) for path in photos_copy.glob("*/*/*.jpg")]
    rows = [f"{path};{path.parts[1]};{path.parts[0]}" for path in paths]
    table = photos_copy / "labels.csv"
    table.write_text("\n".join(["Image;Class;Split", *rows, f"gone.jpg;{CLASS_NAMES[0]};train"]))
    first, second = (
        tellapart.train(data, tmp_path / data.stem[:3], **SMOKE_CONFIG)
        for data in (table, photos_copy)
    )
    assert (first.path / MODEL_FILE).read_bytes() == (second.path / MODEL_FILE).read_bytes()
    assert list(json.loads((first.path / MANIFEST_FILE).read_text())["data"]["skipped"]) == [
        "gone.jpg"
    ]
    assert first.evaluate(table) == second.scores.test
    assert first.export("onnx").images == 12


def test_non_ascii_predictions_csv_has_byte_order_mark(model, tmp_path):
    for name, mark in (("a.png", b"path"), ("é.png", b"\xef\xbb\xbfpath")):
        output_path = tmp_path / f"{name}.csv"
        run_cli("predict", model.path, write_tree(tmp_path, name), "--output", output_path)
        assert output_path.read_bytes().startswith(mark)


def test_run_records_its_sources_and_column_options(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "pixels")
    paths = sorted(path.relative_to(photos / "train") for path in photos.glob("train/*/*.jpg"))
    rows = [f"{path},{path.parent},{index % 2}" for index, path in enumerate(paths)]
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/all.csv").write_text("\n".join(["image,dx,grade", *rows]))
    (tmp_path / "fixes.csv").write_text(f"file,label\n{paths[0]},{CLASS_NAMES[1]}\n")
    data = ["tables/all.csv", "fixes.csv", "--label-column", "dx", "--image-root", "pixels"]

    inspected = run_cli("inspect", *data, cwd=tmp_path)
    trained = run_cli("train", *data, "--out", "run", *SMOKE_OPTIONS, cwd=tmp_path)

    assert trained.returncode == 0, trained.stderr
    assert "fixes.csv changes 1 label" in inspected.stdout
    for line in inspected.stdout.splitlines():
        assert line.removeprefix("Warning:  ") in trained.stderr
    manifest = read_manifest(tmp_path / "run")
    assert shlex.split(manifest["command"])[2:8] == data
    assert str(tmp_path) not in json.dumps(manifest)
    assert tellapart.load(tmp_path / "run").export("onnx").images == manifest["data"]["val_photos"]
    scored = run_cli("evaluate", "run", *data, "--json", cwd=tmp_path)
    assert json.loads(scored.stdout)["images"] == manifest["data"]["val_photos"]
