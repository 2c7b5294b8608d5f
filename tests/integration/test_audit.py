import csv
import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tellapart
from support.cli import run_cli
from support.datasets import CLASS_NAMES, SCRIPT_LABEL, write_leaves, write_tree
from support.runs import SMOKE_CONFIG, SMOKE_OPTIONS
from tellapart.cli.commands.audit import print_audit_summary
from tellapart.config.parsing import UserConfig
from tellapart.data.loading import load_dataset
from tellapart.events import ProgressUpdated, subscribe_events
from tellapart.models.backbones import create_backbone
from tellapart.reporting.audit_report import format_audit_table
from tellapart.utils.csv_io import write_csv
from tellapart.workflows.audit import audit_dataset


@pytest.mark.slow
def test_audit_ranks_corrupted_labels_first_and_changes_no_file(tmp_path):
    data = write_leaves(tmp_path / "data", dict.fromkeys(CLASS_NAMES, 45) | {"rare": 1})
    first, second, third = (data / name for name in CLASS_NAMES)
    corrupted_paths = [
        (old / "0.jpg").rename(new / "moved.jpg")
        for old, new in ((first, second), (second, third), (third, first))
    ]
    shutil.copy(first / "1.jpg", first / "copy.jpg")
    Image.open(second / "2.jpg").resize((100, 100)).save(first / "small.png")
    (third / "cut.jpg").write_bytes((third / "3.jpg").read_bytes()[:900])
    before = {path: path.read_bytes() for path in data.glob("*/*")}

    result = run_cli("audit", data, "--json", "--set", "epochs=10", cwd=tmp_path)
    findings = json.loads(result.stdout)
    assert findings["duplicates"] == [
        [str(first / "small.png"), str(second / "2.jpg")],
        [str(first / "1.jpg"), str(first / "copy.jpg")],
    ]
    assert (findings["unreadable"], findings["tiny_classes"]) == (
        [str(third / "cut.jpg")],
        {"rare": 1},
    )
    top = {(s["path"], s["suggested"]) for s in findings["suspect_labels"][:6]}
    assert top >= set(zip(map(str, corrupted_paths), CLASS_NAMES, strict=True))
    assert "rare" not in {suspect["given"] for suspect in findings["suspect_labels"]}
    assert {path: path.read_bytes() for path in data.glob("*/*")} == before


@pytest.fixture(scope="module")
def audit_result(hostile, tmp_path_factory):
    return tellapart.audit(hostile[0], tmp_path_factory.mktemp("audit"), size=96, epochs=6)


@pytest.mark.slow
def test_table_round_trips_the_dataset_without_formulas(hostile, audit_result):
    def read_splits(path):
        data = load_dataset(path)
        return [{(p.path.resolve(), p.label) for p in split} for split in (data.train, data.test)]

    assert read_splits(audit_result.folder / "labels.csv") == read_splits(hostile[0])
    assert ",=" not in (audit_result.folder / "labels.csv").read_text()


