import csv
import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest

import tellapart
from support.cli import run_cli
from support.color_model import write_color_image, write_color_model
from support.datasets import SCRIPT_LABEL
from support.predictions import (
    create_predictions,
    create_result,
)
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.inference.predictor import Predictor, open_predictor
from tellapart.reporting.evaluation_report import (
    TrainingSummary,
    render_evaluation_report,
)
from tellapart.runs.directory import MODEL_FILE, REPORT_FILE, read_manifest
from tellapart.runs.history import EpochMetrics

LONG_LABELS = [f"{index:02}{SCRIPT_LABEL}{'Mercedes_Benz_Convertible_' * 2}" for index in range(30)]


@pytest.fixture
def open_report(model, photos, tmp_path, page):
    """Return a function that opens the report of (target, predicted) pairs over LONG_LABELS."""
    predictor = Predictor(model.path / MODEL_FILE)
    predictor.labels = LONG_LABELS
    shutil.copy(next(photos.glob("test/*/*")), tmp_path / "0.jpg")  # The other files are missing.

    def open_pairs(pairs, split="labelled", training=None, checked=True, **score_fields):
        result = create_result(create_predictions(pairs, LONG_LABELS, 0.96), tmp_path)
        scores = replace(result.scores, **score_fields)
        result = replace(result, scores=scores, checked_for_training_images=checked)
        path = tmp_path / "report.html"
        path.write_text(
            render_evaluation_report(predictor, result, split, "tellapart", training),
            encoding="utf-8",
        )
        page.goto(path.as_uri())
        return path

    return open_pairs


@pytest.fixture
def training(model):
    manifest = read_manifest(model.path)
    manifest["data"]["per_class"] = dict.fromkeys(LONG_LABELS, 30)
    manifest["parent"] = {"added_classes": ["rye"], "removed_classes": ["oat", SCRIPT_LABEL]}
    history = [EpochMetrics(**dict.fromkeys(EpochMetrics.__annotations__, 1))]
    return TrainingSummary(manifest, history, model.scores.validation, [])


def assert_page_fits_and_links_sections(page):
    for width in (1280, 900, 600, 390):
        page.set_viewport_size({"width": width, "height": 800})
        overflowing_tags = page.evaluate(
            """[...document.querySelectorAll("html, table, td, .tall")]
            .filter(element => element.scrollWidth > element.clientWidth + 1)
            .map(element => element.tagName)"""
        )
        assert overflowing_tags == [], width
    targets = page.eval_on_selector_all("nav a", "links => links.map(link => link.hash)")
    assert targets == page.eval_on_selector_all("h2", "all => all.map(each => `#${each.id}`)")


def test_report_escapes_labels_and_sorts_its_class_table(hostile, page):
    table, model = hostile
    page.goto((model.path / REPORT_FILE).as_uri())
    assert f"{model.scores.test.top1:.1%} of 18 test photos" in page.inner_text(".verdict")
    for part in ("#classes", "#confusion", "#mistakes", "#views"):
        assert SCRIPT_LABEL in page.inner_text(part)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert str(table.parent) not in page.content()

    for expected in ([SCRIPT_LABEL, "=1+1", "plain"], ["plain", "=1+1", SCRIPT_LABEL]):
        page.click("#classes button:text('Class')")
        assert page.locator("#classes tbody th").all_inner_texts() == expected
    page.click("#classes button:text('Recall')")
    recalls = page.locator("#classes tbody td:nth-child(3)").all_inner_texts()
    assert [text.split()[0] for text in recalls] == [
        f"{r:.1%}" for r in sorted(s.recall for s in model.scores.test.classes.values())
    ]


@pytest.mark.slow
def test_report_command_reproduces_the_model(photos_copy, tmp_path, page):
    stages = [{"epochs": 1, "optimiser": "adamw"}, {"epochs": 1, "frozen": 5}]
    options = SMOKE_CONFIG | {
        "stages": stages,
        "flip_vertical": True,
        "head": "plain",
        "sizes": (48, 64),
    }
    model = tellapart.train(photos_copy, tmp_path / "first", **options)
    page.goto((model.path / REPORT_FILE).as_uri())
    assert run_cli(*shlex.split(page.inner_text("pre"))[1:], cwd=tmp_path).returncode == 0
    first, second = (read_manifest(path) for path in (model.path, tmp_path / "runs/leaves"))
    assert (second["recipe"], second["data"]) == (first["recipe"], first["data"])
    assert (tmp_path / "runs/leaves" / MODEL_FILE).read_bytes() == (
        model.path / MODEL_FILE
    ).read_bytes()


def test_evaluate_writes_a_report_of_new_images(model, photos, tmp_path, page):
    scores = model.evaluate(photos / "test", report=tmp_path / "new.html")
    page.goto((tmp_path / "new.html").as_uri())
    assert f"{scores.top1:.1%} of 30" in page.inner_text(".verdict")
    for path, message in (
        (model.path / REPORT_FILE, "a run's own file"),
        (next(photos.glob("test/*/*")), r"Name a new \.html file"),
    ):
        with pytest.raises(TellapartError, match=message):
            model.evaluate(photos, report=path)


