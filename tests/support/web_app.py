"""Serve a web export on localhost, and drive its page."""

import csv
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

TIMEOUT_MILLISECONDS = 60_000


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory):
    """Yield the URL of a static server for `directory`."""
    handler = partial(QuietHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def wait_for_text(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text, timeout=TIMEOUT_MILLISECONDS)


def wait_until_cached(page):
    page.locator("#offline-badge").wait_for(timeout=TIMEOUT_MILLISECONDS)


def export_history(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def classify_files(page, paths):
    """Choose `paths` in a page whose history is empty, and return the rows of its CSV export."""
    page.set_input_files("input[type=file]", paths)
    wait_for_text(page, "#history-count", f"{len(paths)} photo")
    return export_history(page)
