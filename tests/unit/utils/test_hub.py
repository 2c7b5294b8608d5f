"""Downloads, against a hub on loopback."""

import functools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from tellapart.errors import TellapartError
from tellapart.models.backbones import _PINNED_TAGS, create_backbone, resolve_model_name
from tellapart.models.localizer import LOCALIZER_BACKBONE
from tellapart.models.teachers import TEACHERS
from tellapart.utils.hub import PINNED_REVISIONS, download_hub_file

REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
COMMIT = PINNED_REVISIONS[REPOSITORY]
CONTENT = b"weights"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", '"abc"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), HubHandler)
    server.requests = []
    server.status = 200
    endpoint = f"http://127.0.0.1:{server.server_port}"
    download = functools.partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def test_default_repositories_are_pinned():
    models = [*_PINNED_TAGS, LOCALIZER_BACKBONE]
    repositories = {f"timm/{resolve_model_name(name)}" for name in models}
    assert repositories | {*(teacher.repository for teacher in TEACHERS)} <= PINNED_REVISIONS.keys()


def test_pinned_commit_is_downloaded_once_without_telemetry(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    for _ in range(2):
        assert download_hub_file(REPOSITORY, "model.safetensors").read_bytes() == CONTENT
    paths, user_agents = zip(*hub.requests, strict=True)
    assert paths == (f"/{REPOSITORY}/resolve/{COMMIT}/model.safetensors",) * 2  # HEAD and GET
    assert not any("torch/" in user_agent for user_agent in user_agents)


def test_file_cached_from_main_works_offline(hub, monkeypatch):
    huggingface_hub.hf_hub_download(REPOSITORY, "model.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_hub_file(REPOSITORY, "model.safetensors").read_bytes() == CONTENT
    with pytest.raises(TellapartError, match="HF_HUB_OFFLINE"):
        download_hub_file(REPOSITORY, "config.json")


def test_unwritable_cache_is_not_reported_as_network_error(hub, tmp_path):
    (tmp_path / "hub").write_text("a file, which not even root can use as a directory")
    with pytest.raises(TellapartError, match="cannot write to the cache directory") as caught:
        create_backbone("mobilenetv3_large_100.ra_in1k")
    assert str(tmp_path / "hub") in str(caught.value)
    assert "offline" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "expected"), [(404, "no such public repository"), (403, "responded with HTTP 403")]
)
def test_http_error_is_reported_with_its_status(hub, status, expected):
    hub.status = status
    with pytest.raises(TellapartError, match=expected):
        download_hub_file(REPOSITORY, "model.safetensors")


def test_invalid_repository_name_is_reported(hub):
    with pytest.raises(TellapartError, match="not a valid repository name"):
        download_hub_file("no/such/directory", "config.json")
