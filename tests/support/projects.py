"""Projects and clients for the tests of `tellapart ui`."""

import csv
import json
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image

from support.servers import encode_image, send_request, start_server_process, wait_until
from tellapart.server.ui.image_cache import CACHE_FILE, ImageCache
from tellapart.server.ui.label_table import ImageEntry, compute_image_id
from tellapart.server.ui.project import CACHE_DIRECTORY, open_project

COLORS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def write_color_project(directory, images_per_color=6, name_prefix=""):
    """Write an unlabelled project whose cached embeddings are the images' colors.

    The server then starts no embedding job. Return the image ids by color.
    """
    rng = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True)
    ids_by_color = {name: [] for name in COLORS}
    entries = []
    cache_rows = []
    for name, color in COLORS.items():
        for index in range(images_per_color):
            pixel = color + rng.integers(-25, 25, 3)
            image = Image.new("RGB", (32, 32), tuple(pixel.tolist()))
            file = f"images/{name_prefix}{name}-{index}.png"
            image.save(directory / file)
            image_id = compute_image_id(directory / file)
            ids_by_color[name].append(image_id)
            entries.append(ImageEntry(image_id, file, None))
            cache_rows.append((image_id, encode_image(image, "JPEG"), pixel.astype(np.float16)))
    with open_project(directory) as project:
        project.add_images(entries)
    ImageCache(directory / CACHE_DIRECTORY / CACHE_FILE).write_images(cache_rows)
    return ids_by_color


def read_label_cells(directory):
    """Return the non-blank label cells of a project's table by image id, with the csv module."""
    with (directory / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        return {row["sha256"].lstrip("'"): row["label"] for row in rows if row["label"]}


class UiClient:
    def __init__(self, process, url):
        self.process = process
        self.url = url
        self.address = urlsplit(url).netloc
        (self.token,) = parse_qs(urlsplit(url).query)["token"]

    def send(self, path, body=None, headers=None, method=None):
        return send_request(self.address, f"/{self.token}/{path}", body, headers, method)

    def get_json(self, path):
        status, text = self.send(f"api/{path}")
        assert status == 200, text
        return json.loads(text)

    def post_json(self, path, /, **content):
        headers = {"Content-Type": "application/json"}
        status, text = self.send(f"api/{path}", json.dumps(content), headers)
        return status, json.loads(text)

    def import_source(self, **request):
        """Start an import, and return its final status."""
        assert self.post_json("imports", **request) == (200, None)
        wait_until(lambda: self.get_json("status")["import"]["state"] != "running")
        return self.get_json("status")["import"]


@contextmanager
def start_ui(directory, **popen_options):
    with start_server_process("ui", directory, "--no-browser", **popen_options) as (process, url):
        yield UiClient(process, url)
