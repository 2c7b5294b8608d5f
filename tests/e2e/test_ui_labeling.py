"""The Label screen of `tellapart ui` in Chromium, on cached embeddings."""

import json
import os
import signal

import pytest
from playwright.sync_api import expect

from support.datasets import SCRIPT_LABEL
from support.projects import read_label_cells, start_ui, write_color_project
from support.servers import wait_until

FILE_NAME_PREFIX = "<img src=x onerror=alert(1)>"


@pytest.fixture
def ids_by_color(tmp_path):
    return write_color_project(tmp_path, name_prefix=FILE_NAME_PREFIX)


@pytest.fixture
def client(tmp_path, ids_by_color):
    with start_ui(tmp_path) as client:
        yield client


def open_all_photos(page):
    page.get_by_role("button", name="All photos").press("Enter")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def type_new_class(page, name):
    page.keyboard.press("l")
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.locator(".sidebar").get_by_title(name, exact=True)).to_be_visible()


def wait_for_labels(directory, expected):
    wait_until(lambda: read_label_cells(directory) == expected)


def test_keyboard_labels_groups_confirms_suggestions_and_edits_classes(
    client, open_ui_page, tmp_path, ids_by_color
):
    red, green, blue = ids_by_color.values()
    page = open_ui_page(client.url)
    expect(page.get_by_role("heading", name="Group 1")).to_be_visible()
    for _ in range(30):
        if not page.locator("[role=listbox]:focus").count():
            page.keyboard.press("Tab")
    page.keyboard.press("g")
    type_new_class(page, "group")
    wait_until(lambda: set(read_label_cells(tmp_path)) in map(set, ids_by_color.values()))
    press_keys(page, "Control+z")
    wait_for_labels(tmp_path, {})

    open_all_photos(page)
    press_keys(page, "Shift+ArrowRight")
    type_new_class(page, SCRIPT_LABEL)
    press_keys(page, "ArrowDown", "ArrowRight")
    type_new_class(page, "green")
    expected = {red[0]: SCRIPT_LABEL, red[1]: SCRIPT_LABEL, green[0]: "green"}
    expect(page.locator(f"#photo-{red[2]} .suggested")).to_have_text(f"{SCRIPT_LABEL}?")
    expect(page.locator(f"#photo-{green[1]} .suggested")).to_have_text("green?")
    assert read_label_cells(tmp_path) == expected  # A suggestion is not a label.

    press_keys(page, "Enter", "e")
    expect(page.get_by_role("dialog")).to_contain_text(f"{FILE_NAME_PREFIX}green-2.png")
    press_keys(page, "Enter", "2", "Escape")
    expected |= dict.fromkeys(green[1:4], "green")
    wait_for_labels(tmp_path, expected)
    expect(page.locator(f"#photo-{green[1]} .suggested")).to_have_count(0)
    press_keys(page, "End", "Delete")
    expect(page.locator(f"#photo-{blue[-1]}")).to_have_count(0)

    for old_name, new_name in [(SCRIPT_LABEL, "red"), ("green", "red")]:
        page.locator(".sidebar").get_by_title(old_name, exact=True).press("Enter")
        page.get_by_role("button", name="Rename, merge or delete").press("Enter")
        page.keyboard.type(new_name)
        page.keyboard.press("Enter")
        previous = expected
        expected = {key: new_name if name == old_name else name for key, name in previous.items()}
        wait_for_labels(tmp_path, expected)
    press_keys(page, "Control+z")
    wait_for_labels(tmp_path, previous)
    press_keys(page, "Control+Shift+z")
    wait_for_labels(tmp_path, expected)
    assert client.get_json("images")["classes"] == ["red"]


@pytest.mark.slow
def test_multi_label_keys_toggle_classes_and_the_queue_shows_unlabelled_photos(
    client, open_ui_page, tmp_path, ids_by_color
):
    red = ids_by_color["red"]
    page = open_ui_page(client.url)
    page.get_by_label("Several labels per photo").check()
    expect(page.get_by_role("button", name="No class")).to_be_visible()
    open_all_photos(page)
    type_new_class(page, "a")
    type_new_class(page, "b")
    press_keys(page, "ArrowRight", "1", "2", "1", "ArrowRight", "0")
    expected = {red[0]: ["a", "b"], red[1]: ["b"], red[2]: []}
    wait_for_labels(tmp_path, {key: json.dumps(names) for key, names in expected.items()})

    page.get_by_role("button", name="Label next").click()
    expect(page.get_by_role("option").first).to_have_attribute("aria-setsize", "15")


@pytest.mark.slow
def test_dropped_file_gets_the_open_class_and_a_killed_training_shows_its_cause(
    client, open_ui_page, tmp_path, ids_by_color
):
    red, green, blue = ids_by_color.values()
    names_by_id = dict.fromkeys(red, "a") | dict.fromkeys(green, "b")
    edits = [{"id": key, "before": None, "after": [name]} for key, name in names_by_id.items()]
    edits.append({"id": blue[0], "before": None, "after": "removed"})
    client.post_json("edits", images=edits, classes={"before": [], "after": ["a", "b"]})
    page = open_ui_page(client.url)
    page.locator(".sidebar").get_by_title("b", exact=True).click()
    page.evaluate(
        """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        list(next(tmp_path.glob("images/*blue-0.png")).read_bytes()),
    )
    expect(page.locator(f"#photo-{blue[0]}")).to_have_attribute("aria-label", "dropped.png, b")

    page.get_by_role("link", name="Train").click()
    page.get_by_role("button", name="Train a model").click()
    job = wait_until(lambda: client.get_json("status")["jobs"].get("train"))
    os.kill(job["process_id"], signal.SIGKILL)
    expect(page.get_by_role("alert")).to_contain_text("Round 1 has failed. The process was ended")
    expect(page.get_by_role("button", name="Resume")).to_be_enabled()


def test_stale_tab_cannot_overwrite_a_label(client, open_ui_page, tmp_path, ids_by_color):
    image_id = ids_by_color["red"][0]
    client.post_json("edits", classes={"before": [], "after": ["first", "second"]})
    pages = [open_ui_page(client.url), open_ui_page(client.url)]
    for page in pages:
        open_all_photos(page)
    stale_status = client.get_json("status")
    pages[1].route("**/api/status", lambda route: route.fulfill(json=stale_status))

    pages[0].keyboard.press("1")
    wait_for_labels(tmp_path, {image_id: "first"})
    pages[1].keyboard.press("2")

    expect(pages[1].locator("#toast")).to_contain_text("another tab")
    pages[1].unroute("**/api/status")
    expect(pages[1].locator(f"#photo-{image_id} .badge")).to_have_text("first")
    assert read_label_cells(tmp_path) == {image_id: "first"}
    client.process.kill()
    expect(pages[0].get_by_role("alert")).to_contain_text("The server has stopped")
