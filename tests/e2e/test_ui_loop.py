"""The whole loop of `tellapart ui` in Chromium, with real embeddings, training and export."""

import shlex
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

import tellapart
from support.cli import run_cli
from support.datasets import CLASS_NAMES, write_leaves
from support.projects import read_label_cells, start_ui
from support.servers import wait_until
from tellapart.server.ui.label_table import compute_image_id

JOB_TIMEOUT_MILLISECONDS = 400_000


def open_screen(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    assert page.locator("main > :visible").evaluate("(screen) => screen.scrollWidth") <= 390


def wait_for_job_state(client, kind, state):
    def has_ended():
        return client.get_json("status")["jobs"][kind]["state"] not in ("running", "cancelling")

    wait_until(lambda: kind in client.get_json("status")["jobs"])
    wait_until(has_ended, JOB_TIMEOUT_MILLISECONDS / 1000)
    job = client.get_json("status")["jobs"][kind]
    assert job["state"] == state, job["error"]


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_add_label_train_review_try_and_export(open_ui_page, tmp_path):
    class_names = CLASS_NAMES[:2]
    labeled = write_leaves(tmp_path / "labeled", dict.fromkeys(class_names, 12))
    new_paths = sorted(write_leaves(tmp_path / "new", {class_names[0]: 4}, seed=1).glob("*/*"))
    wrong_path = shutil.move(labeled / class_names[0] / "0.jpg", labeled / class_names[1] / "x.jpg")
    original_path = labeled / class_names[0] / "1.jpg"
    Image.open(original_path).save(original_path.with_name("copy.jpg"), quality=70)
    project = tmp_path / "project"

    with start_ui(project) as client:
        page = open_ui_page(client.url)
        page.get_by_role("button", name="Choose a directory").click()
        page.get_by_label("Path").fill(str(labeled))
        page.get_by_role("button", name="Add this directory").click()
        expect(page.get_by_text("Added 25 photos")).to_be_visible()
        page.get_by_role("button", name="Add photos").click()
        page.get_by_role("dialog").get_by_label("Choose files").set_input_files(new_paths)
        expect(page.get_by_text("Added 4 photos")).to_be_visible()
        page.get_by_role("button", name="Add photos").click()
        page.get_by_role("button", name="Use the camera").click()
        page.get_by_role("button", name="Take photo").click()
        page.get_by_role("button", name="Add 1 photo").click()
        expect(page.get_by_text("Added 1 photo.")).to_be_visible()
        page.get_by_role("button", name="Label next").click()
        expect(page.locator(".tile .suggested").first).to_be_visible(
            timeout=JOB_TIMEOUT_MILLISECONDS
        )
        page.keyboard.press("Enter")
        wait_until(lambda: len(read_label_cells(project)) == 26)

        open_screen(page, "Train")
        page.get_by_role("button", name="Train a model").click()
        expect(page.locator(".log li").first).to_be_visible(timeout=JOB_TIMEOUT_MILLISECONDS)
        page.get_by_role("button", name="Cancel").click()
        wait_for_job_state(client, "train", "cancelled")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        page.close()
        wait_for_job_state(client, "train", "finished")

        page = open_ui_page(client.url)
        open_screen(page, "Review")
        scores = tellapart.load(project / "rounds/round-1").scores.validation
        expect(page.locator(".headline strong")).to_have_text(f"{scores.top1:.1%}")
        cell_counts = map(int, page.locator(".matrix").get_by_role("button").all_inner_texts())
        assert sum(cell_counts) == scores.images
        page.locator(".matrix .correct").first.click()
        expect(page.get_by_role("dialog").locator(".photo-card").first).to_be_visible()
        page.keyboard.press("Escape")
        wrong_id = compute_image_id(wrong_path)
        page.locator(f"#mistakes [data-id='{wrong_id}']").get_by_text("Accept").click()
        wait_until(lambda: read_label_cells(project)[wrong_id] == class_names[0])
        page.get_by_role("button", name="Check all labels").click()
        wait_for_job_state(client, "audit", "finished")
        original_id = compute_image_id(original_path)
        page.locator(f"#audit [data-id='{original_id}']").last.get_by_title("Remove").click()
        wait_until(lambda: original_id not in read_label_cells(project))

        open_screen(page, "Train")
        page.get_by_role("button", name="Train a model").click()
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        wait_for_job_state(client, "train", "finished")
        page.get_by_role("link", name="Review it").click()
        expect(page.locator(".verdict")).to_be_visible(timeout=JOB_TIMEOUT_MILLISECONDS)

        open_screen(page, "Try")
        page.set_input_files("#choose", new_paths[0])
        expected = tellapart.load(project / "rounds/round-2").predict(new_paths[0])[0]
        expect(page.locator("#top li span").first).to_have_text(expected.label)
        export_row = page.locator("[data-format=onnx]")
        export_row.get_by_role("button", name="Export").click()
        wait_for_job_state(client, "export", "finished")
        with page.expect_download() as download:
            export_row.get_by_role("link", name="Download").click()
        download.value.save_as(tmp_path / "model.onnx")
        assert (
            tellapart.load(tmp_path / "model.onnx").predict(new_paths[0])[0].label == expected.label
        )

        commands = page.locator(".command code").all_text_contents()
    for command in commands:
        arguments = shlex.split(command)[1:]
        if arguments[0] in ("inspect", "compare", "export") or "--resume" in arguments:
            assert run_cli(*arguments).returncode == 0, command
