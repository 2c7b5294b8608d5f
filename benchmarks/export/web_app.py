"""Compare the web app's labels in Chromium with its run's, and measure the cost of a frame.

    python -m benchmarks.export.web_app RUN PHOTOS [--large-count 100] [--site DIR]

The photos go through the page's file chooser, and the labels are read from its CSV export. Large
photos are upscaled to 4032 x 3024, given sensor-like noise and stored in each EXIF orientation in
turn. The frame cost is the CPU time of the page's process, with Chromium's fake camera.
"""

import argparse
import csv
import json
import random
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps
from playwright.sync_api import sync_playwright

import tellapart
from benchmarks.common import harness
from tellapart.imaging.discovery import iter_images

LARGE_SIZE = (4032, 3024)
ORIENTATION_TAG = 0x0112
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # Every other orientation is its own inverse.
CAMERA_FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
WAIT_FOR_FRAMES = """(frameCount) => new Promise((resolve) => {
  new MutationObserver(() => --frameCount || resolve())
    .observe(document.getElementById("ranking"), { childList: true });
})"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def write_large_photos(paths, directory):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 13, LARGE_SIZE[::-1], np.uint8))
    noise = noise.convert("RGB")
    for index, path in enumerate(paths):
        orientation = index % 8 + 1
        image = Image.open(path).convert("RGB").resize(LARGE_SIZE, Image.Resampling.BILINEAR)
        image = ImageChops.add(image, noise, offset=-6)
        image.getexif()[ORIENTATION_TAG] = INVERSE_ORIENTATIONS.get(orientation, orientation)
        exif = Image.Exif()
        exif[ORIENTATION_TAG] = orientation
        ImageOps.exif_transpose(image).save(directory / f"{index}.jpg", quality=90, exif=exif)
    return [directory / f"{index}.jpg" for index in range(len(paths))]


def compare_with_run(page, model, paths):
    """Return how many of `paths` get the run's labels, and the largest confidence difference."""
    page.set_input_files("input[type=file]", paths)
    page.locator("#history-count", has_text=f"{len(paths)} photo").wait_for(timeout=0)
    with page.expect_download() as download:
        page.click("#export-history")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    page.click("#clear-history")
    page.click("#confirm-clear")
    match_count = 0
    differences = []
    for row, prediction in zip(rows, model.predict(paths), strict=True):
        expected_labels = prediction.to_dict().get("labels")
        if expected_labels is not None:
            match_count += set(json.loads(row["label"])) == set(expected_labels)
        elif row["label"].removeprefix("'") == prediction.label:
            match_count += 1
            differences.append(abs(float(row["confidence"]) - prediction.confidence))
    return f"{match_count} of {len(paths)}", f"{max(differences):.4f}" if differences else ""


def measure_frame_milliseconds(browser, page, frame_count=60):
    session = browser.new_browser_cdp_session()

    def get_cpu_seconds():
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return sum(process["cpuTime"] for process in processes if process["type"] == "renderer")

    page.click("#open-camera")
    page.evaluate(WAIT_FOR_FRAMES, 30)  # The WebAssembly is optimized during the first frames.
    start_seconds = get_cpu_seconds()
    page.evaluate(WAIT_FOR_FRAMES, frame_count)
    return 1000 * (get_cpu_seconds() - start_seconds) / frame_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, help="photos at their own size; by default all")
    parser.add_argument("--large-count", type=int, default=100)
    parser.add_argument("--site", type=Path, help="an existing web export of the run")
    arguments = parser.parse_args()
    model = tellapart.load(arguments.run)
    paths = sorted(iter_images(arguments.photos))
    random.Random(0).shuffle(paths)

    with harness.create_temporary_directory() as directory, sync_playwright() as playwright:
        site = arguments.site or model.export("web", output=directory / "site").path
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CAMERA_FLAGS
        )
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        photo_sets = {
            "As stored": paths[: arguments.count],
            "12 megapixels": write_large_photos(paths[: arguments.large_count], directory),
        }
        harness.print_table(
            ["Photos", "The run's label", "Largest confidence difference"],
            [
                (name, *compare_with_run(page, model, photo_paths))
                for name, photo_paths in photo_sets.items()
                if photo_paths
            ],
        )
        print(f"\nCPU time per camera frame: {measure_frame_milliseconds(browser, page):.0f} ms")


if __name__ == "__main__":
    main()
