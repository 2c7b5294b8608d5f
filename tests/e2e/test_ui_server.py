"""The safety rules, the imports and the job failures of `tellapart ui`, over HTTP."""

import io
import json
import os
import re
import shutil
import signal
import sys
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

from support.cli import assert_cli_error, run_cli
from support.projects import read_label_cells, start_ui, write_color_project
from support.servers import TIMEOUT_SECONDS, send_request, start_server_process, wait_until
from tellapart.server.ui.image_cache import CACHE_FILE
from tellapart.server.ui.routes import labels, models, photos
from tellapart.server.ui.security import MAX_POST_BYTES
from tellapart.server.ui.uploads import MAX_ARCHIVE_BYTES, MAX_PHOTO_BYTES


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    write_color_project(directory)
    return directory


@pytest.fixture(scope="module")
def client(project_directory):
    with start_ui(project_directory) as client:
        yield client


@pytest.fixture(scope="module")
def empty_project(tmp_path_factory, project_directory):
    """A client and its directory. The cache knows the color images, so that no job embeds them."""
    directory = tmp_path_factory.mktemp("empty")
    shutil.copytree(project_directory / ".cache", directory / ".cache")
    with start_ui(directory) as client:
        yield client, directory


@pytest.fixture
def importer(empty_project):
    client, _ = empty_project
    yield client
    images = client.get_json("images")
    pairs = zip(images["ids"], images["labels"], strict=True)
    removals = [{"id": key, "before": labels, "after": "removed"} for key, labels in pairs]
    client.post_json("edits", images=removals, classes={"before": images["classes"], "after": []})


@pytest.fixture
def class_directories(project_directory, tmp_path):
    root = tmp_path / "colors"
    for path in (project_directory / "images").iterdir():
        class_directory = root / path.stem.partition("-")[0]
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, class_directory)
    return root


def list_routes():
    yield from [("GET", "/"), ("GET", "/static/ui/main.js"), ("GET", "/openapi.json")]
    for module in (labels, models, photos):
        for route in module.router.routes:
            yield min(route.methods), re.sub(r"\{\w+\}", "1", route.path)


def snapshot_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def get_labels_by_name(client):
    images = client.get_json("images")
    return dict(zip(images["names"], images["labels"], strict=True))


def upload_files(client, contents_by_name):
    batch = client.post_json("uploads")[1]["batch"]
    for name, content in contents_by_name.items():
        path = f"api/uploads/{batch}?name={quote(name)}"
        assert client.send(path, content, method="PUT")[0] == 200
    return batch


