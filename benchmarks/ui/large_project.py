"""Measure `tellapart ui` on a large project, in Chromium. Linux only.

    python -m benchmarks.ui.large_project --images 50000

The project has 10 classes and 1,000 labels. Its cache is filled with random embeddings and with
thumbnails of synthetic leaves, so the figures leave out the one-time embedding of the photos.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.common import harness
from benchmarks.inference.server_throughput import read_memory_mb
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf
from tellapart.server.ui.image_cache import CACHE_FILE, ImageCache, encode_reduced_image
from tellapart.server.ui.label_table import ImageEntry
from tellapart.server.ui.project import CACHE_DIRECTORY, open_project
from tellapart.utils.files import compute_digest

CLASS_COUNT = 10
LABEL_COUNT = 1000
EDIT_COUNT = 10
FRAME_COUNT = 200
LARGE_IMAGE_COUNT = 8

# Resolves when the page has the suggestions that follow from labelling the photo at the cursor.
LABEL_SCRIPT = """async (storeUrl) => {
    const { store, subscribe, areSuggestionsCurrent } = await import(storeUrl);
    const { revision } = store;
    const keyEvent = new KeyboardEvent("keydown", { key: "1" });
    document.querySelector("[role=listbox]").dispatchEvent(keyEvent);
    const isUpdated = () => store.revision > revision && areSuggestionsCurrent();
    await new Promise((resolve) => subscribe(() => isUpdated() && resolve()));
}"""
SCROLL_SCRIPT = """async (frameCount) => {
    for (let frame = 0; frame < frameCount; frame++) {
        document.querySelector(".grid").scrollTop += 40;
        await new Promise(requestAnimationFrame);
    }
}"""
GRID_SHOWN_SCRIPT = "() => document.querySelector('.tile img')?.naturalWidth > 0"


def write_project(directory, image_count):
    """Write the project, and return the ids of its entries, which all name one 24-megapixel PNG."""
    rng = np.random.default_rng(0)
    thumbnails = [encode_reduced_image(draw_leaf(name, rng), 320) for name in LEAF_CLASSES]
    ids = [compute_digest(str(index).encode()) for index in range(image_count)]
    classes = rng.integers(CLASS_COUNT, size=image_count)
    centers = rng.normal(size=(CLASS_COUNT, 960))
    with open_project(directory) as project:
        Image.new("RGB", (6000, 4000), "green").save(directory / "large.png")
        project.add_images(
            ImageEntry(
                ids[index], "large.png", (f"class {label}",) if index < LABEL_COUNT else None
            )
            for index, label in enumerate(classes)
        )
    ImageCache(directory / CACHE_DIRECTORY / CACHE_FILE).write_images(
        (key, thumbnails[label % len(thumbnails)], rng.normal(centers[label], 3).astype(np.float16))
        for key, label in zip(ids, classes, strict=True)
    )
    return ids


def read_cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_page(page, server, url, root_url):
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def read_clocks():
        """Return wall seconds, and the CPU seconds of the server and of the page's main thread."""
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        page_seconds = next(item["value"] for item in metrics if item["name"] == "TaskDuration")
        return np.array([time.perf_counter(), read_cpu_seconds(server), page_seconds])

    def print_times(name, start_clocks, count=1):
        wall, server_cpu, page_cpu = 1000 * (read_clocks() - start_clocks) / count
        print(f"{name}: {wall:.0f} ms; CPU {server_cpu:.0f} ms in server, {page_cpu:.1f} in page")

    start_clocks = read_clocks() * [1, 1, 0]  # The page's clock restarts at the navigation.
    page.goto(url)
    page.wait_for_function(GRID_SHOWN_SCRIPT, polling=50)
    print_times("Open the grid", start_clocks)
    page.get_by_role("button", name="Unlabelled").click()
    page.locator(".suggested").first.wait_for(timeout=120_000)
    print_times("First suggestions", start_clocks)

    start_clocks = read_clocks()
    for _ in range(EDIT_COUNT):
        page.evaluate(LABEL_SCRIPT, f"{root_url}/static/ui/store.js")
    print_times("Key press to new suggestions", start_clocks, EDIT_COUNT)

    start_clocks = read_clocks()
    page.evaluate(SCROLL_SCRIPT, FRAME_COUNT)
    print_times("One frame of scrolling", start_clocks, FRAME_COUNT)


def fetch_url(url):
    with urllib.request.urlopen(url) as response:
        return response.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    args = parser.parse_args()
    with harness.create_temporary_directory() as directory, sync_playwright() as playwright:
        ids = write_project(directory, args.images)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        command = [*harness.TELLAPART_COMMAND, "ui", directory, "--no-browser"]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http://\S+", server.stderr.readline())[0]
                print(
                    f"Address printed after {time.perf_counter() - start_time:.2f} s "
                    f"({read_cpu_seconds(server):.2f} s of CPU)"
                )
                root_url = url.replace("?token=", "")
                measure_page(page, server, url, root_url)
                print(f"Server's peak RSS: {read_memory_mb(server, 'VmHWM')} MB")
                urls = [f"{root_url}/images/{key}/preview" for key in ids[:LARGE_IMAGE_COUNT]]
                with ThreadPoolExecutor(LARGE_IMAGE_COUNT) as pool:
                    list(pool.map(fetch_url, urls))
                assert json.loads(fetch_url(f"{root_url}/api/status"))["image_count"] == args.images
                print(
                    f"After enlarging {LARGE_IMAGE_COUNT} 24-megapixel PNGs at once: "
                    f"{read_memory_mb(server, 'VmHWM')} MB"
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