@pytest.mark.slow
def test_table_keeps_splits_that_reuse_subdirectory_names(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        directory = write_leaves(tmp_path / "data" / split, dict.fromkeys(CLASS_NAMES, 10), seed)
        for image in list(directory.glob("*/*")):
            plot = image.with_name(f"plot-{int(image.stem) // 2}")
            plot.mkdir(exist_ok=True)
            image.rename(plot / image.name)
    table = tellapart.audit(tmp_path / "data", tmp_path / "audit", size=64, epochs=1).folder
    assert len({image.group for image in load_dataset(table / "labels.csv").train}) == 5
    scores = tellapart.train(table / "labels.csv", tmp_path / "run", **SMOKE_CONFIG).scores
    assert (scores.validation.images, scores.test.images) == (30, 30)


def test_audit_adapts_its_config_to_another_backbone(photos, tmp_path):
    weights = tmp_path / "weights.pt"
    torch.save(create_backbone("test_vit", pretrained=False).state_dict(), weights)
    options = {"model": "test_vit", "weights": weights, "epochs": 1}
    assert tellapart.audit(photos / "test", tmp_path / "audit", **options).judged == 30


def test_page_escapes_labels_and_enlarges_images(audit_result, page):
    page.goto((audit_result.folder / "audit.html").as_uri())
    assert page.locator("#suspects img").count() == len(audit_result.suspect_labels) >= 3
    assert SCRIPT_LABEL in page.inner_text("#suspects")
    assert str(audit_result.folder) not in page.content()

    thumbnail = page.locator("#suspects img").first
    thumbnail.click()
    enlarged_width = page.locator("dialog img").bounding_box()["width"]
    assert enlarged_width > 2 * thumbnail.bounding_box()["width"]
    assert audit_result.suspect_labels[0].given in page.inner_text("dialog figcaption")
    page.click("dialog button")
    assert not page.is_visible("dialog")


@pytest.mark.slow
def test_printed_train_commands_work(tmp_path, monkeypatch, capsys, page):
    write_leaves(tmp_path / "my photos", dict.fromkeys(CLASS_NAMES, 6))
    monkeypatch.chdir(tmp_path)
    result = tellapart.audit("my photos", size=64, epochs=1, progress=False)
    print_audit_summary(result)
    printed_command = capsys.readouterr().out.partition("then: ")[2].strip()
    page.goto((result.folder.resolve() / "audit.html").as_uri())
    assert "in the directory where you ran the audit" in page.inner_text("ol")
    assert page.inner_text("pre") == printed_command
    process = run_cli(*shlex.split(printed_command)[1:], *SMOKE_OPTIONS, cwd=tmp_path)
    assert process.returncode == 0, process.stderr


def test_page_outside_the_working_directory_trains_from_its_own(audit_result, monkeypatch, page):
    page.goto((audit_result.folder / "audit.html").as_uri())
    assert "in the directory that holds this page" in page.inner_text("ol")
    *program, table = shlex.split(page.inner_text("pre"))
    monkeypatch.chdir(audit_result.folder)
    dataset = load_dataset(Path(table))
    assert program == ["tellapart", "train"]
    assert (
        sum(image.path.is_file() for image in dataset.train + dataset.test) == audit_result.images
    )


def test_table_round_trips_line_breaks_in_class_names(audit_result, tmp_path):
    names = ["two\nlines", "carriage\rreturn", "both\r\nkinds", 'a "quote", too']
    data = write_tree(tmp_path / "data", *(f"{name}/0.png" for name in names))
    dataset = load_dataset(data)
    result = replace(audit_result, folder=tmp_path)
    table = format_audit_table(result, dataset, dataset.train)
    write_csv(tmp_path / "labels.csv", table)
    photos = load_dataset(tmp_path / "labels.csv").train
    expected = {(data / name / "0.png", name) for name in names}
    assert {(image.path, image.label) for image in photos} == expected


def test_images_deleted_at_any_stage_do_not_end_the_audit(tmp_path, page):
    data = write_leaves(tmp_path / "data", dict.fromkeys(CLASS_NAMES, 8))
    duplicate = Path(
        shutil.copy(data / CLASS_NAMES[0] / "0.jpg", data / CLASS_NAMES[1] / "copy.jpg")
    )
    dataset = load_dataset(data)
    deleted_before_decoding = data / CLASS_NAMES[2] / "0.jpg"
    deleted_before_decoding.unlink()

    def delete_during_training(event):
        if isinstance(event, ProgressUpdated) and event.phase.startswith("Training"):
            duplicate.unlink(missing_ok=True)

    request = UserConfig.from_sources("fast", None, {"size": 64, "epochs": 1})
    with subscribe_events(delete_during_training):
        result = audit_dataset(dataset, tmp_path / "audit", request, None, None)

    assert list(result.unreadable) == [str(deleted_before_decoding)]
    assert len(load_dataset(result.folder / "labels.csv").train) == 23
    page.goto((result.folder / "audit.html").as_uri())
    assert page.locator(".set img").count() == page.locator(".set .missing").count() == 1


@pytest.mark.slow
def test_multi_label_audit_finds_a_missing_and_an_extra_label(tmp_path, page):
    rng = np.random.default_rng(0)
    labels_by_name = {}
    for index in range(96):
        pixels = rng.integers(0, 90, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        pixels[:32, :, 0] += 160 * (index & 1)
        pixels[32:, :, 2] += 80 * (index & 2)
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
        labels_by_name[f"{index}.png"] = ["blue"] * bool(index & 2) + ["red"] * (index & 1)
    labels_by_name |= {"0.png": ["red"], "3.png": ["blue"]}
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        rows = [(name, json.dumps(labels)) for name, labels in labels_by_name.items()]
        csv.writer(file).writerows([("file", "labels"), *rows])

    result = tellapart.audit(tmp_path / "labels.csv", tmp_path / "audit", size=64, epochs=10)

    top_suspects = [(Path(s.path).name, s.given, s.suggested) for s in result.suspect_labels[:2]]
    assert sorted(top_suspects) == [("0.png", ["red"], []), ("3.png", ["blue"], ["blue", "red"])]
    records = load_dataset(result.folder / "labels.csv").train
    assert {record.path.name: list(record.labels) for record in records} == labels_by_name
    page.goto((result.folder / "audit.html").as_uri())
    assert "Your labels: red\nSuggested: none" in page.inner_text("#suspects")
