import shutil

import pytest
from playwright.sync_api import expect

from support.servers import TIMEOUT_SECONDS


@pytest.fixture(scope="session")
def camera_browser(browser):
    """Chromium with a synthetic camera that every page may use."""
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with browser.browser_type.launch(executable_path=shutil.which("chromium"), args=flags) as other:
        yield other


@pytest.fixture
def open_ui_page(camera_browser):
    """Return a function that opens a URL at a phone's width.

    A script error, a dialog, a request to another origin or a wider page fails the test.
    """
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    context = camera_browser.new_context(viewport={"width": 390, "height": 800})
    faults = []

    def open_page(url):
        origin = url.partition("/?")[0]
        page = context.new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.goto(url)
        return page

    yield open_page
    widths = [page.evaluate("document.documentElement.scrollWidth") for page in context.pages]
    context.close()
    assert not faults
    assert max(widths) <= 390