def test_every_route_needs_the_token(client):
    wrong_token = "0" * len(client.token)
    for method, path in list_routes():
        for url in (path, f"{path}?token={wrong_token}", f"/{wrong_token}{path}", f"{path}?token="):
            status, text = send_request(client.address, url, method=method)
            assert (status, client.token in text) == (401, False), url
    assert send_request(client.address, f"/?token={client.token}")[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "another-name"},
        {"Host": "127.0.0.1:1"},
        {"Origin": "http://another-name"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_other_host_or_origin_is_refused_despite_the_token(client, headers):
    for method, path in list_routes():
        assert client.send(path[1:], headers=headers, method=method)[0] == 403


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_listens_only_on_loopback_and_imports_no_pytorch(client):
    assert len(wait_until(lambda: client.get_json("suggestions")["queue"])) == 18
    process_directory = Path("/proc", str(client.process.pid))
    port = int(client.address.partition(":")[2])
    listeners = re.findall(
        rf"(\w+):{port:04X} 0+:0000 0A", (process_directory / "net/tcp").read_text()
    )
    assert listeners == ["0100007F"]
    assert "libtorch" not in (process_directory / "maps").read_text()


def test_images_are_served_only_by_id(client, project_directory):
    image_id = client.get_json("images")["ids"][0]
    assert "JFIF" in client.send(f"images/{image_id}/preview")[1]
    file = quote(str(project_directory / "images" / "red-0.png"), safe="")
    for path in (f"images/{file}/preview", "images/red-0.png/thumbnail", "static/../labels.csv"):
        assert client.send(path)[0] == 404


@pytest.mark.parametrize(
    ("name", "byte_count"), [("a.jpg", MAX_PHOTO_BYTES + 1), ("a.zip", MAX_ARCHIVE_BYTES + 1)]
)
def test_upload_over_its_limit_is_refused(client, project_directory, name, byte_count):
    batch = upload_files(client, {})
    headers = {"Content-Length": str(byte_count)}
    status, text = client.send(f"api/uploads/{batch}?name={name}", b"", headers, "PUT")
    assert (status, "over the limit" in text) == (413, True)
    assert not list((project_directory / "uploads" / batch).iterdir())


def test_oversized_and_unsized_json_is_refused(client):
    assert client.send("api/edits", b"", {"Content-Length": str(MAX_POST_BYTES + 1)})[0] == 413
    assert client.send("api/edits", b"", {"Transfer-Encoding": "chunked"})[0] == 411


def test_upload_stays_in_its_batch_and_replaces_nothing(client, project_directory):
    names = ["../../labels.csv", "/labels.csv", "..\\labels.csv"]
    table = (project_directory / "labels.csv").read_bytes()
    batch = upload_files(client, dict.fromkeys(names, b"x"))
    stored_names = sorted(os.listdir(project_directory / "uploads" / batch))
    assert stored_names == ["labels-2.csv", "labels-3.csv", "labels.csv"]
    assert (project_directory / "labels.csv").read_bytes() == table


def test_second_process_cannot_open_the_project(client, project_directory):
    assert_cli_error(run_cli("ui", project_directory, "--no-browser"), "open in another")


def test_kill_loses_no_acknowledged_label_and_releases_the_lock(tmp_path):
    ids = write_color_project(tmp_path)["red"]
    with start_ui(tmp_path) as client:
        client.post_json("edits", classes={"before": [], "after": ["red"]})
        for image_id in ids:
            edit = {"id": image_id, "before": None, "after": ["red"]}
            assert client.post_json("edits", images=[edit])[0] == 200
        client.process.kill()
    assert read_label_cells(tmp_path) == dict.fromkeys(ids, "red")
    (tmp_path / ".cache" / CACHE_FILE).write_text("A damaged cache is rebuilt.")
    with start_ui(tmp_path) as client:
        assert client.get_json("images")["labels"].count(["red"]) == len(ids)
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(TIMEOUT_SECONDS) == 130


def test_browser_is_opened_at_the_printed_url(tmp_path):
    launcher_path = tmp_path / "launcher.py"
    launcher_path.write_text("import sys; open(sys.argv[0] + '.url', 'w').write(sys.argv[1])")
    environment = os.environ | {"BROWSER": f"{sys.executable} {launcher_path} %s"}
    url_path = tmp_path / "launcher.py.url"
    with start_server_process("ui", tmp_path / "new", env=environment) as (_, url):
        wait_until(lambda: url_path.exists() and url_path.read_text() == url)


def test_directory_import_reads_labels_and_leaves_the_photos_alone(importer, class_directories):
    shutil.copy(class_directories / "red/red-0.png", class_directories / "red/copy.png")
    (class_directories / "red/broken.png").write_text("text")
    files_before = snapshot_files(class_directories)

    status = importer.import_source(path=str(class_directories))

    assert status["message"].startswith("Added 18 photos;")
    assert any("broken.png" in notice for notice in status["notices"])
    assert get_labels_by_name(importer)["blue-1.png"] == ["blue"]
    assert snapshot_files(class_directories) == files_before


def test_import_can_ignore_directory_names_or_give_one_class(importer, class_directories):
    importer.import_source(path=str(class_directories), read_labels=False)
    assert importer.get_json("images")["labels"] == [None] * 18
    importer.import_source(path=str(class_directories / "red"), label="warm")
    assert importer.get_json("images")["labels"].count(["warm"]) == 6


@pytest.mark.parametrize("has_classes", [True, False])
def test_uploaded_archive_is_unpacked_into_the_project(
    importer, empty_project, class_directories, has_classes
):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, path in enumerate(sorted(class_directories.glob("*/*"))):
            archive.write(path, f"{path.parent.name if has_classes else 'all'}/{index}.png")
    importer.import_source(batch=upload_files(importer, {"colors.zip": buffer.getvalue()}))

    assert get_labels_by_name(importer)["17.png"] == (["red"] if has_classes else None)
    rows = (empty_project[1] / "labels.csv").read_text().splitlines()[1:]
    assert [row.startswith("uploads/") for row in rows] == [True] * 18


def test_failed_import_gives_its_cause(importer):
    status = importer.import_source(batch=upload_files(importer, {"colors.zip": b"text"}))
    assert (status["state"], "cannot be extracted" in status["message"]) == ("failed", True)
    assert importer.post_json("imports", path="missing") == (
        400,
        {"detail": "missing does not exist."},
    )


def test_new_project_takes_the_photos_of_its_own_directory(class_directories, project_directory):
    shutil.copytree(project_directory / ".cache", class_directories / ".cache")
    with start_ui(class_directories) as client:
        wait_until(lambda: client.get_json("status")["image_count"] == 18)
        assert client.get_json("images")["classes"] == ["blue", "green", "red"]


@pytest.mark.slow
def test_failed_and_killed_trainings_give_their_cause_and_survive_a_restart(tmp_path):
    ids_by_color = write_color_project(tmp_path)
    edits = [
        {"id": image_id, "before": None, "after": [name]}
        for name, ids in ids_by_color.items()
        for image_id in ids
    ]

    def wait_for_error():
        return wait_until(lambda: client.get_json("status")["rounds"][0]["error"], 120)

    with start_ui(tmp_path) as client:
        status, response = client.post_json("rounds", preset="fast")
        assert (status, "Label at least" in response["detail"]) == (400, True)
        client.post_json("edits", images=edits, classes={"before": [], "after": [*ids_by_color]})
        client.post_json("rounds", preset="fast")
        assert client.post_json("rounds", preset="fast")[0] == 409
        os.kill(client.get_json("status")["jobs"]["train"]["process_id"], signal.SIGKILL)
        assert "signal 9" in wait_for_error()

        shutil.rmtree(tmp_path / "images")
        wait_until(lambda: client.post_json("rounds/1/resume")[0] == 200)
        error = wait_for_error()
        assert "round-1.csv" in error or "cannot be read" in error
    assert json.loads((tmp_path / "rounds/round-1.json").read_text())["error"] == error
