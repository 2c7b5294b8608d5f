"""The exported web app, in Chromium at the width of a phone."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.cli import run_command
from support.color_model import COLOR_NAMES, write_color_image, write_color_model
from support.datasets import SCRIPT_LABEL
from support.paths import RUN_FIXTURES
from support.web_app import (
    classify_files,
    export_history,
    serve_directory,
    wait_for_text,
    wait_until_cached,
)
from tellapart.export.web.runtime import download_web_runtime, load_web_runtime
from tellapart.export.web.site import write_site
from tellapart.inference.predictor import Predictor
from tellapart.tasks import MULTI_LABEL

STATUS = "[role=status]"
EARLIER_TIMES = (1e9, 1e9)  # for a file that is replaced within the second of its Last-Modified
COLOR_LABELS = [SCRIPT_LABEL, '=1+1, "grün"', "007"]
READ_OVERLAY = """([x, y]) => {
  const canvas = document.getElementById("overlay");
  const { data } = canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1);
  return [...data];
}"""


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    return model.export("web", output=tmp_path_factory.mktemp("host") / "app", progress=False).path


@pytest.fixture(scope="module")
def runtime():
    return load_web_runtime(None)


def write_color_site(directory, runtime, labels=COLOR_LABELS, **rule):
    model_path = write_color_model(directory.with_suffix(".onnx"), labels=labels, **rule)
    return write_site(directory, model_path.read_bytes(), SCRIPT_LABEL, runtime)


def write_color_images(directory, colors):
    return [
        write_color_image(directory / f"={index}.png", color) for index, color in enumerate(colors)
    ]


def test_app_gives_the_runs_labels_offline_and_uploads_nothing(site, model, photos, page, tmp_path):
    paths = sorted(photos.glob("test/*/*.jpg"))[::3]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(paths[0]).resize((4032, 3024)).save(tmp_path / "large.jpg", exif=exif)
    Image.effect_noise((128, 128), 100).save(tmp_path / "noise.png")
    paths += [tmp_path / "large.jpg", tmp_path / "noise.png"]
    requests = []
    page.context.on("request", lambda request: requests.append((request.method, request.url)))
    with serve_directory(site.parent) as url:
        page.goto(f"{url}app/")
        wait_until_cached(page)
        session = page.context.new_cdp_session(page)
        assert session.send("Page.getAppManifest")["errors"] == []
    session.send("Network.clearBrowserCache")

    page.goto(f"{url}app/?source=home-screen")  # The server has stopped.
    rows = classify_files(page, paths)

    for row, expected in zip(rows, model.predict(paths), strict=True):
        assert row["label"] == expected.label
        assert float(row["confidence"]) == pytest.approx(expected.confidence, abs=0.02)
        assert json.loads(row["unknown"]) == expected.unknown
    assert page.inner_text(STATUS).startswith("Unknown")
    assert {method for method, _ in requests} == {"GET"}
    assert all(request_url.startswith(f"{url}app/") for _, request_url in requests)


def test_camera_labels_frames_and_captures_one(site, model, photos, browser, tmp_path):
    path = next(photos.glob("test/*/0.jpg"))
    Image.open(path).resize((960, 720)).save(tmp_path / "camera.mjpeg", "JPEG", quality=95)
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={tmp_path / 'camera.mjpeg'}",
    ]
    expected_label = model.predict(path)[0].label
    launch = browser.browser_type.launch
    with (
        launch(executable_path=shutil.which("chromium"), args=flags) as camera_browser,
        serve_directory(site) as url,
    ):
        page = camera_browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(url)
        page.get_by_role("button", name="Live camera").click()
        wait_for_text(page, STATUS, expected_label)
        page.get_by_role("button", name="Capture").click()
        (row,) = export_history(page)

        assert (row["file"], row["label"]) == ("", expected_label)
        assert not page.evaluate("document.querySelector('video').srcObject.active")


def test_thresholds_apply_and_labels_stay_text(runtime, page, tmp_path):
    write_color_site(tmp_path / "app", runtime, thresholds=(None, None, 0.3))
    paths = write_color_images(tmp_path, [(200, 20, 90), (20, 200, 70), (200, 20, 70)])
    with serve_directory(tmp_path / "app") as url:
        page.goto(url)
        rows = classify_files(page, paths)
        wait_until_cached(page)

    assert [row["label"] for row in rows] == ["'007", "'" + COLOR_LABELS[1], SCRIPT_LABEL]
    assert [row["file"] for row in rows] == ["'=0.png", "'=1.png", "'=2.png"]
    assert page.inner_text(STATUS).startswith(SCRIPT_LABEL)
    assert page.title() == SCRIPT_LABEL


def test_multi_label_model_shows_each_label_and_its_heatmap(runtime, page, tmp_path):
    write_color_site(tmp_path / "app", runtime, task=MULTI_LABEL, thresholds=(0.4, None, 0.2))
    paths = write_color_images(tmp_path, [(90, 120, 40), (255, 0, 0)])
    red_and_blue = Image.new("RGB", (8, 8), "red")
    red_and_blue.paste((0, 0, 255), (5, 0, 8, 8))
    red_and_blue.save(paths[1])
    with serve_directory(tmp_path / "app") as url:
        page.goto(url)
        rows = classify_files(page, paths)
        wait_until_cached(page)

    assert [json.loads(row["label"]) for row in rows] == [[], [SCRIPT_LABEL, "007"]]
    assert json.loads(rows[1]["confidence"]) == [0.625, 0.375]
    assert page.inner_text(STATUS).startswith(f"{SCRIPT_LABEL}, 007")
    hot_color = page.evaluate(READ_OVERLAY, [0.1, 0.5])
    assert hot_color[0] > 200 > page.evaluate(READ_OVERLAY, [0.9, 0.5])[0]
    page.locator("#ranking").get_by_role("button", name="007").click()
    assert page.evaluate(READ_OVERLAY, [0.9, 0.5]) == hot_color


@pytest.mark.slow
def test_cropping_model_gives_the_runs_answer_and_draws_its_box(runtime, page, tmp_path):
    with tarfile.open(RUN_FIXTURES / "2-crop-boxes.tar.xz") as archive:
        archive.extractall(tmp_path / "run", filter="data")
    content = (tmp_path / "run" / "model.onnx").read_bytes()
    predictor = Predictor(write_site(tmp_path / "app", content, "Crop", runtime))
    path = RUN_FIXTURES / "leaf.jpg"
    outputs = predictor.run_model(predictor.preprocess_image(path))
    with serve_directory(tmp_path / "app") as url:
        page.goto(url)
        (row,) = classify_files(page, [path])
        wait_until_cached(page)

    assert row["label"] == predictor.labels[outputs["probabilities"].argmax()]
    assert float(row["confidence"]) == pytest.approx(outputs["probabilities"].max(), abs=0.01)
    left, top, _, bottom = outputs["box"].tolist()
    assert page.evaluate(READ_OVERLAY, [left, (top + bottom) / 2]) == [0, 230, 255, 255]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8-weights", "int8"])
def test_quantized_model_gives_its_native_labels(precision, model, photos, page, tmp_path):
    site = model.export("web", precision, tmp_path / "app", progress=False).path
    paths = sorted(photos.glob("test/*/[01].jpg"))
    with serve_directory(site) as url:
        page.goto(url)
        rows = classify_files(page, paths)
        wait_until_cached(page)

    expected = tellapart.load(site / "model.onnx").predict(paths)
    assert [row["label"] for row in rows] == [prediction.label for prediction in expected]


@pytest.mark.slow
def test_new_export_replaces_the_cached_app_and_keeps_the_history(runtime, browser, tmp_path):
    write_color_site(tmp_path / "app", runtime)
    for path in (tmp_path / "app").iterdir():
        os.utime(path, EARLIER_TIMES)
    paths = write_color_images(tmp_path, [(200, 0, 0)])
    with browser.new_page() as page, serve_directory(tmp_path / "app") as url:
        page.goto(url)
        classify_files(page, paths)
        wait_until_cached(page)
        shutil.rmtree(tmp_path / "app")
        write_color_site(tmp_path / "app", runtime, COLOR_NAMES)
        page.reload()
        wait_for_text(page, "#class-list", "green")
        page.set_input_files("input[type=file]", paths)
        wait_for_text(page, "#history-count", "2 photos")

        assert [row["label"] for row in export_history(page)] == [SCRIPT_LABEL, "red"]
        assert len(page.evaluate("caches.keys()")) == 1
        page.get_by_role("button", name="Clear").click()
        page.get_by_role("button", name="Delete").click()
        page.locator("#history").wait_for(state="hidden")
        assert page.evaluate("import('./history-store.js').then((m) => m.readRecords())") == []


@pytest.mark.slow
def test_failures_name_their_cause(runtime, browser, tmp_path):
    model_path = write_color_site(tmp_path / "app", runtime)
    (tmp_path / "notes.jpg").write_text("notes")
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save(tmp_path / "12-bit.png")
    content = model_path.read_bytes()
    model_path.write_bytes(content[:10])
    os.utime(model_path, EARLIER_TIMES)
    with browser.new_page() as page, serve_directory(tmp_path / "app") as url:
        page.goto(url)
        wait_for_text(page, STATUS, f"has 10 bytes, not {len(content)}")
        model_path.write_bytes(content)
        page.get_by_role("button", name="Reload").click()
        wait_until_cached(page)
        for name, cause in [("notes.jpg", "damaged"), ("12-bit.png", "16-bit")]:
            page.set_input_files("input[type=file]", tmp_path / name)
            wait_for_text(page, STATUS, cause)
        page.get_by_role("button", name="Live camera").click()
        wait_for_text(page, STATUS, "Cannot use the camera")

        assert page.locator("#history").is_hidden()


def test_command_takes_a_runtime_directory_without_npm(model, tmp_path, monkeypatch, capsys):
    distribution = shutil.copytree(download_web_runtime(), tmp_path / "dist")
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setenv("PATH", "")
    site = tmp_path / "app"
    options = ["--format", "web", "--output", site, "--web-runtime", distribution]

    assert run_command("export", model.path, *options) == 0

    assert "HTTPS" in capsys.readouterr().out
    assert (site / "index.html").is_file()
    for path in site.iterdir():
        assert str(model.path.parent).encode() not in path.read_bytes()
