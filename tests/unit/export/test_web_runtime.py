"""The download of ONNX Runtime Web, with npm pointed at a registry that the test serves."""

import hashlib
import io
import json
import tarfile

import pytest

from support.web_app import serve_directory
from tellapart.errors import ExportError
from tellapart.export.options import resolve_export_options
from tellapart.export.web import runtime
from tellapart.export.web.runtime import PACKAGE, SCRIPT_FILE, WASM_FILE, load_web_runtime

CONTENTS = {SCRIPT_FILE: b"script", WASM_FILE: b"wasm"}


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Serve a package with CONTENTS under the pinned name and version, and yield its directory."""
    directory = tmp_path / "registry"
    directory.mkdir()
    with tarfile.open(directory / "package.tgz", "w:gz") as archive:
        for file_name, content in CONTENTS.items():
            member = tarfile.TarInfo(f"package/dist/{file_name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    name, version = PACKAGE.split("@")
    with serve_directory(directory) as url:
        manifest = {"name": name, "version": version, "dist": {"tarball": f"{url}package.tgz"}}
        (directory / name).write_text(json.dumps({"name": name, "versions": {version: manifest}}))
        monkeypatch.setenv("npm_config_registry", url)
        monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm-cache"))
        monkeypatch.setenv("npm_config_update_notifier", "false")
        monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path / "cache"))
        yield directory


def test_download_with_another_hash_is_discarded(registry, tmp_path):
    with pytest.raises(ExportError, match="does not have the pinned SHA-256"):
        load_web_runtime(None)
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_cache_is_reused_while_intact_and_replaced_when_damaged(registry, monkeypatch):
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
    monkeypatch.setattr(runtime, "PINNED_SHA256", hashes)
    (runtime.download_web_runtime() / WASM_FILE).write_bytes(b"damaged")
    assert load_web_runtime(None) == (b"script", b"wasm")

    monkeypatch.setenv("PATH", "")
    assert load_web_runtime(None) == (b"script", b"wasm")


@pytest.mark.slow
def test_failed_download_names_the_cause_and_the_alternative(registry):
    (registry / "onnxruntime-web").unlink()
    with pytest.raises(ExportError, match=r"404.*--web-runtime DIR"):
        load_web_runtime(None)


def test_missing_npm_names_the_remedies(tmp_path, monkeypatch):
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ExportError, match=r"Install Node\.js, or pass --web-runtime DIR"):
        load_web_runtime(None)


def test_runtime_directory_needs_both_files_and_warns_of_another_version(tmp_path, caplog):
    (tmp_path / SCRIPT_FILE).write_bytes(b"script")
    with pytest.raises(ExportError, match=f"has no {WASM_FILE}"):
        load_web_runtime(tmp_path)

    (tmp_path / WASM_FILE).write_bytes(b"wasm")
    assert load_web_runtime(tmp_path) == (b"script", b"wasm")
    assert f"is not {PACKAGE}" in caplog.text


def test_runtime_directory_is_refused_for_another_format(tmp_path):
    with pytest.raises(ExportError, match="--web-runtime applies only to --format web"):
        resolve_export_options(tmp_path, "onnx", web_runtime=tmp_path)
