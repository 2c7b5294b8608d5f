import io
import os
import shutil
import tarfile
import zipfile

import pytest

from support.layouts import format_labels, read_sources, write_layout
from tellapart import DatasetError
from tellapart.data.readers import archive
from tellapart.data.readers.archive import extract_archive


@pytest.fixture(autouse=True)
def archive_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "archives"


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archive_is_read_like_its_directory(tmp_path, archive_format):
    write_layout(tmp_path / "data", "set/train/blé/p.jpg set/train/b/q.jpg set/test/b/r.jpg")
    path = shutil.make_archive(tmp_path / "download", archive_format, tmp_path / "data")
    dataset = read_sources(tmp_path / path)
    assert format_labels(dataset) == "b blé||b|0"
    assert dataset.root.name == "download"
    assert dataset.test[0].path.read_bytes() == (tmp_path / "data/set/test/b/r.jpg").read_bytes()


def test_zip_is_recognized_by_content(tmp_path):
    members = {f"Class {label}-!-{index}.jpg": "x" for label in "12" for index in range(3)}
    dataset = read_sources(write_zip(tmp_path / "project.tm", members))
    assert dataset.class_names == ["Class 1", "Class 2"]


def test_extraction_is_reused_until_archive_changes(tmp_path):
    first = extract_archive(write_zip(tmp_path / "a.zip", {"a\\1.jpg": "one"}))
    assert extract_archive(tmp_path / "a.zip") == first
    second = extract_archive(write_zip(tmp_path / "a.zip", {"a\\1.jpg": "another"}))
    assert [(d / "a/1.jpg").read_text() for d in (first, second)] == ["one", "another"]


def test_expired_extraction_is_removed(tmp_path):
    old = extract_archive(write_zip(tmp_path / "a.zip", {"1.jpg": ""}))
    recent = extract_archive(write_zip(tmp_path / "b.zip", {"1.jpg": ""}))
    os.utime(old.parent, (0, 0))
    extract_archive(write_zip(tmp_path / "c.zip", {"1.jpg": ""}))
    assert (old.exists(), recent.exists()) == (False, True)


@pytest.mark.parametrize("name", ["../../../../x.jpg", "a\\..\\..\\x.jpg", "{}/x.jpg", "C:/x.jpg"])
def test_member_outside_archive_is_refused(tmp_path, name):
    path = write_zip(tmp_path / "a.zip", {"a/1.jpg": "", name.format(tmp_path): ""})
    with pytest.raises(DatasetError, match="leads outside the archive"):
        extract_archive(path)
    assert not list(tmp_path.rglob("*.jpg"))


def test_tar_link_cannot_redirect_later_member(tmp_path):
    (tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("a")
    link.type = tarfile.SYMTYPE
    link.linkname = str(tmp_path / "outside")
    with tarfile.open(tmp_path / "a.tar", "w") as file:
        file.addfile(link)
        file.addfile(tarfile.TarInfo("a/1.jpg"), io.BytesIO())
    directory = extract_archive(tmp_path / "a.tar")
    assert (directory / "a/1.jpg").is_file()
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("MAX_MEMBER_COUNT", "limit of 1 members"),
        ("MAX_EXTRACTED_BYTES", "over the limit"),
        ("MIN_BYTES_FOR_RATIO", "more than 100 times its size"),
    ],
)
def test_archive_past_limit_is_refused(tmp_path, archive_cache, monkeypatch, limit, reason):
    monkeypatch.setattr(archive, limit, 1)
    with pytest.raises(DatasetError, match=reason):
        extract_archive(write_zip(tmp_path / "a.zip", {"1.jpg": bytes(10**6), "2.jpg": ""}))
    assert not list(archive_cache.iterdir())


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_truncated_archive_is_refused(tmp_path, archive_cache, archive_format):
    write_layout(tmp_path / "data", "a/p.jpg b/q.jpg")
    path = tmp_path / shutil.make_archive(tmp_path / "a", archive_format, tmp_path / "data")
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(DatasetError, match="cannot be extracted"):
        read_sources(path)
    assert not list(archive_cache.iterdir())