def test_report_of_one_correct_image_shows_its_uncertainty(open_report, page):
    open_report([(0, 0)], checked=False, duplicates=1)
    assert "of 1 labelled photo (95% interval 20.7% to 100.0%; 1/1)" in page.inner_text(".verdict")
    assert not re.search(r"\b1 (\w+ )?(photos|mistakes|classes)", page.inner_text("body"))
    assert "means little" in page.inner_text("#context")
    assert "1 labelled photo that the model was trained on" in page.inner_text("#skipped")
    cell = page.locator("#thresholds td").last.inner_text()
    assert cell.split() == "100.0% 1 of 1 20.7% to 100.0%".split()
    assert page.locator("#mistakes, #mistake-list").count() == 0


def test_class_without_images_has_no_rate_and_sorts_last(open_report, page):
    open_report([(1, 0), (1, 1), (2, 2)])
    assert "means little" not in page.inner_text("#context")
    for _ in ("ascending", "descending"):
        page.click("#classes button:text('Recall')")
        rows = page.locator("#classes tbody tr").all_inner_texts()
        assert ["%" in row for row in rows] == [True] * 2 + [False] * 28
    assert all(row.count("n/a") == 3 for row in rows[2:])


def test_only_repeated_mistakes_are_shown_as_pairs(open_report, page):
    open_report([(0, 1), (0, 1), (2, 3)])
    assert page.locator(".pair strong").all_inner_texts() == LONG_LABELS[:2]


def test_every_mistake_of_a_large_set_is_reachable(open_report, page):
    path = open_report([(index % 30, (index + 1) % 30) for index in range(5000)])
    assert page.locator("#mistakes figure").count() == 48
    assert page.locator("#mistake-list tbody tr").count() == 500
    assert path.stat().st_size < 2_000_000
    caption = page.locator("#mistakes figcaption").first.inner_text()
    assert f"True label: {LONG_LABELS[0]}\nPredicted: {LONG_LABELS[1]}" in caption
    with page.expect_download() as download:
        page.click("a[download]")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows[1:]] == [f"{index}.jpg" for index in range(5000)]
    assert rows[1][1:] == [LONG_LABELS[0], LONG_LABELS[1], "0.9600"]


def test_tables_fit_the_screen_and_every_section_is_linked(open_report, training, page):
    open_report([(index % 30, (index + 1) % 30) for index in range(60)], "test", training)
    assert_page_fits_and_links_sections(page)


def test_training_report_attributes_rates_and_names_class_changes(open_report, training, page):
    open_report([(0, 0)] * 4, "test", training, unknown=0.25)
    context = page.inner_text("#context")
    assert "It flags 25.0% of 4 test photos" in context
    assert "1 class added since the run that it started from: 'rye'." in context
    assert (
        f"2 classes removed since the run that it started from: 'oat', '{SCRIPT_LABEL}'." in context
    )


def test_multi_label_report_shows_means_curves_and_heatmaps(tmp_path, page):
    labels = LONG_LABELS[:3]
    colors = {
        (250, 240, 0): labels[:2],
        (0, 0, 0): [],
        (0, 230, 0): labels[1:],
        (0, 0, 9): labels[2:],
    }
    rows = [
        [write_color_image(tmp_path / f"{index}.png", color).name, json.dumps(names)]
        for index, (color, names) in enumerate(colors.items())
    ]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file", "labels"], *rows])
    model_path = write_color_model(tmp_path / "model.onnx", "multi-label", (0.5,) * 3, labels)

    result = run_cli(
        "evaluate", model_path, "labels.csv", "--json", "--report", "r.html", cwd=tmp_path
    )

    scores = json.loads(result.stdout)
    assert (scores["exact_match"], scores["micro_f1"]) == (0.5, 0.75)
    page.goto((tmp_path / "r.html").as_uri())
    assert f"{scores['mean_average_precision']:.1%}" in page.inner_text(".verdict")
    assert page.locator("#curves polyline").count() == 3
    assert page.locator("#class-heatmaps img").count() == 3
    assert f"True labels: {labels[2]}\nPredicted: none" in page.inner_text("#mistakes")
    assert_page_fits_and_links_sections(page)


def test_cross_validated_report_draws_no_heatmap_of_the_saved_model(
    model, training, tmp_path, page
):
    predictor = open_predictor(model.path)
    history = [replace(training.history[0], val_loss=None, val_accuracy=None)]
    result = create_result(
        create_predictions([(0, 1)], predictor.labels), tmp_path, out_of_fold=True
    )
    summary = replace(training, history=history)
    page.set_content(render_evaluation_report(predictor, result, "validation", "", summary))
    assert "These are cross-validation scores" in page.inner_text("#context")
    assert page.locator("#mistakes figure").count() == 1
    assert "bright area" not in page.inner_text("body")


def test_report_without_held_out_images_claims_no_score(model, training, page):
    summary = replace(training, validation=None)
    page.set_content(render_evaluation_report(open_predictor(model.path), None, "", "", summary))
    assert "has no score" in page.inner_text(".verdict")
    assert "%" not in page.inner_text("body")
    assert_page_fits_and_links_sections(page)
